"""Counters of any scope, usage records, and the marks that make a report count once.

0.1.0 misreads, overwrites and prunes any counter but its own four, so the others have tables of their own.
"""

from typing import TYPE_CHECKING, Any

from sqlalchemy import BigInteger, Boolean, Column, Double, PrimaryKeyConstraint, Text, false, text

from pdp.store.migrations.ddl import TIMESTAMP, check, required

if TYPE_CHECKING:
    from alembic.operations import Operations

CAPABILITIES = ("counters", "usage records")
OLDEST_COMPATIBLE = 1
GRANTS = dict.fromkeys(
    (
        *("counter_totals", "counter_leases", "counter_buckets"),
        *("usage_records", "usage_days", "lease_holders", "parked_charges"),
    ),
    ("SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"),
)

_SUMS = (
    "requests", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "tokens", "micro_usd",
    "estimated_micro_usd", "estimated_tokens",
)  # fmt: skip


def _beside_spent() -> list[Column[Any]]:
    """With defaults, since 0.1.0 leaves them out."""
    numbers = ("estimated", "adjusted", "limit_value")
    return [
        *(Column(name, BigInteger, nullable=False, server_default=text("0")) for name in numbers),
        Column("limit_blocks", Boolean, nullable=False, server_default=false()),
    ]


def upgrade(op: "Operations") -> None:
    for column in _beside_spent():
        op.add_column("usage_totals", column)
    # 0.1.0 leaves an empty row for each team at each restart, which a renewal must not have to read.
    holding: dict[str, Any] = dict.fromkeys(("postgresql_where", "sqlite_where"), text("held > 0"))
    op.create_index("usage_leases_holding", "usage_leases", ["period", "team", "dimension"], **holding)
    op.create_table(
        "counter_totals",
        required("scope", Text),
        required("dimension", Text),
        required("period", Text),
        required("spent", BigInteger),
        *_beside_spent(),
        required("definition", Text),
        PrimaryKeyConstraint("period", "scope", "dimension", name="counter_totals_pkey"),
    )
    op.create_table(
        "counter_leases",
        required("scope", Text),
        required("dimension", Text),
        required("period", Text),
        required("boot_id", Text),
        required("held", BigInteger),
        required("expires_at", TIMESTAMP),
        PrimaryKeyConstraint("period", "scope", "dimension", "boot_id", name="counter_leases_pkey"),
        check("counter_leases_held", "held > 0"),
    )
    op.create_table(
        "counter_buckets",
        required("scope", Text),
        required("dimension", Text),
        required("level", Double),
        required("updated_at", TIMESTAMP),
        PrimaryKeyConstraint("scope", "dimension", name="counter_buckets_pkey"),
    )
    op.create_table(
        "usage_records",
        *(required(name, Text) for name in ("day", "team", "user_name", "model")),
        *(required(name, BigInteger) for name in _SUMS),
        PrimaryKeyConstraint("day", "team", "user_name", "model", name="usage_records_pkey"),
    )
    op.create_index("usage_records_by_team", "usage_records", ["team", "day"])
    op.create_index("usage_records_by_user", "usage_records", ["user_name", "day"])
    op.create_table(
        "usage_days",
        *(required(name, Text) for name in ("day", "team", "model")),
        *(required(name, BigInteger) for name in _SUMS),
        PrimaryKeyConstraint("day", "team", "model", name="usage_days_pkey"),
    )
    op.create_table(
        "lease_holders",
        required("boot_id", Text),
        required("generation", BigInteger),
        required("batch", BigInteger),
        required("seen_at", TIMESTAMP),
        PrimaryKeyConstraint("boot_id", name="lease_holders_pkey"),
    )
    op.create_table(
        "parked_charges",
        required("reference", Text),
        required("charge", Text),
        required("parked_at", TIMESTAMP),
        PrimaryKeyConstraint("reference", name="parked_charges_pkey"),
    )


def downgrade(op: "Operations") -> None:
    for table in GRANTS:
        op.drop_table(table)
    op.drop_index("usage_leases_holding", "usage_leases")
    for column in _beside_spent():
        op.drop_column("usage_totals", column.name)
