"""Usage records, their daily sums without the user and the key, and the sets of tags that both refer to."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from hashlib import blake2b
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    FromClause,
    Table,
    Text,
    and_,
    bindparam,
    case,
    func,
    literal_column,
    or_,
    select,
)

from pdp.core.counters import Scope, Unit
from pdp.core.groups import Group
from pdp.core.metering.calls import Key
from pdp.core.metering.charges import Spend
from pdp.core.metering.ledger import Counting, RecordKey
from pdp.core.periods import Period, period_named
from pdp.core.rules import INT64_MAX
from pdp.core.tags import STANDS_FOR, Tags, check_tag_name
from pdp.store.database import TooSlow
from pdp.store.ledger import bulk
from pdp.store.tables import insert_for, tag_sets, usage_days, usage_records

_SUMS = [each.name for each in usage_records.c if not each.primary_key]
_NAMES = len(usage_records.primary_key)
_stored_sums = attrgetter(*_SUMS)
# Two of these still fit a column, so no sum can overflow and stop every report.
_MOST = 2**62 - 1

# A team, a user, a first day and an end day.
_Question = tuple[str | None, str | None, str, str]


class _Shape(NamedTuple):
    """Counters that agree in this are summed by one statement."""

    by_team: bool
    by_user: bool
    by_model: bool
    tag_names: tuple[str, ...]
    of_members: bool


def add(connection: Connection, records: Mapping[RecordKey, Spend]) -> None:
    dialect, days = connection.dialect.name, dict[tuple[str, ...], Spend]()
    for key, spend in records.items():
        day = key.day, key.team, key.model, key.provider, tag_set(key.tags)
        days[day] = days[day].plus(spend) if day in days else spend
    tags = {(tag_set(key.tags), *tag) for key in records for tag in key.tags}
    bulk.run(connection, _adding_tags(dialect), sorted(tags))
    for table, sums in ((usage_records, {_stored(key): each for key, each in records.items()}), (usage_days, days)):
        bulk.run(connection, _adding(dialect, table), [(*key, *_bounded(sums[key])) for key in sorted(sums)])


def read(connection: Connection, keys: Iterable[RecordKey]) -> Iterator[tuple[RecordKey, Spend]]:
    stored = {_stored(key): key for key in keys}
    rows = bulk.run(connection, _selecting(connection.dialect.name), stored)
    return ((stored[row[:_NAMES]], _spend(row)) for row in rows)


def with_estimates(
    connection: Connection, scope: Scope, period: Period, counting: Counting
) -> dict[RecordKey, Spend]:
    columns = usage_records.c
    wanted = and_(
        columns.day >= period.first_day.isoformat(),
        columns.day < period.end_day.isoformat(),
        or_(columns.estimated_micro_usd > 0, columns.estimated_tokens > 0),
        *(
            each == name
            for each, name in ((columns.team, scope.team), (columns.user_name, scope.user))
            if name is not None
        ),
    )
    tags: dict[str, Tags] = {"": ()}
    in_use = select(tag_sets).where(tag_sets.c.id.in_(select(columns.tag_set).where(wanted)))
    for set_id, name, value in sorted(connection.execute(in_use)):
        tags[set_id] = (*tags.get(set_id, ()), (name, value))
    rows = connection.execute(select(usage_records).where(wanted, columns.tag_set.in_(tags)))
    found = ((RecordKey._make((*row[: _NAMES - 1], tags[row.tag_set])), _spend(row)) for row in rows)
    return {
        key: spend
        for key, spend in found
        if not scope.group and counting.covers(scope, key.model, key.provider, key.tags)
    }


def sums(
    connection: Connection, keys: Iterable[Key], counting: Counting, most_rows: int = INT64_MAX - 1
) -> Iterator[tuple[Key, tuple[int, int]]]:
    """What the records show for each counter that has any, and how much of that is estimated.

    Raises TooSlow if the database leaves more than `most_rows` to be added up here.
    """
    asked: dict[_Shape, dict[_Question, dict[tuple[str, ...], list[Key]]]] = {}
    for key in keys:
        scope, period = key.counter.scope, period_named(key.counter.window, key.period)
        tag_names, values = tuple(dict(scope.tags)), tuple(value for _, value in scope.tags)
        for team, user in _callers(scope, counting):
            shape = _Shape(team is not None, user is not None, bool(scope.models), tag_names, bool(scope.group))
            question = team, user, period.first_day.isoformat(), period.end_day.isoformat()
            asked.setdefault(shape, {}).setdefault(question, {}).setdefault(values, []).append(key)
    answers = []
    for shape, questions in asked.items():
        numbered = [(number, *question) for number, question in enumerate(questions)]
        rows = bulk.run(connection, _summing(connection.dialect.name, shape), numbered, most=most_rows + 1)
        answers.append((list(questions.values()), rows))
    return _by_counter(answers, counting, most_rows)


def with_tags(
    source: FromClause, table: Table, names: Iterable[str]
) -> tuple[FromClause, list[ColumnElement[str]]]:
    """Joined to the value of each of these tags, which is empty where the usage has none."""
    values: list[ColumnElement[str]] = []
    for name in names:
        tag = tag_sets.alias()
        # A tag's name has only letters, digits and _ . -, so it can stand in the statement.
        named = tag.c.name == literal_column(f"'{name if name == STANDS_FOR else check_tag_name(name)}'")
        source = source.outerjoin(tag, and_(tag.c.id == table.c.tag_set, named))
        values.append(func.coalesce(tag.c.value, literal_column("''")))
    return source, values


@lru_cache(maxsize=4096)
def tag_set(tags: Tags) -> str:
    """The id of these tags in `tag_sets`."""
    return blake2b(json.dumps(tags).encode(), digest_size=12).hexdigest() if tags else ""


def _callers(scope: Scope, counting: Counting) -> list[tuple[str | None, str | None]]:
    """The teams and users whose records count. None is any."""
    if not scope.group:
        return [(scope.team, scope.user)]
    users, teams = counting.groups.get(scope.group, Group())
    return [*((team, None) for team in teams), *((None, user) for user in users)]


def _by_counter(
    answers: Iterable[tuple[Sequence[Mapping[tuple[str, ...], list[Key]]], bulk.Rows]],
    counting: Counting,
    most_rows: int,
) -> Iterator[tuple[Key, tuple[int, int]]]:
    found: dict[Key, Spend] = {}
    for asked, answer in answers:
        if len(rows := list(answer)) > most_rows:
            raise TooSlow("the usage records have too many model names to add up at once")
        for row in rows:
            number, model, provider, stood_for, members_team, *values = row[: -len(_SUMS)]
            for key in asked[number].get(tuple(values), ()):
                scope = key.counter.scope
                counted_with_the_team = members_team and members_team in counting.groups[scope.group].teams
                tags = (STANDS_FOR, stood_for), *scope.tags
                if not counted_with_the_team and counting.covers(scope, model, provider, tags):
                    found[key] = found.get(key, Spend()).plus(_spend(row))
    for key, spend in found.items():
        if key.counter.unit is Unit.TOKENS:
            uncounted = 0 if counting.cache_reads else spend.cache_read_tokens
            yield key, (spend.tokens - uncounted, spend.estimated_tokens)
        else:
            yield key, (spend.micro_usd, spend.estimated_micro_usd)


def _stored(key: RecordKey) -> tuple[str, ...]:
    return *key[:-1], tag_set(key.tags)


def _spend(row: Sequence[Any]) -> Spend:
    """From a row that ends with the sums."""
    return Spend(**dict(zip(_SUMS, map(int, row[-len(_SUMS) :]), strict=True)))


def _bounded(spend: Spend) -> Iterable[int]:
    stored: Sequence[int] = _stored_sums(spend)
    return stored if max(stored) <= _MOST else [min(_MOST, amount) for amount in stored]


@cache
def _adding(dialect: str, table: Table) -> Any:
    statement = bulk.inserting(insert_for(dialect, table), dialect, table)
    added = {name: table.c[name] + statement.excluded[name] for name in _SUMS}
    bounded = {name: case((total > _MOST, _MOST), else_=total) for name, total in added.items()}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=bounded)


@cache
def _adding_tags(dialect: str) -> Any:
    return bulk.inserting(insert_for(dialect, tag_sets), dialect, tag_sets).on_conflict_do_nothing()


@cache
def _selecting(dialect: str) -> Any:
    return select(usage_records).where(bulk.among(dialect, list(usage_records.primary_key)))


@cache
def _summing(dialect: str, shape: _Shape) -> Any:
    """Only Python can tell which names a list of models covers. One pass sums every value of a tag."""
    by_team, by_user, by_model, tag_names, of_members = shape
    texts: list[Column[Any]] = [Column(name, Text) for name in ("team", "user_name", "first_day", "end_day")]
    given = bulk.source(dialect, [Column("number", BigInteger), *texts])
    table = usage_records if by_user else usage_days
    conditions = [table.c.day >= given.c.first_day, table.c.day < given.c.end_day]
    conditions += [table.c[name] == given.c[name] for name, on in (("team", by_team), ("user_name", by_user)) if on]
    source, values = with_tags(given.join(table, and_(*conditions)), table, tag_names)
    model: list[ColumnElement[str]] = [literal_column("''")] * 3
    if by_model:
        source, stood_for = with_tags(source, table, [STANDS_FOR])
        model = [table.c.model, table.c.provider, *stood_for]
    by_members_team = of_members and by_user
    members_team = table.c.team if by_members_team else literal_column("''")
    query = select(given.c.number, *model, members_team, *values, *(func.sum(table.c[name]) for name in _SUMS))
    query = query.limit(bindparam("most", type_=BigInteger))
    return query.select_from(source).group_by(
        given.c.number, *model * by_model, *[members_team] * by_members_team, *values
    )
