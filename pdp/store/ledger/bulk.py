"""Many rows as one JSON parameter, so that a statement is the same, and as cheap to send, for one row or 1,000."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import Column, Connection, CursorResult, Subquery, Table, column, select, text, true, tuple_

from pdp.store.tables import upsert

_PG_TYPES = {
    "Text": "text",
    "BigInteger": "bigint",
    "Boolean": "boolean",
    "Double": "float8",
    "Instant": "timestamptz",
}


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
    return text(f"SELECT {named} FROM {rows}").columns(*described).subquery("given")


def among(dialect: str, columns: Sequence[Column[Any]]) -> Any:
    """The condition that these columns equal one of the rows."""
    return tuple_(*columns).in_(select(source(dialect, columns)))


def inserting(statement: Any, dialect: str, table: Table) -> Any:
    # Without a WHERE, SQLite would take ON CONFLICT for part of a join.
    return statement.from_select(table.c.keys(), select(source(dialect, list(table.c))).where(true()))


def run(connection: Connection, statement: Any, rows: Iterable[Sequence[Any]], **others: Any) -> CursorResult[Any]:
    return connection.execute(statement, {"rows": json.dumps(list(rows), check_circular=False), **others})


def put(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Insert or replace whole rows."""
    if rows:
        run(connection, upserting(connection.dialect.name, table, keep=False), rows)


@cache
def upserting(dialect: str, table: Table, keep: bool) -> Any:
    """With `keep`, a row that is there is only locked, and each is returned."""
    statement = inserting(upsert(dialect, table, keep=keep), dialect, table)
    return statement.returning(*table.c) if keep else statement


@lru_cache(maxsize=64)
def instant(dialect: str, seconds: float) -> str:
    """The value of an `Instant` column."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S.%f}{'' if dialect == 'sqlite' else '+00'}"
