"""The usage ledger, leases and rate buckets."""

from typing import TYPE_CHECKING

from sqlalchemy import BigInteger, Double, PrimaryKeyConstraint, Text

from pdp.store.migrations.ddl import TIMESTAMP, check, forbid, required

if TYPE_CHECKING:
    from alembic.operations import Operations

CAPABILITIES = ("metering",)
OLDEST_COMPATIBLE = 1
GRANTS = {
    "usage_totals": ("SELECT INSERT UPDATE", "SELECT INSERT UPDATE"),
    "usage_leases": ("SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"),
    "rate_buckets": ("SELECT INSERT UPDATE", "SELECT INSERT UPDATE"),
    "usage_adjustments": ("SELECT INSERT", ""),
}


def upgrade(op: "Operations") -> None:
    op.create_table(
        "usage_totals",
        required("team", Text),
        required("dimension", Text),
        required("period", Text),
        required("spent", BigInteger),
        PrimaryKeyConstraint("period", "team", "dimension", name="usage_totals_pkey"),
        check("usage_totals_dimension", "dimension IN ('budget', 'tokensPerDay')"),
    )
    op.create_table(
        "usage_leases",
        required("team", Text),
        required("dimension", Text),
        required("period", Text),
        required("boot_id", Text),
        required("epoch", BigInteger),
        required("sequence", BigInteger),
        required("used", BigInteger),
        required("held", BigInteger),
        required("expires_at", TIMESTAMP),
        PrimaryKeyConstraint("period", "team", "dimension", "boot_id", name="usage_leases_pkey"),
        check("usage_leases_dimension", "dimension IN ('budget', 'tokensPerDay')"),
        check("usage_leases_held", "held >= 0"),
    )
    op.create_table(
        "rate_buckets",
        required("team", Text),
        required("dimension", Text),
        required("level", Double),
        required("updated_at", TIMESTAMP),
        PrimaryKeyConstraint("team", "dimension", name="rate_buckets_pkey"),
        check("rate_buckets_dimension", "dimension IN ('rpm', 'tpm')"),
    )
    op.create_table(
        "usage_adjustments",
        required("mutation_id", Text),
        required("request", Text),
        PrimaryKeyConstraint("mutation_id", name="usage_adjustments_pkey"),
        check("usage_adjustments_mutation_id", "length(mutation_id) >= 1 AND length(mutation_id) <= 64"),
    )
    forbid(op, "usage_adjustments", "UPDATE", "DELETE")


def downgrade(op: "Operations") -> None:
    for table in GRANTS:
        op.drop_table(table)
