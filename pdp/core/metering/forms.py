"""How the meter's values are stored: as JSON objects with named fields, less those that have their defaults.

A field's name is part of the format. A new field needs only a default and, once released, a new `FORMAT`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from pdp.core.counters import Counter, Scope
from pdp.core.errors import Invalid
from pdp.core.metering.batches import UsageKey
from pdp.core.metering.calls import Estimate, Key, Model, Tab
from pdp.core.metering.charges import Charge, Spend
from pdp.core.metering.ledger import Parked
from pdp.core.metering.tickets import Ticket
from pdp.core.prices import Price

FORMAT = 2
# Format 1 had lists, with the fields in these orders.
_FORMAT_1 = {
    Scope: "team user group models",
    Counter: "scope unit window",
    Key: "counter period",
    Model: "name price free unpriced fallback",
    Tab: "day team user groups models keys",
    Estimate: "micro_usd tokens counted output tier",
    Spend: "requests input_tokens cache_read_tokens cache_write_tokens output_tokens tokens micro_usd"
    " estimated_micro_usd estimated_tokens counted_tokens",
    Charge: "model spend",
    UsageKey: "tab model reversal",
    Ticket: "opened_at tab estimates request_id",
    Parked: "tab estimates charges",
}
_PLAIN = frozenset({str, int, float, bool, type(None)})


class LaterFormat(Invalid):
    def __init__(self, version: int) -> None:
        super().__init__(f"a later release wrote it, in format {version}, and this one reads up to format {FORMAT}")


def form_of(value: Any, of_tab: Callable[[Tab], Any] | None = None) -> Any:
    """`of_tab` gives what stands for a tab, if that is not its own form."""
    kind: Any = type(value)
    if kind is tuple or kind is list:
        return [each if type(each) in _PLAIN else form_of(each, of_tab) for each in value]
    if kind is Tab and of_tab:
        return of_tab(value)
    if kind is Price:
        return value.to_json()
    if (defaults := _defaults(kind)) is None:
        return value
    values = value if isinstance(value, tuple) else (getattr(value, name) for name in defaults)
    return {
        name: each if type(each) in _PLAIN else form_of(each, of_tab)
        for (name, default), each in zip(defaults.items(), values, strict=True)
        if each != default
    }


def value_from(kind: Any, form: Any, tabs: Sequence[Tab] = ()) -> Any:
    """`kind` is a type, as in an annotation. A number stands for one of `tabs`."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if form is None else value_from(inner[0], form, tabs)
    if origin:
        kinds = inner if origin is tuple and ... not in inner else [inner[0]] * len(form)
        return origin(value_from(each, item, tabs) for each, item in zip(kinds, form, strict=True))
    if kind is Tab and isinstance(form, int):
        return tabs[form]
    if kind is Price:
        return Price.from_json(form)
    if _defaults(kind) is None:
        return kind(form)
    named = form if isinstance(form, Mapping) else _named(kind, form)
    return kind(**{name: value_from(_types(kind)[name], each, tabs) for name, each in named.items()})


def _named(kind: type, listed: Sequence[Any]) -> Mapping[str, Any]:
    """From format 1, which also kept an e-mail address as it was typed."""
    named = dict(zip(_FORMAT_1[kind].split(), listed, strict=True))
    if "@" in (user := named.get("user") or ""):
        named["user"] = user.lower()
    return named


@cache
def _defaults(kind: Any) -> Mapping[str, Any] | None:
    """Of each field. None for a type that has no fields."""
    if kind is Tab:
        return {each.name: each.default for each in fields(Tab) if each.init}
    if hasattr(kind, "_fields"):
        return {name: kind._field_defaults.get(name, MISSING) for name in kind._fields}
    return None


_types = cache(get_type_hints)
