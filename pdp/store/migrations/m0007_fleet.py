"""What sidecars record about themselves, and the outbox of alerts."""

from typing import TYPE_CHECKING, Any

from sqlalchemy import Boolean, Column, Integer, PrimaryKeyConstraint, Text, text

from pdp.store.migrations.ddl import TIMESTAMP, required

if TYPE_CHECKING:
    from alembic.operations import Operations

CAPABILITIES = ("fleet", "alerts")
OLDEST_COMPATIBLE = 1
_ALL = "SELECT INSERT UPDATE DELETE"
GRANTS = {"sidecars": (_ALL, _ALL), "spent_counters": (_ALL, _ALL), "alerts": (_ALL, "")}


def upgrade(op: "Operations") -> None:
    op.create_table(
        "sidecars",
        *(required(name, Text) for name in ("boot_id", "host", "version", "snapshot", "policy_digest")),
        required("policies", Integer),
        required("timezone", Text),
        required("errors", Text),
        required("sends_alerts", Boolean),
        *(required(name, TIMESTAMP) for name in ("started_at", "seen_at", "expires_at")),
        PrimaryKeyConstraint("boot_id", name="sidecars_pkey"),
    )
    op.create_table(
        "spent_counters",
        required("counter", Text),
        required("noted_at", TIMESTAMP),
        PrimaryKeyConstraint("counter", name="spent_counters_pkey"),
    )
    op.create_table(
        "alerts",
        *(required(name, Text) for name in ("id", "receiver", "body")),
        required("created_at", TIMESTAMP),
        required("due_at", TIMESTAMP),
        required("attempts", Integer),
        required("error", Text),
        Column("delivered_at", TIMESTAMP),
        PrimaryKeyConstraint("id", name="alerts_pkey"),
    )
    waiting: dict[str, Any] = dict.fromkeys(("postgresql_where", "sqlite_where"), text("delivered_at IS NULL"))
    op.create_index("alerts_waiting", "alerts", ["receiver", "due_at"], **waiting)


def downgrade(op: "Operations") -> None:
    for table in GRANTS:
        op.drop_table(table)
