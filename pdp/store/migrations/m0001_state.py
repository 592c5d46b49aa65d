"""Team records, cap overrides, readings and the audit."""

from typing import TYPE_CHECKING

from sqlalchemy import BigInteger, Boolean, Column, Double, Identity, Integer, PrimaryKeyConstraint, Text

from pdp.store.migrations.ddl import TIMESTAMP, check, forbid, required

if TYPE_CHECKING:
    from alembic.operations import Operations

CAPABILITIES = ("teams", "usage_caps", "readings", "audit")
OLDEST_COMPATIBLE = 1
GRANTS = {
    "teams": ("SELECT INSERT UPDATE DELETE", "SELECT"),
    "platform_settings": ("SELECT INSERT UPDATE", "SELECT"),
    "readings": ("SELECT INSERT UPDATE DELETE", "SELECT INSERT UPDATE DELETE"),
    "reading_clears": ("SELECT INSERT UPDATE DELETE", "SELECT"),
    "audit": ("SELECT INSERT", ""),
}


def upgrade(op: "Operations") -> None:
    op.create_table(
        "teams",
        required("name", Text),
        Column("rpm", BigInteger),
        Column("tpm", BigInteger),
        Column("tokens_per_day", BigInteger),
        required("quota_blocks", Boolean),
        Column("budget_milli_usd", BigInteger),
        required("budget_blocks", Boolean),
        required("suspended", Boolean),
        required("version", BigInteger),
        PrimaryKeyConstraint("name", name="teams_pkey"),
        check("teams_name", "length(name) >= 1 AND length(name) <= 255"),
        check("teams_rpm", "rpm > 0"),
        check("teams_tpm", "tpm > 0"),
        check("teams_tokens_per_day", "tokens_per_day > 0"),
        check("teams_budget", "budget_milli_usd > 0 AND budget_milli_usd <= 9223372036854775"),
        check("teams_version", "version > 0"),
    )
    op.create_table(
        "platform_settings",
        required("family", Text),
        required("document", Text),
        PrimaryKeyConstraint("family", name="platform_settings_pkey"),
    )
    op.create_table(
        "readings",
        required("credential", Text),
        required("window_name", Text),
        Column("utilization", Double),
        required("rejected", Boolean),
        Column("resets_at", TIMESTAMP),
        required("observed_at", TIMESTAMP),
        PrimaryKeyConstraint("credential", "window_name", name="readings_pkey"),
        check("readings_utilization", "utilization >= 0 AND utilization <= 2"),
    )
    op.create_table(
        "reading_clears",
        required("credential", Text),
        required("cleared_at", TIMESTAMP),
        PrimaryKeyConstraint("credential", name="reading_clears_pkey"),
    )
    op.create_table(
        "audit",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), Identity(always=True), nullable=False),
        required("at", TIMESTAMP),
        required("actor", Text),
        required("action", Text),
        required("target", Text),
        required("before", Text),
        required("after", Text),
        PrimaryKeyConstraint("id", name="audit_pkey"),
    )
    op.create_index("audit_by_actor", "audit", ["actor", "id"])
    op.create_index("audit_by_target", "audit", ["target", "id"])
    forbid(op, "audit", "UPDATE", "DELETE")


def downgrade(op: "Operations") -> None:
    for table in GRANTS:
        op.drop_table(table)
