"""Overrides. One that is removed ends then and keeps its row, so that no id is used twice."""

from typing import TYPE_CHECKING

from sqlalchemy import BigInteger, Column, Identity, Integer, PrimaryKeyConstraint, Text

from pdp.store.migrations.ddl import TIMESTAMP, check, forbid, required

if TYPE_CHECKING:
    from alembic.operations import Operations

CAPABILITIES = ("overrides",)
OLDEST_COMPATIBLE = 1
GRANTS = {"overrides": ("SELECT INSERT UPDATE", "SELECT")}


def upgrade(op: "Operations") -> None:
    op.create_table(
        "overrides",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), Identity(always=True), nullable=False),
        Column("team", Text),
        Column("user_name", Text),
        required("group_name", Text),
        required("models", Text),
        Column("unit", Text),
        Column("window_name", Text),
        required("value", BigInteger),
        required("ends_at", TIMESTAMP),
        required("comment", Text),
        required("created_by", Text),
        required("created_at", TIMESTAMP),
        PrimaryKeyConstraint("id", name="overrides_pkey"),
        check(
            "overrides_limit_or_suspension",
            "(unit IS NULL AND window_name IS NULL AND value = 0)"
            " OR (unit IS NOT NULL AND window_name IS NOT NULL AND value > 0)",
        ),
    )
    op.create_index("overrides_by_end", "overrides", ["ends_at"])
    forbid(op, "overrides", "DELETE")


def downgrade(op: "Operations") -> None:
    op.drop_table("overrides")
