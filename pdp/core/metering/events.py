"""The journal's format: a header, then one line for each event of the books, each with its CRC-32.

A line is `CRC JSON`, with values as `forms.py` has them. A tab is written out once, and then stands as its number.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from json.encoder import encode_basestring_ascii as _text
from typing import Any, NamedTuple
from zlib import crc32

from pdp.core.errors import Invalid
from pdp.core.metering.batches import UsageKey
from pdp.core.metering.books import Books, Event
from pdp.core.metering.calls import Estimate, Tab
from pdp.core.metering.charges import Charge, Spend
from pdp.core.metering.forms import FORMAT, LaterFormat, form_of, value_from
from pdp.core.metering.ledger import Parked
from pdp.core.metering.tickets import Ticket

# The last line after a clean stop, which is followed by an fsync.
SEAL = ("seal",)
_Estimates, _Charges = tuple[Estimate, ...], tuple[Charge, ...]
# Each event's fields, in the order in which its method of `Books` takes them. A new field goes last.
_EVENTS: Mapping[str, Mapping[str, Any]] = {
    "open": {
        "ticket": str,
        "at": float,
        "tab": Tab,
        "estimates": _Estimates,
        "request_id": str,
        "lapse_after": float,
    },
    "reserve": {"ticket": str, "tab": Tab, "estimates": _Estimates},
    "extend": {"ticket": str, "at": float, "so_far": _Charges},
    "settle": {"ticket": str, "charges": _Charges, "reference": str},
    "lapse": {"ticket": str, "charges": _Charges},
    "forget": {"ticket": str},
    "widen": {"ticket": str, "tab": Tab},
    "send": {"number": int, "entries": list[UsageKey], "references": list[str]},
    "resolve": {"was_added": bool},
    "belong": {},
    "adopt": {"generation": int},
    "restore numbers": {"generations": list[int], "last_batch": int},
    "restore owed": {"entry": UsageKey, "spend": Spend},
    "restore parked": {"reference": str, "parked": Parked},
    "restore lapsed": {"ticket": str, "call": Ticket, "charges": _Charges},
    "seal": {},
}
_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_SPEND = ",".join(f'"{name}":%d' for name in Spend._fields)


class Replayed(NamedTuple):
    books: Books
    # The boot of the machine on which it was written.
    machine: str
    sealed: bool


class Encoder:
    """For one file."""

    def __init__(self) -> None:
        self._numbers: dict[Tab, int] = {}
        self._definitions = b""

    def header(self, books: Books, machine: str) -> bytes:
        """It is a list in every format, so that any release can tell which one follows."""
        return _line(_json(["pdp-journal", FORMAT, books.holder_id, books.secret.hex(), machine]))

    def line(self, event: Event) -> bytes:
        """The events that every call has are spelled out. `_any` would take as long as all the rest of an Admit."""
        name = event[0]
        if name == "open":
            _, ticket, at, tab, estimates, request_id, lapse_after = event
            text = (
                f'{{"event":"open","ticket":"{ticket}","at":{at},"tab":{self._number(tab)},'
                f'"estimates":[{_each(_estimate, estimates)}],"request_id":{_text(request_id)},'
                f'"lapse_after":{lapse_after}}}'
            )
        elif name == "settle":
            _, ticket, charges, reference = event
            text = (
                f'{{"event":"settle","ticket":"{ticket}","charges":[{_each(_charge, charges)}],'
                f'"reference":{_text(reference)}}}'
            )
        elif name == "extend":
            _, ticket, at, so_far = event
            text = f'{{"event":"extend","ticket":"{ticket}","at":{at},"so_far":[{_each(_charge, so_far)}]}}'
        elif name == "reserve":
            _, ticket, tab, estimates = event
            text = (
                f'{{"event":"reserve","ticket":"{ticket}","tab":{self._number(tab)},'
                f'"estimates":[{_each(_estimate, estimates)}]}}'
            )
        else:
            text = self._any(event)
        lines, self._definitions = self._definitions + _line(text), b""
        return lines

    def _any(self, event: Event) -> str:
        name, values = _split(event)
        return _json({"event": name, **dict(zip(_EVENTS[name], form_of(values, self._number), strict=True))})

    def _number(self, tab: Tab) -> int:
        if tab not in self._numbers:
            self._numbers[tab] = len(self._numbers)
            self._definitions += _line(_json({"event": "tab", "tab": form_of(tab)}))
        return self._numbers[tab]


def replay(lines: Iterable[bytes]) -> Replayed:
    """Raises Invalid unless every line is whole."""
    events, tabs = map(_parsed, lines), list[Tab]()
    try:
        match next(events, None):
            case ["pdp-journal", int(version), *_] if version > FORMAT:
                raise LaterFormat(version)
            case ["pdp-journal", int(version), str(holder_id), str(secret), str(machine)]:
                books, sealed = Books(holder_id, bytes.fromhex(secret)), False
            case _:
                raise Invalid("it is not a journal")
        for event in map(_from_format_1, events) if version == 1 else events:
            sealed = (name := event["event"]) == "seal"
            if name == "tab":
                tabs.append(value_from(Tab, event["tab"]))
            elif not sealed:
                method, *kind = name.split()
                values = [
                    value_from(_EVENTS[name][each], event[each], tabs) for each in _EVENTS[name] if each in event
                ]
                getattr(books, method)(*kind, *values)
    except Invalid:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise Invalid("its lines do not follow from one another") from None
    return Replayed(books, machine, sealed)


def parked_text(parked: Parked) -> str:
    return _json({"format": FORMAT, **form_of(parked)})


def parked_from(text: str) -> Parked:
    form = json.loads(text)
    if isinstance(form, dict) and (version := form.pop("format")) > FORMAT:
        raise LaterFormat(version)
    parked: Parked = value_from(Parked, form)
    return parked


def _each(text_of: Callable[[Any], str], values: Sequence[Any]) -> str:
    return text_of(values[0]) if len(values) == 1 else ",".join(map(text_of, values))


def _estimate(estimate: Estimate) -> str:
    micro_usd, tokens, counted, output, tier, context = estimate
    return (
        f'{{"micro_usd":{micro_usd},"tokens":{tokens},"counted":{counted},"output":{output},'
        f'"tier":{_text(tier)},"context":{context}}}'
    )


def _charge(charge: Charge) -> str:
    model, spend, provider = charge
    return f'{{"model":{_text(model)},"spend":{{{_SPEND % spend}}},"provider":{_text(provider)}}}'


def _line(json_text: str) -> bytes:
    text = json_text.encode()
    return b"%08x %s\n" % (crc32(text), text)


def _parsed(line: bytes) -> Any:
    text = line[9:-1]
    if line != b"%08x %s\n" % (crc32(text), text):
        raise Invalid("a line is torn or corrupt")
    return json.loads(text)


def _split(event: Event) -> tuple[str, Event]:
    return (f"restore {event[1]}", event[2:]) if event[0] == "restore" else (event[0], event[1:])


def _from_format_1(event: Event) -> Mapping[str, Any]:
    """It was a list, of the event's name and its values."""
    name, values = _split(event)
    return {"event": name} | ({"tab": values} if name == "tab" else dict(zip(_EVENTS[name], values, strict=False)))
