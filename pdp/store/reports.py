"""Adding up usage records.

A report is read a few days at a time, each in a short transaction of its own. So no statement nears its timeout,
a slow reader holds no connection, and memory does not grow with the number of days.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from functools import partial, reduce
from itertools import chain
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    Table,
    cast,
    false,
    func,
    literal_column,
    select,
)

from pdp.core.periods import Period
from pdp.core.reports import AMOUNTS, Query, Row, merged, with_spellings_merged
from pdp.core.search import searchable
from pdp.core.spreadsheet import UNATTRIBUTED
from pdp.core.tags import STANDS_FOR
from pdp.store.database import Database
from pdp.store.ledger import balances
from pdp.store.ledger.records import with_tags
from pdp.store.tables import tag_sets, usage_days, usage_records

_NAME_COLUMNS = {
    "day": "day",
    "team": "team",
    "user": "user_name",
    "model": "model",
    "provider": "provider",
    "key": "key_id",
}


def batches(database: Database, query: Query, today: date) -> Iterator[tuple[list[Row], float]]:
    """The report's rows in order, each batch with the share of the work that is done. There is at least one."""
    spans = list(_spans(query, *database.read(recorded_days)))
    unfinished: list[Row] = []
    for done, (first, last) in enumerate(spans, start=1):
        rows = database.read(partial(recorded, query=query._replace(first_day=first, last_day=last)))
        if "day" in query.by:
            yield sorted(rows), done / (len(spans) + 1)
        else:
            unfinished = merged(chain(unfinished, rows))
            yield [], done / (len(spans) + 1)
    if not query.filters_records:
        for month in query.whole_months(today):
            unfinished += database.read(partial(_unattributed, query=query, month=month))
    yield merged(unfinished), 1


def recorded(connection: Connection, query: Query) -> list[Row]:
    """In one statement, and without what only the ledger holds."""
    rows = connection.execute(_summed(query, AMOUNTS, false())).all()
    return with_spellings_merged(list(map(Row._make, rows)), query)


def recorded_models(connection: Connection, query: Query) -> Sequence[str]:
    """Each model's name as it was recorded, in the query's days and teams."""
    columns = usage_days.c
    names = select(columns.model).where(columns.day.between(str(query.first_day), str(query.last_day))).distinct()
    return connection.scalars(names if query.teams is None else names.where(columns.team.in_(query.teams))).all()


def metered(connection: Connection, query: Query) -> Sequence[Any]:
    """Only what limits count, which is quicker: a row's names, money, tokens, cache reads and first day."""
    sums = _summed(query, ("micro_usd", "tokens", "cache_read_tokens"))
    return connection.execute(sums.add_columns(func.min(_table_for(query).c.day))).all()


def _summed(query: Query, amounts: Sequence[str], *before: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    table = _table_for(query)
    split = {name: table.c[column] for name, column in _NAME_COLUMNS.items() if name in query.by}
    names: list[ColumnElement[Any]] = [split.get(name, literal_column("''")) for name in _NAME_COLUMNS]
    source, values = with_tags(table, table, query.tag_names)
    tags = reduce(lambda first, other: first.concat("\n").concat(other), values or [literal_column("''")])
    statement = select(*before, *names, tags).select_from(source).where(*_matching(table, query))
    columns = [*split.values(), *values]
    if "user" in split and query.sought and query.sought.isascii() and query.sought.isprintable():
        statement = statement.where(_may_contain(columns, query.sought))
    sums = (cast(func.sum(table.c[amount]), BigInteger) for amount in amounts)
    return statement.add_columns(*sums).group_by(*columns).having(func.count() > 0)


def _may_contain(columns: Sequence[ColumnElement[str]], text: str) -> ColumnElement[bool]:
    """Databases fold only ASCII as Python does, so any other name is kept. One match is quicker than several."""
    joined = reduce(lambda first, other: first.concat(other), columns)
    return joined.regexp_match(f"(?i){re.escape(text)}|[^ -~]")


def _table_for(query: Query) -> Table:
    personal = {"user", "key"}.intersection(query.by) or (query.user, query.key) != (None, None)
    return usage_records if personal else usage_days


def _matching(table: Table, query: Query) -> Iterator[ColumnElement[bool]]:
    # A list and not a range, so that the key's later columns can narrow the search too.
    days = range(query.first_day.toordinal(), query.last_day.toordinal() + 1)
    yield table.c.day.in_([date.fromordinal(day).isoformat() for day in days])
    if table is usage_records:
        # It says nothing new, but without it PostgreSQL reads a year of records to find half a month's.
        yield table.c.day.between(str(query.first_day), str(query.last_day))
    if query.teams is not None:
        yield table.c.team.in_(query.teams)
    if query.user is not None:
        yield table.c.user_name == query.user
    if query.models is not None:
        yield table.c.model.in_(query.models)
    if query.provider is not None:
        yield table.c.provider == query.provider
    if query.key is not None:
        yield table.c.key_id == query.key
    for name, value in query.tags:
        having = select(tag_sets.c.id).where(tag_sets.c.name == name)
        yield (
            table.c.tag_set.in_(having.where(tag_sets.c.value == value))
            if value
            else table.c.tag_set.not_in(having)
        )


def recorded_tags(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(tag_sets.c.name).where(tag_sets.c.name != STANDS_FOR).distinct()).all()


def recorded_days(connection: Connection) -> tuple[date, date]:
    first, last = (connection.scalar(select(end(usage_days.c.day))) for end in (func.min, func.max))
    return (date.fromisoformat(first), date.fromisoformat(last)) if first else (date.max, date.min)


def _spans(query: Query, first_recorded: date, last_recorded: date) -> Iterator[tuple[date, date]]:
    length = 31
    if query.teams is None and query.user is None:
        if "day" in query.by and ({"team", "user", "key"} & {*query.by} or query.tag_names):
            length = 1
        elif {"user", "key"} & {*query.by}:
            length = 16
    first, last = max(query.first_day, first_recorded), min(query.last_day, last_recorded)
    while first <= last:
        yield first, min(last, first + timedelta(length - 1))
        first += timedelta(length)


def _unattributed(connection: Connection, query: Query, month: Period) -> list[Row]:
    """Each team's month in the ledger, less its records."""
    days = usage_days.c
    whole = query._replace(first_day=month.first_day, last_day=month.end_day - timedelta(1))
    ledger = [each for each in balances.by_team(connection, month.name) if _is_wanted(each[0], query)]
    if query.sought:
        whole = whole._replace(teams=frozenset(team for team, *_ in ledger))
    records = select(days.team, func.sum(days.micro_usd), func.sum(days.estimated_micro_usd)).group_by(days.team)
    explained = {team: sums for team, *sums in connection.execute(records.where(*_matching(usage_days, whole)))}
    rows = []
    for team, spent, estimated in ledger:
        recorded_spent, recorded_estimated = map(int, explained.get(team, (0, 0)))
        if (spent, estimated) != (recorded_spent, recorded_estimated):
            rows.append(
                Row(
                    unattributed=bool({*query.by} - {"team"}),
                    team=team if "team" in query.by else "",
                    micro_usd=spent - recorded_spent,
                    estimated_micro_usd=estimated - recorded_estimated,
                )
            )
    return rows


def _is_wanted(team: str, query: Query) -> bool:
    """Whether the report may show what is unattributed of this team."""
    names = searchable(team), UNATTRIBUTED
    may_be_found = all(any(word in name for name in names) for word in searchable(query.sought).split())
    return may_be_found and (query.teams is None or team in query.teams)
