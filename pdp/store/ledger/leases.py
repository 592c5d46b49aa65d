"""What each sidecar holds of each counter. A lease that holds nothing has no row."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Text, bindparam, case, delete, func, select, tuple_, update

from pdp.core.metering.calls import Key
from pdp.core.metering.renewing import AllTeams, Holdings, Lease
from pdp.store.ledger import bulk
from pdp.store.ledger.naming import (
    IS_A_TEAMS_MONEY,
    SCOPE_TEXT,
    is_lease_of_counter,
    key_of,
    name_columns,
    name_of,
    named,
)
from pdp.store.tables import counters, leases


class Holding(NamedTuple):
    key: Key
    holder: str
    held: int
    closed: bool


def holdings(connection: Connection, keys: Iterable[Key], but: str = "") -> Iterator[tuple[Key, Holdings]]:
    """For each counter that has leases other than those of `but`."""
    names, (now, clock) = named(keys), bulk.clock(connection)
    rows = bulk.run(connection, _summing(connection.dialect.name, now), names, but=but, **clock)
    return ((names[row[:3]], Holdings(*map(int, row[3:]))) for row in rows)


def all_teams(connection: Connection, months: Collection[str], but: str = "") -> Iterator[tuple[str, AllTeams]]:
    rows = bulk.run(connection, _summing_teams(connection.dialect.name), [(month,) for month in months], but=but)
    return ((month, AllTeams(*(int(each or 0) for each in sums))) for month, *sums in rows)


def write(connection: Connection, holder: str, changed: Mapping[Key, Lease]) -> None:
    dialect, kept, returned = connection.dialect.name, [], []
    for name, key in named(changed).items():
        held, expires_at, *rest = changed[key]
        if held:
            kept.append((*name, holder, held, bulk.instant(dialect, expires_at), *rest))
        else:
            returned.append((*name, holder))
    bulk.put(connection, leases, kept)
    bulk.run(connection, _deleting(dialect), returned)


def of_holder(connection: Connection, holder: str) -> list[Holding]:
    return _listed(connection, leases.c.boot_id == holder)


def expired(connection: Connection, now: float) -> list[Holding]:
    """Closed ones too."""
    return _listed(connection, leases.c.expires_at <= now)


def release(connection: Connection, lost: Iterable[Holding], now: float) -> None:
    """Those of them that have not been renewed meanwhile."""
    statement = _deleting(connection.dialect.name).where(leases.c.expires_at <= now)
    bulk.run(connection, statement, [(*name_of(each.key), each.holder) for each in lost])


def close_lost(connection: Connection, expired_by: float) -> float | None:
    """Charge each lease that had expired by then what it likely owes, and release the rest.

    Gives the time at which the next one expired, or will. One whose holder never said what it owes stays forfeited.
    """
    key, is_open = list(leases.primary_key), ~leases.c.closed & leases.c.likely_owed.is_not(None)
    earliest = select(func.min(leases.c.expires_at)).where(is_open)
    first: float | None = connection.scalar(earliest)
    if first is not None and first <= expired_by:
        # One that is locked is being renewed, or closed by another sidecar.
        lost = select(*key).where(is_open, leases.c.expires_at <= expired_by).with_for_update(skip_locked=True)
        is_lost = tuple_(*key).in_(lost.correlate(None))
        connection.execute(delete(leases).where(is_lost, leases.c.likely_owed == 0))
        connection.execute(update(leases).where(is_lost).values(closed=True))
        first = connection.scalar(earliest)
    return first


def _listed(connection: Connection, condition: Any) -> list[Holding]:
    columns = SCOPE_TEXT, leases.c.dimension, leases.c.period, leases.c.boot_id, leases.c.held, leases.c.closed
    rows = connection.execute(select(*columns).join_from(leases, counters, is_lease_of_counter()).where(condition))
    return [Holding(key_of(*row[:3]), *row[3:]) for row in rows]


@cache
def _summing(dialect: str, now: Any) -> Any:
    names, (held, expires_at, likely_owed, closed) = name_columns(leases), leases.c[Lease._fields]
    sums = (
        func.sum(case((expires_at > now, held), else_=0)),
        func.sum(case((closed | (expires_at > now), 0), else_=held)),
        func.sum(case((closed, likely_owed), else_=0)),
    )
    others = leases.c.boot_id != bindparam("but")
    return select(*names, *sums).where(bulk.among(dialect, names), others).group_by(*names)


@cache
def _summing_teams(dialect: str) -> Any:
    months = bulk.source(dialect, [Column("month", Text)])
    of_the_month = IS_A_TEAMS_MONEY & (counters.c.period == months.c.month)
    closed = leases.c.closed, leases.c.boot_id != bindparam("but"), is_lease_of_counter()
    charged = select(func.sum(leases.c.likely_owed)).where(of_the_month, *closed).correlate(months)
    sums = func.sum(counters.c.spent), func.sum(counters.c.estimated), charged.scalar_subquery()
    return select(months.c.month, *sums).outerjoin_from(months, counters, of_the_month).group_by(months.c.month)


@cache
def _deleting(dialect: str) -> Any:
    return delete(leases).where(bulk.among(dialect, list(leases.primary_key)))
