"""Many rows as one JSON parameter, so that a statement is the same, and as cheap to send, for one row or 1,000."""

import json
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import Column, Connection, Subquery, Table, bindparam, column, func, select, text, true, tuple_

from pdp.store.tables import Instant, stand_in_clock, upsert

Rows = Iterable[tuple[Any, ...]]

_PG_TYPES = {
    "Text": "text",
    "BigInteger": "bigint",
    "Boolean": "boolean",
    "Double": "float8",
    "Instant": "timestamptz",
}
_SERVERS_NOW, _GIVEN_NOW = func.statement_timestamp(), bindparam("now", type_=Instant)


def source(dialect: str, columns: Sequence[Column[Any]]) -> Subquery:
    """The rows that `run` is given, under these columns' names and types."""
    if dialect == "sqlite":
        fields = [f"json_extract(value, '$[{index}]')" for index in range(len(columns))]
        rows = "json_each(:rows)"
    else:
        fields = [f"CAST(value->>{i} AS {_PG_TYPES[type(each.type).__name__]})" for i, each in enumerate(columns)]
        rows = "jsonb_array_elements(CAST(:rows AS jsonb))"
    named = ", ".join(f'{field} AS "{each.name}"' for field, each in zip(fields, columns, strict=True))
    described = (column(each.name, each.type) for each in columns)
    # Without the limit PostgreSQL plans for 100 rows, and reads a whole table to find two.
    return text(f"SELECT {named} FROM {rows} LIMIT :row_count").columns(*described).subquery("given")


def among(dialect: str, columns: Sequence[Column[Any]]) -> Any:
    """The condition that these columns equal one of the rows."""
    return tuple_(*columns).in_(select(source(dialect, columns)))


def inserting(statement: Any, dialect: str, table: Table) -> Any:
    # Without a WHERE, SQLite would take ON CONFLICT for part of a join.
    return statement.from_select(table.c.keys(), select(source(dialect, list(table.c))).where(true()))


def run(connection: Connection, statement: Any, rows: Collection[Sequence[Any]], **others: Any) -> Rows:
    """With no rows, nothing is sent."""
    if not rows:
        return ()
    given = json.dumps(list(rows), check_circular=False)
    return send(connection, statement, rows=given, row_count=len(rows), **others)


def send(connection: Connection, statement: Any, **parameters: Any) -> Rows:
    """In a renewal on PostgreSQL, the statement waits for others until its rows are iterated."""
    if trips := connection.info.get("trips"):
        rows: Rows = trips.send(statement, parameters)
        return rows
    result = connection.execute(statement, parameters)
    return list(map(tuple, result)) if result.returns_rows else ()


def put(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Insert or replace whole rows."""
    run(connection, upserting(connection.dialect.name, table, keep=False), rows)


def clock(connection: Connection) -> tuple[Any, dict[str, float]]:
    """The database's time as part of a statement, and the parameters that go with it."""
    stand_in = stand_in_clock(connection)
    return (_GIVEN_NOW, {"now": round(stand_in(), 6)}) if stand_in else (_SERVERS_NOW, {})


@cache
def upserting(dialect: str, table: Table, keep: bool) -> Any:
    """With `keep`, a row that is there is only locked, and each is returned."""
    statement = inserting(upsert(dialect, table, keep=keep), dialect, table)
    return statement.returning(*table.c) if keep else statement


@lru_cache(maxsize=64)
def instant(dialect: str, seconds: float) -> str:
    """The value of an `Instant` column."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S.%f}{'' if dialect == 'sqlite' else '+00'}"
