"""Finding the counters in use, without reading those of thousands of people who were not asked about."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, func, or_, select, text, tuple_

from pdp.core.counters import Scope
from pdp.core.metering.calls import Key
from pdp.core.metering.ledger import COMPANY_MONTH, Balance, Total
from pdp.store.ledger import balances
from pdp.store.ledger.shelves import OTHERS, TEAMS, Shelf, key_of, name_columns
from pdp.store.tables import database_now, spent_counters, upsert

# SQLite refuses an expression of 1,000 terms, and so many would narrow little.
_MOST_HINTED_TEAMS = 100
# Like a refusal, an asserted group is known only to the sidecar that saw it, so they are noted in one table.
_GROUP = "group:"
IS_GROUP_NOTE = spent_counters.c.counter.startswith(_GROUP)


class Whose(NamedTuple):
    """Which counters are wanted. None is any."""

    teams: frozenset[str] | None = None
    user: str | None = None
    omit_users: bool = False

    def covers(self, scope: Scope) -> bool:
        return (
            (self.teams is None or scope.team in self.teams)
            and self.user in (None, scope.user)
            and not (self.omit_users and scope.user is not None)
        )


def in_use(connection: Connection, periods: Sequence[str], whose: Whose) -> dict[Key, Balance]:
    found: dict[Key, Balance] = {}
    # Few counters have a lease. The company's month is the sum of the teams', so it may have no row.
    unsettled = {Key(COMPANY_MONTH, name): Total() for name in periods if len(name) == len("2026-12")}
    for shelf in (TEAMS, OTHERS) if whose.user is None else (OTHERS,):
        for name, dimension, period, is_leased, *total in connection.execute(_totals(shelf, periods, whose)).all():
            key = _key(shelf, name, dimension, period)
            if is_leased or key.counter == COMPANY_MONTH:
                unsettled[key] = Total(*total)
            else:
                spent, estimated, _, limit, blocks = total
                found[key] = Balance(spent, estimated, 0, 0, limit, blocks)
    found |= balances.given(connection, unsettled, database_now(connection))
    return {key: balance for key, balance in found.items() if whose.covers(key.counter.scope)}


def note_asserted(connection: Connection, groups: Iterable[str], now: float) -> None:
    if rows := [{"counter": _GROUP + group, "noted_at": now} for group in sorted(groups)]:
        connection.execute(upsert(connection, spent_counters), rows)


def asserted_groups(connection: Connection) -> set[str]:
    """Those that some gateway has put a caller in, within the last month or so."""
    notes = connection.scalars(select(spent_counters.c.counter).where(IS_GROUP_NOTE))
    return {note.removeprefix(_GROUP) for note in notes}


def _totals(shelf: Shelf, periods: Sequence[str], whose: Whose) -> Select[*tuple[Any, ...]]:
    columns, leases = shelf.totals.c, shelf.leases
    holding = select(*name_columns(leases)).where(text("held > 0"), leases.c.period.in_(periods))
    is_leased = tuple_(*name_columns(shelf.totals)).in_(holding)
    if shelf is TEAMS:
        name: ColumnElement[str] = columns.team
        hints: list[ColumnElement[bool]] = [] if whose.teams is None else [columns.team.in_(whose.teams)]
    else:
        name = func.coalesce(func.nullif(columns.definition, ""), columns.scope)
        hints = _hints(whose, name)
    query = select(name, columns.dimension, columns.period, is_leased, *(columns[each] for each in Total._fields))
    return query.where(columns.period.in_(periods), *hints)


@lru_cache(maxsize=100_000)
def _key(shelf: Shelf, name: str, dimension: str, period: str) -> Key:
    row: Any = SimpleNamespace(team=name, definition=name, dimension=dimension, period=period)
    return key_of(shelf, row)


def _hints(whose: Whose, scope: ColumnElement[str]) -> list[ColumnElement[bool]]:
    """A scope is stored as the JSON of [team, user, group, models]. These let through all that `covers` does."""

    def holds(template: str, name: str | None) -> ColumnElement[bool]:
        return scope.contains(template.format(json.dumps(name, ensure_ascii=False)), autoescape=True)

    hints = []
    if whose.teams is not None and len(whose.teams) <= _MOST_HINTED_TEAMS:
        hints.append(or_(*(holds("[{},", team) for team in whose.teams)))
    if whose.user is not None or whose.omit_users:
        hints.append(holds(",{},", whose.user))
    return hints
