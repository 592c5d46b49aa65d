"""Whether a name has been used lately. One that has not, and that no file knows, is likely a typo."""

from datetime import UTC, timedelta
from typing import Literal

from sqlalchemy import Connection, exists, func, select

from pdp.core.periods import day_of
from pdp.store.tables import counters, database_now, usage_days, usage_records

_LATELY = timedelta(days=62)


def has_usage(connection: Connection, kind: Literal["team", "user", "model"], name: str) -> bool:
    since = _since(connection)
    column = usage_records.c["user_name" if kind == "user" else kind]
    found = exists().where(column == name, usage_records.c.day >= since)
    # Spend that an operator has added has no records.
    in_totals = exists().where(counters.c.whole_team == name, counters.c.period >= since[:7])
    return bool(connection.scalar(select(found | in_totals if kind == "team" else found)))


def in_another_case(connection: Connection, kind: Literal["team", "user"], name: str) -> str | None:
    """How recent usage spells the name, if not as it is given."""
    if has_usage(connection, kind, name):
        return None
    table, column = (
        (usage_days, usage_days.c.team) if kind == "team" else (usage_records, usage_records.c.user_name)
    )
    alike = select(column).where(table.c.day >= _since(connection), func.lower(column) == func.lower(name))
    found: str | None = connection.scalar(alike.limit(1))
    return found


def teams_of(connection: Connection, user: str) -> list[str]:
    recent = usage_records.c.user_name == user, usage_records.c.day >= _since(connection)
    return list(connection.scalars(select(usage_records.c.team).where(*recent).distinct()))


def users_of(connection: Connection, team: str | None, most: int) -> list[str]:
    """With no team, of all teams."""
    columns = usage_records.c
    recent = select(columns.user_name).where(columns.day >= _since(connection), columns.user_name != "")
    wanted = recent if team is None else recent.where(columns.team == team)
    return list(connection.scalars(wanted.distinct().limit(most)))


def teams(connection: Connection, most: int) -> list[str]:
    recent = select(usage_days.c.team).where(usage_days.c.day >= _since(connection), usage_days.c.team != "")
    return list(connection.scalars(recent.distinct().limit(most)))


def _since(connection: Connection) -> str:
    return (day_of(database_now(connection), UTC) - _LATELY).isoformat()
