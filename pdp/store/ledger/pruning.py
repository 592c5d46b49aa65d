"""Deleting what is too old to matter, in batches so small that no renewal notices."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta
from functools import partial
from typing import Any

from sqlalchemy import Column, Connection, Table, delete, exists, func, select, tuple_

from pdp.core.counters import Window
from pdp.core.metering.ledger import SECONDS_A_DAY
from pdp.core.periods import period_named
from pdp.store import tables
from pdp.store.database import Database
from pdp.store.ledger import sessions
from pdp.store.ledger.naming import IS_A_TEAMS_MONEY, SESSION_PREFIX, is_lease_of_counter

ROWS_A_BATCH = 1000
_IS_A_TEAMS_DAY = tables.counters.c.whole_team.is_not(None) & (tables.counters.c.dimension == "tokens/day")
# A journal can be adopted, and a background response corrected, for this long.
MARK_DAYS = 35
# After the end of its period.
_LEASE_DAYS = 62
_WINDOWS = {len("2026-12"): Window.MONTH, len("2026-W52"): Window.WEEK, len("2026-12-25"): Window.DAY}


def prune(database: Database, today: date, now: float, retention_days: int) -> Iterator[int]:
    """Deletes one batch at each step, and gives the number of its rows."""
    while forgotten := database.write(partial(sessions.forget_some, now=now)):
        yield forgotten
    for table, condition in _expired(database, today, now, retention_days):
        while True:
            deleted = database.write(partial(_delete_some, table, condition))
            yield deleted
            if deleted < ROWS_A_BATCH:
                break


def _expired(database: Database, today: date, now: float, retention_days: int) -> Iterator[tuple[Table, Any]]:
    def ended(name: str, days_ago: int) -> bool:
        return period_named(_WINDOWS[len(name)], name).end_day <= today - timedelta(days_ago)

    counters, leases = tables.counters, tables.leases
    # The teams' totals are kept for good, and with them what their closed leases were charged.
    for name in _periods(database, counters.c.period):
        if ended(name, retention_days):
            yield counters, (counters.c.period == name) & ~(IS_A_TEAMS_MONEY | _IS_A_TEAMS_DAY)
    for name in _periods(database, leases.c.period):
        if ended(name, _LEASE_DAYS):
            is_spend = leases.c.closed & exists().where(is_lease_of_counter())
            yield leases, (leases.c.period == name) & ~is_spend
    for table in (tables.usage_records, tables.usage_days):
        yield table, table.c.day < (today - timedelta(retention_days)).isoformat()
    yesterday, long_ago = now - SECONDS_A_DAY, now - MARK_DAYS * SECONDS_A_DAY
    yield leases, (leases.c.period == "") & (leases.c.expires_at < yesterday)
    yield tables.buckets, tables.buckets.c.updated_at < yesterday
    yield tables.lease_holders, tables.lease_holders.c.seen_at < long_ago
    yield tables.parked_charges, tables.parked_charges.c.parked_at < long_ago


def _periods(database: Database, period: Column[str]) -> Iterator[str]:
    """One probe of the index for each, where DISTINCT would read every row. Sessions' are left out."""
    name: str | None = ""
    while name := database.read(_scalar(select(func.min(period)).where(period > name, period < SESSION_PREFIX))):
        yield name


def _scalar(query: Any) -> Callable[[Connection], str | None]:
    return lambda connection: connection.scalar(query)


def _delete_some(table: Table, condition: Any, connection: Connection) -> int:
    key = list(table.primary_key)
    some = select(*key).where(condition).limit(ROWS_A_BATCH).with_for_update(skip_locked=True).correlate(None)
    return connection.execute(delete(table).where(tuple_(*key).in_(some))).rowcount
