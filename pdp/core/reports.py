"""What a usage report asks, and how its rows add up."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, timedelta
from operator import add
from typing import Any, NamedTuple

from pdp.core.counters import Window
from pdp.core.errors import Invalid
from pdp.core.names import quoted, suggestion
from pdp.core.periods import Period, period_of
from pdp.core.tags import MAX_TAGS, STANDS_FOR, TAG_PREFIX, Tags, check_tag_name

COLUMNS = ("team", "user", "model", "provider", "key", "day")
MAX_DAYS = 3660


class Row(NamedTuple):
    """Rows that agree up to `tags` are parts of one. A column that is not split by is empty."""

    unattributed: bool = False
    day: str = ""
    team: str = ""
    user: str = ""
    model: str = ""
    provider: str = ""
    # The id of an API key.
    key: str = ""
    # The values of the query's `tag_names`, a line each. No name has a line break.
    tags: str = ""
    requests: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    tokens: int = 0
    micro_usd: int = 0
    estimated_micro_usd: int = 0
    estimated_tokens: int = 0
    unpriced_requests: int = 0

    def tag(self, index: int) -> str:
        return self.tags.split("\n")[index] if self.tags else ""


_KEY = Row._fields.index("requests")
AMOUNTS = Row._fields[_KEY:]


class Query(NamedTuple):
    by: tuple[str, ...]
    first_day: date
    last_day: date
    # None is any.
    teams: frozenset[str] | None = None
    user: str | None = None
    # The recorded names of one model.
    models: frozenset[str] | None = None
    # What the rows will be searched for. It only spares adding up those that cannot match.
    sought: str = ""
    # Gives the name of the row for a recorded model. With None, each spelling has a row of its own.
    model_row: Callable[[str], str] | None = None
    provider: str | None = None
    key: str | None = None
    tags: Tags = ()

    @property
    def tag_names(self) -> list[str]:
        return tags_among(self.by)

    @property
    def filters_records(self) -> bool:
        """Whether it asks for something that only a record can tell, and a team's total cannot."""
        return bool(self.tags) or (self.user, self.models, self.provider, self.key) != (None,) * 4

    def whole_months(self, today: date) -> Iterator[Period]:
        """The months that the query covers from their first day to their last, or to today."""
        month = period_of(Window.MONTH, self.first_day)
        while month.first_day <= today and min(month.end_day - timedelta(1), today) <= self.last_day:
            if month.first_day >= self.first_day:
                yield month
            month = period_of(Window.MONTH, month.end_day)


def merged(rows: Iterable[Row]) -> list[Row]:
    """In order, with the parts of each row added up."""
    whole: dict[tuple[Any, ...], Row] = {}
    for row in rows:
        earlier = whole.setdefault(key := row[:_KEY], row)
        if earlier is not row:
            whole[key] = Row._make((*key, *map(add, earlier[_KEY:], row[_KEY:])))
    return sorted(whole.values())


def with_spellings_merged(rows: list[Row], query: Query) -> list[Row]:
    if query.model_row is None or "model" not in query.by:
        return rows
    renamed = {name: row for name in {row.model for row in rows} if (row := query.model_row(name)) != name}
    if not renamed:
        return rows
    return merged(row._replace(model=renamed[row.model]) if row.model in renamed else row for row in rows)


def total(rows: Sequence[Row]) -> Row:
    columns = list(zip(*rows, strict=True))[_KEY:]
    return Row._make((*Row()[:_KEY], *map(sum, columns))) if rows else Row()


def columns_of(names: Sequence[str], field: str) -> tuple[str, ...]:
    for index, name in enumerate(names):
        if name.startswith(TAG_PREFIX):
            if name != TAG_PREFIX + STANDS_FOR:
                check_tag_name(name.removeprefix(TAG_PREFIX), f"a tag in {field}")
        elif name not in COLUMNS:
            known = f"{', '.join(COLUMNS)} and tag:NAME"
            raise Invalid(f"{field} takes {known}, not {quoted(name)}{suggestion(name, COLUMNS)}")
        if name in names[:index]:
            raise Invalid(f"{field} names {name} twice")
    if len(tags_among(names)) > MAX_TAGS:
        raise Invalid(f"{field} has more than the limit of {MAX_TAGS} tags")
    return tuple(names)


def tags_among(columns: Iterable[str]) -> list[str]:
    return [name.removeprefix(TAG_PREFIX) for name in columns if name.startswith(TAG_PREFIX)]


def month_named(text: str, field: str) -> Period:
    if not re.fullmatch(r"[1-8][0-9]{3}-(0[1-9]|1[0-2])", text):
        raise Invalid(f"{field} must be like 2026-12, not {quoted(text)}")
    return period_of(Window.MONTH, date.fromisoformat(f"{text}-01"))


def day_named(text: str, field: str) -> date:
    if not re.fullmatch(r"[1-8][0-9]{3}-[0-9]{2}-[0-9]{2}", text):
        raise Invalid(f"{field} must be a date like 2026-12-24, not {quoted(text)}")
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise Invalid(f"{field} is {text}, and there is no such day") from None


def days_asked(
    month: str, first: str, last: str, today: date, fields: Sequence[str] = ("month", "first_day", "last_day")
) -> tuple[date, date]:
    """The first and last day, both included. `fields` names the three texts in messages."""
    month_field, first_field, last_field = fields
    if not (first or last):
        period = month_named(month, month_field) if month else period_of(Window.MONTH, today)
        return period.first_day, period.end_day - timedelta(1)
    if month:
        raise Invalid(f"give {month_field}, or {first_field} and {last_field}, not both")
    last_day = day_named(last, last_field) if last else today
    first_day = day_named(first, first_field) if first else last_day.replace(day=1)
    if first_day > last_day:
        raise Invalid(f"{first_field} is {first_day}, which is after {last_field if last else 'today'}, {last_day}")
    if (last_day - first_day).days >= MAX_DAYS:
        raise Invalid(f"{first_field} is {first_day}, and a report covers at most {MAX_DAYS:,} days")
    return first_day, last_day
