"""Usage records by day, team, user and model, and the same without the user, which most reports read."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from sqlalchemy import BigInteger, Column, Connection, Table, Text, and_, case, func, or_, select

from pdp.core.counters import Scope, Unit
from pdp.core.metering.calls import Key
from pdp.core.metering.charges import Spend
from pdp.core.metering.ledger import Counting, Row
from pdp.core.periods import Period, period_named
from pdp.store.ledger import bulk
from pdp.store.tables import insert_for, usage_days, usage_records

_SUMS = [each.name for each in usage_records.c if not each.primary_key]
# Two of these still fit a column, so no sum can overflow and stop every report.
_MOST = 2**62 - 1


def add(connection: Connection, records: Mapping[Row, Spend]) -> None:
    days: dict[tuple[str, ...], Spend] = {}
    for (day, team, _, model), spend in records.items():
        days[day, team, model] = days[day, team, model].plus(spend) if (day, team, model) in days else spend
    sums: Mapping[Any, Spend]
    for table, sums in ((usage_records, records), (usage_days, days)):
        if rows := [(*key, *_bounded(spend)) for key, spend in sorted(sums.items())]:
            bulk.run(connection, _adding(connection.dialect.name, table), rows)


def read(connection: Connection, rows: Iterable[Row]) -> dict[Row, Spend]:
    query = select(usage_records).where(bulk.among(connection.dialect.name, list(usage_records.primary_key)))
    return dict(map(_record, bulk.run(connection, query, rows)))


def with_estimates(connection: Connection, scope: Scope, period: Period, counting: Counting) -> dict[Row, Spend]:
    columns = usage_records.c
    query = select(usage_records).where(
        columns.day >= period.first_day.isoformat(),
        columns.day < period.end_day.isoformat(),
        or_(columns.estimated_micro_usd > 0, columns.estimated_tokens > 0),
        *(
            each == name
            for each, name in ((columns.team, scope.team), (columns.user_name, scope.user))
            if name is not None
        ),
    )
    found = map(_record, connection.execute(query))
    return {row: spend for row, spend in found if not scope.group and counting.covers(scope, row.model)}


def sums(connection: Connection, keys: Iterable[Key], counting: Counting) -> dict[Key, tuple[int, int]]:
    """What the records show for each counter that has any, and how much of that is estimated."""
    shapes: dict[tuple[bool, bool], list[Key]] = {}
    for key in keys:
        scope = key.counter.scope
        shapes.setdefault((scope.team is not None, scope.user is not None), []).append(key)
    found: dict[Key, tuple[int, int]] = {}
    for shape, asked in shapes.items():
        rows = []
        for number, ((scope, _, window), name) in enumerate(asked):
            period = period_named(window, name)
            rows.append((number, scope.team, scope.user, period.first_day.isoformat(), period.end_day.isoformat()))
        for row in bulk.run(connection, _summing(connection.dialect.name, *shape), rows):
            key = asked[row.number]
            if counting.covers(key.counter.scope, row.model):
                amount, estimated = row.micro_usd, row.estimated_micro_usd
                if key.counter.unit is Unit.TOKENS:
                    amount = row.tokens - (0 if counting.cache_reads else row.cache_read_tokens)
                    estimated = row.estimated_tokens
                before = found.get(key, (0, 0))
                found[key] = before[0] + int(amount), before[1] + int(estimated)
    return found


def _record(row: Any) -> tuple[Row, Spend]:
    return Row(row.day, row.team, row.user_name, row.model), Spend(**{name: getattr(row, name) for name in _SUMS})


def _bounded(spend: Spend) -> Iterable[int]:
    stored = spend[: len(_SUMS)]
    return stored if max(stored) <= _MOST else [min(_MOST, amount) for amount in stored]


@cache
def _adding(dialect: str, table: Table) -> Any:
    statement = bulk.inserting(insert_for(dialect, table), dialect, table)
    added = {name: table.c[name] + statement.excluded[name] for name in _SUMS}
    bounded = {name: case((total > _MOST, _MOST), else_=total) for name, total in added.items()}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=bounded)


@cache
def _summing(dialect: str, by_team: bool, by_user: bool) -> Any:
    texts: list[Column[Any]] = [Column(name, Text) for name in ("team", "user_name", "first_day", "end_day")]
    given = bulk.source(dialect, [Column("number", BigInteger), *texts])
    table = usage_records if by_user else usage_days
    conditions = [table.c.day >= given.c.first_day, table.c.day < given.c.end_day]
    conditions += [table.c[name] == given.c[name] for name, on in (("team", by_team), ("user_name", by_user)) if on]
    totals = (func.sum(table.c[name]).label(name) for name in _SUMS)
    query = select(given.c.number, table.c.model, *totals).join_from(given, table, and_(*conditions))
    return query.group_by(given.c.number, table.c.model)
