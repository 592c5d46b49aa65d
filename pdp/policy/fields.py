"""Field types that read text as its author meant it, shared by every file format."""

import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WithJsonSchema
from pydantic.alias_generators import to_camel

from pdp.core.errors import Invalid
from pdp.core.names import check_name, check_user, quoted
from pdp.core.rules import MAX_MILLI_USD, MICRO_PER_MILLI
from pdp.core.tags import check_tag_name

_DIGITS = re.compile(r"[1-9][0-9]{0,30}")
_NUMBER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,30})(\.[0-9]{0,30})?([eE][-+]?[0-9]{1,2})?")
_DURATION_PART = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(ns|us|µs|\u03bcs|ms|s|m|h)")
_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


class Strict(BaseModel):
    """An unknown field is an error: it may come from a newer schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel, defer_build=True)


def whole_number(value: Any) -> int:
    """Reads 300, "300", 1_000 and 2e+06, and refuses what could be read in two ways."""
    if type(value) is int:
        return value
    if not isinstance(value, str):
        raise Invalid("must be a whole number")
    if _DIGITS.fullmatch(value):
        return int(value)
    if _NUMBER.fullmatch(value) and (number := Decimal(value)) == int(number):
        # 1.000 is a thousand in half the world.
        if re.fullmatch(r"[-+]?[1-9][0-9]{0,2}\.000", value):
            raise Invalid(f"{quoted(value)} is ambiguous: write it without the dot")
        return int(number)
    if re.fullmatch(r"0[0-9_]+", value):
        raise Invalid(f"{quoted(value)} has a leading zero, which some tools read as octal")
    raise Invalid(f"must be a whole number such as 1000 or 1_000, not {quoted(value)}")


def micro_usd(value: Any, or_zero: bool = False) -> int:
    """Reads exact dollars, such as 50, 12.50 and 1_000."""
    text = str(value) if type(value) in (int, str) else ""
    if not _NUMBER.fullmatch(text):
        raise Invalid("must be a number of dollars such as 1000 or 12.50, with no $ or comma")
    # 2.500 is two and a half thousand in half the world.
    if re.fullmatch(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}", text):
        raise Invalid(f"{quoted(text)} is ambiguous: write thousands with no dot, and cents as in 2.50 or 2.1250")
    exact = Fraction(Decimal(text)) * 1_000_000
    if exact.denominator != 1:
        raise Invalid("has more than six decimals")
    if not (0 < exact <= MAX_MILLI_USD * MICRO_PER_MILLI or (or_zero and exact == 0)):
        raise Invalid("must be above 0" if exact <= 0 else f"must be at most {MAX_MILLI_USD // 1000}")
    return int(exact)


def duration_seconds(value: Any) -> float:
    """Reads a Go duration."""
    return _seconds(value.removeprefix("+") if isinstance(value, str) and len(value) < 100 else "")


@lru_cache(64)
def _seconds(text: str) -> float:
    parts = _DURATION_PART.findall(text)
    if not parts or "".join(number + unit for number, unit in parts) != text:
        raise Invalid("must be a duration such as 10s or 1m30s")
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)


def _name(text: str) -> str:
    # Pasted from a word processor, they would be part of the name, and the rule would match nobody.
    if text.startswith(("\u201c", "\u2018", "\u201e")):
        raise Invalid(f"is in curly quotes, which YAML does not take for quotes: {quoted(text)}")
    return check_name(text)


def _not_null(value: Any) -> Any:
    if value is None:
        raise Invalid("is empty")
    return value


def _printable(text: str) -> str:
    if not text.isprintable():
        raise Invalid("has a character that is not printable; in double quotes, a backslash starts an escape")
    return text


def _empty_if_null(value: Any) -> Any:
    return {} if value is None else value


# A field may be left out, but one that is written with no value was probably cut short.
NotNull = BeforeValidator(_not_null)
EmptyIfNull = BeforeValidator(_empty_if_null)
AsWhole = BeforeValidator(whole_number)
Printable = AfterValidator(_printable)
DollarsOrZero = Annotated[
    int,
    BeforeValidator(lambda value: micro_usd(value, or_zero=True)),
    WithJsonSchema({"type": ["number", "string"], "minimum": 0, "pattern": f"^{_NUMBER.pattern}$"}),
]
Name = Annotated[
    str,
    AfterValidator(_name),
    WithJsonSchema({"type": ["string", "number", "boolean"], "minLength": 1, "maxLength": 255}),
]
UserName = Annotated[Name, AfterValidator(lambda name: check_user(name))]
TagName = Annotated[str, AfterValidator(lambda name: check_tag_name(name))]
