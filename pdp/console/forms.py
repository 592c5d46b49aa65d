"""Forms that keep what was typed and say what to change, and amounts and dates as people type them."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import TypeVar

from dateutil import parser  # type: ignore[import-untyped]
from flask import g, request

from pdp.core import errors
from pdp.core.names import quoted
from pdp.core.until import read_until

Value = TypeVar("Value")

_REFUSALS = (
    errors.Invalid,
    errors.NotFound,
    errors.Forbidden,
    errors.Stale,
    errors.AlreadyExists,
    errors.Exhausted,
)
_GROUPED = r"[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4}|[1-9][0-9]{0,2}(?: [0-9]{3}){1,4}|[0-9]{1,15}"
_DURATION = r"(?:(?:in|for) )?([0-9.]+) ?(m|h|d|w)(?:in|ins|inutes?|rs?|ours?|ays?|eeks?)?"


class Form:
    """Its fields start from what was typed before a sign-in, from `defaults`, or else from the address."""

    def __init__(self, **defaults: str) -> None:
        self.sent = request.method == "POST"
        start: dict[str, str] = request.args.to_dict() | defaults | g.get("typed", {})
        self._texts = request.form.to_dict() if self.sent else start
        # By field. The empty name is the form as a whole.
        self.errors: dict[str, str] = {}

    def text(self, field: str) -> str:
        return self._texts.get(field, "").strip()

    def read(self, field: str, reader: Callable[[str], Value], otherwise: Value) -> Value:
        with self.refusals(field):
            return reader(self.text(field))
        return otherwise

    @contextmanager
    def refusals(self, field: str = "") -> Iterator[None]:
        """What is refused in this block is shown beside the field."""
        try:
            yield
        except _REFUSALS as error:
            self.errors[field] = str(error)


def number_argument(key: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text := request.args.get(key, "")):
        raise errors.Invalid(f"the address needs a number as its {key}, not {quoted(text)}")
    return int(text)


def read_dollars(text: str) -> int:
    """Millionths, from such as 50, $1,200.50, .4, 12,50 or 20 USD."""
    bare = re.sub(r"^(?:us\$|\$|usd) ?| ?(?:\$|usd|dollars?)$", "", " ".join(text.lower().split()))
    if re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", bare):
        raise errors.Invalid(
            f"{quoted(text)} could mean two amounts: write thousands with no dot, and cents as 2.50"
        )
    found = re.fullmatch(rf"({_GROUPED})?(?:\.([0-9]{{0,6}})|,([0-9]{{1,2}}))?", bare)
    amount = found and Decimal(f"{re.sub('[, ]', '', found[1] or '0')}.{found[2] or found[3] or 0}")
    if not (amount and amount <= 1_000_000_000):
        raise errors.Invalid("give an amount of dollars from 0.01 to a billion, such as 50 or 12.50")
    return int(amount * 1_000_000)


def read_count(text: str) -> int:
    """From such as 600, 10,000 or 50k."""
    found = re.fullmatch(rf"({_GROUPED}) ?([km]?)", " ".join(text.lower().split()))
    count = found and int(re.sub("[, ]", "", found[1])) * {"": 1, "k": 1000, "m": 1_000_000}[found[2]]
    if not (count and count < 10**15):
        raise errors.Invalid("give a whole number above 0, such as 600 or 50k")
    return count


def read_end(text: str, now: datetime, may_be_never: bool) -> str:
    """From 2 hours, tomorrow 9am, Friday or 5 Jan, to a form that the admin API takes. A day means its start."""
    typed = " ".join(text.lower().split())
    if duration := re.fullmatch(_DURATION, typed):
        end = duration[1] + duration[2]
    elif re.fullmatch(r"never|([0-9.]+[smhdw])+", typed):
        end = typed
    else:
        end = _moment(typed, now).isoformat()
    read_until(end, now.timestamp(), now.tzinfo or UTC, may_be_never)
    return end


def _moment(typed: str, now: datetime) -> datetime:
    day = now.date() + timedelta("tomorrow" in typed)
    rest = re.sub(r"\b(today|tomorrow|next)\b", "", typed).strip() or "0:00"

    def read(day_first: bool, start: datetime) -> datetime:
        # A year in front is always followed by the month.
        found: datetime = parser.parse(rest, default=start, dayfirst=day_first and not re.match("[0-9]{4}", rest))
        return found

    start = datetime.combine(day, time(), now.tzinfo)
    try:
        if not typed or rest.isdecimal() or re.search(r"\b[0-9]+ ?(h|hours?|minutes?|months?|years?)\b", rest):
            raise ValueError
        moment = read(False, start)
        is_ambiguous = moment != read(True, start)
        if moment.date() <= day and re.search(r"\b(mon|tue|wed|thu|fri|sat|sun)", rest) and moment <= now:
            moment = read(False, start + timedelta(1))
        elif moment.date() < day:  # "5 Jan", typed in December.
            moment = read(False, start.replace(year=day.year + 1, day=1))
    except (ValueError, OverflowError):
        raise errors.Invalid(
            "give a length such as 2 hours or 7 days, or a moment such as 17:00 or 5 Jan"
        ) from None
    if is_ambiguous:
        raise errors.Invalid(f"{quoted(typed)} could mean two days: write the month's name, as in 5 Jan")
    return moment
