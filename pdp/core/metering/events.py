"""The journal's format: a header, then one line for each event of the books, each with its CRC-32.

A line is `CRC JSON`, with values as `forms.py` has them. A tab is written out once, and then stands as its number.
"""

import json
from binascii import hexlify
from collections.abc import Iterable, Mapping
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
_SPEND = b",".join(b'"%s":%%d' % name.encode() for name in Spend._fields)
_CHARGE = b'{"model":%s,"spend":{' + _SPEND + b'},"provider":%s}'
_ESTIMATES = b'"estimates":[{"micro_usd":%d,"tokens":%d,"counted":%d,"output":%d,"tier":%s,"context":%d}]'
_OPEN = b'{"event":"open","ticket":"%s","at":%r,"tab":%d,' + _ESTIMATES + b',"request_id":%s,"lapse_after":%r}'
_RESERVE = b'{"event":"reserve","ticket":"%s","tab":%d,' + _ESTIMATES + b"}"
_EXTEND = b'{"event":"extend","ticket":"%s","at":%r,"so_far":[%s]}'
_SETTLE = b'{"event":"settle","ticket":"%s","charges":[' + _CHARGE + b'],"reference":%s}'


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
        return _line(_json(["pdp-journal", FORMAT, books.holder_id, books.secret.hex(), machine]).encode())

    def line(self, event: Event) -> bytes:
        """The events of a call on one model have templates. `_any` would take as long as the rest of an Admit."""
        name = event[0]
        if name == "open":
            _, ticket, at, tab, estimates, request_id, lapse_after = event
            if len(estimates) == 1 and (number := self._numbers.get(tab)) is not None:
                micro_usd, tokens, counted, output, tier, context = estimates[0]
                amounts = micro_usd, tokens, counted, output, _text(tier).encode(), context
                request_id = _text(request_id).encode()
                return _line(_OPEN % (ticket.encode(), at, number, *amounts, request_id, lapse_after))
        elif name == "settle":
            _, ticket, charges, reference = event
            if len(charges) == 1:
                return _line(_SETTLE % (ticket.encode(), *_charge(charges[0]), _text(reference).encode()))
        elif name == "extend":
            _, ticket, at, so_far = event
            return _line(_EXTEND % (ticket.encode(), at, b",".join([_CHARGE % _charge(each) for each in so_far])))
        elif name == "reserve":
            _, ticket, tab, estimates = event
            if len(estimates) == 1 and (number := self._numbers.get(tab)) is not None:
                *counts, tier, context = estimates[0]
                return _line(_RESERVE % (ticket.encode(), number, *counts, _text(tier).encode(), context))
        return self._any(event)

    def _any(self, event: Event) -> bytes:
        """After the lines of any tabs that it is the first to name."""
        name, values = _split(event)
        text = _json({"event": name, **dict(zip(_EVENTS[name], form_of(values, self._number), strict=True))})
        lines, self._definitions = self._definitions + _line(text.encode()), b""
        return lines

    def _number(self, tab: Tab) -> int:
        if tab not in self._numbers:
            self._numbers[tab] = len(self._numbers)
            self._definitions += _line(_json({"event": "tab", "tab": form_of(tab)}).encode())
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


def _charge(charge: Charge) -> tuple[bytes | int, ...]:
    model, spend, provider = charge
    return _text(model).encode(), *spend, _text(provider).encode()


def _line(text: bytes) -> bytes:
    return b"%s %s\n" % (hexlify(crc32(text).to_bytes(4)), text)


def _parsed(line: bytes) -> Any:
    text = line[9:-1]
    if line != _line(text):
        raise Invalid("a line is torn or corrupt")
    return json.loads(text)


def _split(event: Event) -> tuple[str, Event]:
    return (f"restore {event[1]}", event[2:]) if event[0] == "restore" else (event[0], event[1:])


def _from_format_1(event: Event) -> Mapping[str, Any]:
    """It was a list, of the event's name and its values."""
    name, values = _split(event)
    return {"event": name} | ({"tab": values} if name == "tab" else dict(zip(_EVENTS[name], values, strict=False)))
