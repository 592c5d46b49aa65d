"""Locking, reading and writing the one row that each counter has."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Row, Table, select
from sqlalchemy.exc import OperationalError

from pdp.core.metering.calls import Key
from pdp.core.metering.ledger import Bucket, Total
from pdp.store.engines import is_conflict
from pdp.store.ledger import bulk
from pdp.store.ledger.shelves import OTHERS, TEAMS, Name, Shelf, definition, key_of, name_columns, shelved

AnyRow = Row[*tuple[Any, ...]]
# A bucket last touched in 1970 is a full one.
_FULL = Bucket(0, 0)


def lock(connection: Connection, keys: Iterable[Key], patient: bool = True) -> dict[Key, Total]:
    """A missing row is made. Unless `patient`, one that someone else has locked is left out."""
    found: dict[Key, Total] = {}
    for shelf, named in shelved(keys):
        new = {name: _total_row(shelf, name, key, Total()) for name, key in named.items()}
        found |= {named[row[:3]]: _total(row) for row in _lock(connection, shelf.totals, new, patient)}
    return found


def lock_buckets(connection: Connection, keys: Iterable[Key], patient: bool) -> dict[Key, Bucket]:
    found: dict[Key, Bucket] = {}
    for shelf, named in shelved(keys):
        new = {name: _bucket_row(connection, name, _FULL) for name in named}
        found |= {named[row[:2]]: _bucket(row) for row in _lock(connection, shelf.buckets, new, patient)}
    return found


def read(connection: Connection, keys: Iterable[Key]) -> dict[Key, Total]:
    found: dict[Key, Total] = {}
    for shelf, named in shelved(keys):
        found |= dict.fromkeys(named.values(), Total())
        found |= {named[row[:3]]: _total(row) for row in _select(connection, shelf.totals, named)}
    return found


def read_buckets(connection: Connection, keys: Iterable[Key]) -> dict[Key, Bucket]:
    found: dict[Key, Bucket] = {}
    for shelf, named in shelved(keys):
        found |= dict.fromkeys(named.values(), _FULL)
        found |= {named[row[:2]]: _bucket(row) for row in _select(connection, shelf.buckets, named)}
    return found


def in_periods(connection: Connection, periods: Sequence[str], estimated_only: bool = False) -> dict[Key, Total]:
    found: dict[Key, Total] = {}
    for shelf in (TEAMS, OTHERS):
        query = select(shelf.totals).where(shelf.totals.c.period.in_(periods))
        if estimated_only:
            query = query.where(shelf.totals.c.estimated > 0)
        found |= {key_of(shelf, row): _total(row) for row in connection.execute(query)}
    return found


def write(connection: Connection, totals: Mapping[Key, Total]) -> None:
    for shelf, named in shelved(totals):
        bulk.put(connection, shelf.totals, [_total_row(shelf, *item, totals[item[1]]) for item in named.items()])


def write_buckets(connection: Connection, buckets: Mapping[Key, Bucket]) -> None:
    for shelf, named in shelved(buckets):
        rows = [_bucket_row(connection, name, buckets[key]) for name, key in named.items()]
        bulk.put(connection, shelf.buckets, rows)


def _lock(connection: Connection, table: Table, new: Mapping[Name, Sequence[Any]], patient: bool) -> list[AnyRow]:
    making = bulk.upserting(connection.dialect.name, table, keep=True)
    if patient:
        return list(bulk.run(connection, making, new.values()))
    rows = _select(connection, table, new, skip_locked=True)
    if len(rows) < len(new):
        present = {row[: len(table.primary_key)] for row in _select(connection, table, new)}
        if absent := [row for name, row in new.items() if name not in present]:
            try:
                with connection.begin_nested():
                    rows += bulk.run(connection, making, absent)
            except OperationalError as error:  # Someone else is making one of them.
                if not is_conflict(error):
                    raise
    return rows


def _select(connection: Connection, table: Table, names: Iterable[Name], skip_locked: bool = False) -> list[AnyRow]:
    return list(bulk.run(connection, _selecting(connection.dialect.name, table, skip_locked), names))


@cache
def _selecting(dialect: str, table: Table, skip_locked: bool) -> Any:
    query = select(table).where(bulk.among(dialect, name_columns(table)))
    return query.with_for_update(skip_locked=True, of=table) if skip_locked else query


def _total(row: AnyRow) -> Total:
    return Total(row.spent, row.estimated, row.adjusted, row.limit_value, row.limit_blocks)


def _bucket(row: AnyRow) -> Bucket:
    return Bucket(row.level, row.updated_at)


def _total_row(shelf: Shelf, name: Name, key: Key, total: Total) -> Sequence[Any]:
    return (*name, *total) if shelf is TEAMS else (*name, *total, definition(key, name))


def _bucket_row(connection: Connection, name: Name, bucket: Bucket) -> Sequence[Any]:
    return *name, bucket.level, bulk.instant(connection.dialect.name, bucket.updated_at)
