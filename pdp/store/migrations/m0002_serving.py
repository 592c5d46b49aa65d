"""Revisions of the serving configuration, and the pointer to the active one."""

from typing import TYPE_CHECKING

from sqlalchemy import BigInteger, Column, ForeignKeyConstraint, Integer, PrimaryKeyConstraint, Text

from pdp.store.migrations.ddl import TIMESTAMP, check, forbid, required

if TYPE_CHECKING:
    from alembic.operations import Operations

CAPABILITIES = ("serving_configuration",)
OLDEST_COMPATIBLE = 1
GRANTS = {
    "serving_active": ("SELECT UPDATE", "SELECT"),
    "serving_revisions": ("SELECT INSERT", "SELECT"),
}


def upgrade(op: "Operations") -> None:
    op.create_table(
        "serving_revisions",
        required("revision", BigInteger),
        required("overrides", Text),
        required("actor", Text),
        required("created_at", TIMESTAMP),
        required("comment", Text),
        PrimaryKeyConstraint("revision", name="serving_revisions_pkey"),
        check("serving_revisions_positive", "revision > 0"),
    )
    op.create_table(
        "serving_active",
        required("id", Integer),
        Column("revision", BigInteger),
        PrimaryKeyConstraint("id", name="serving_active_pkey"),
        ForeignKeyConstraint(["revision"], ["serving_revisions.revision"], name="serving_active_revision"),
        check("serving_active_one_row", "id = 1"),
    )
    op.execute("INSERT INTO serving_active (id) VALUES (1)")
    forbid(op, "serving_revisions", "UPDATE", "DELETE")
    forbid(op, "serving_active", "DELETE")


def downgrade(op: "Operations") -> None:
    for table in GRANTS:
        op.drop_table(table)
