"""What several migrations need. Released migrations rest on it, so its output must not change."""

from typing import TYPE_CHECKING, Any

from sqlalchemy import CheckConstraint, Column, DateTime

if TYPE_CHECKING:
    from alembic.operations import Operations

TIMESTAMP = DateTime(timezone=True)


def required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, autoincrement=False)


def check(name: str, condition: str) -> CheckConstraint:
    return CheckConstraint(condition, name=name)


def forbid(op: "Operations", table: str, *statements: str) -> None:
    """SQLite has no privileges, so triggers stand in for them."""
    if op.get_bind().dialect.name == "sqlite":
        for statement in statements:
            op.execute(
                f"CREATE TRIGGER {table}_no_{statement.lower()} BEFORE {statement} ON {table}"
                f" BEGIN SELECT RAISE(ABORT, '{table} does not allow {statement}'); END"
            )
