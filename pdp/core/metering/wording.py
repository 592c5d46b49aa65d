"""The words of refusals and warnings: which limit, whose, what is left, when it resets and whom to ask."""

from collections.abc import Callable
from datetime import datetime, tzinfo
from math import ceil, floor

from pdp.core.access import Reason, denial_message
from pdp.core.caps import CapVerdict
from pdp.core.counters import Unit, Window
from pdp.core.metering.admission import (
    Admission,
    DatabaseUnread,
    LimitState,
    NoAccess,
    NoPrice,
    NoRoom,
    OneAtATime,
    Overload,
    Withheld,
)
from pdp.core.prices import no_price

_CENT = 10_000


def refusal(admission: Admission, zone: tzinfo) -> str:
    """Empty for a call that is allowed."""
    match admission.cause:
        case NoAccess(caller, verdict):
            return denial_message(caller, verdict)
        case NoRoom(state, _) if admission.reason is Reason.DATABASE_UNAVAILABLE:
            return f"The {named(state)} cannot be checked, because the database does not answer."
        case NoRoom(state, amount):
            return _no_room(admission.reason, state, amount, zone) + _advice(state)
        case OneAtATime(counter, limit):
            return (
                f"The {counter.describe(limit.value)} may not cover the context that the provider holds for this "
                "request, so only one such request runs at a time. Retry shortly."
            )
        case NoPrice(model, budget):
            return no_price(model, f"the {named(budget)}" if budget else "a budget")
        case CapVerdict(message=message):
            return message
        case Overload(most, of):
            return f"This sidecar is at its limit of {most:,} {of}." if of else "This sidecar is stopping."
        case DatabaseUnread():
            return "The database has not been read since start, and it may hold a limit for this team."
        case Withheld(contact, resets_at, personal):
            resets = "" if resets_at is None else f" It resets on {moment(resets_at, zone)}."
            what = "A limit that is shared with other teams"
            if personal:
                what = f"The {personal[0].describe(personal[1])}, which counts their calls in every team,"
            return f"{what} refuses the call.{resets}{_ask(contact)}"
    return ""


def warning(state: LimitState) -> str:
    used, value = state.figures.used, state.limit.value
    if used > value or not value:
        return f"The {named(state)} has been passed."
    return f"The {named(state)} is {used * 100 // value}% used."


def named(state: LimitState) -> str:
    return state.counter.describe(state.limit.value)


def moment(wall: float, zone: tzinfo) -> str:
    local = datetime.fromtimestamp(wall, zone)
    return f"{local.day} {local:%B, %H:%M %Z}"


def _no_room(reason: Reason, state: LimitState, amount: int, zone: tzinfo) -> str:
    counter, limit, _, resets_at = state
    what = named(state)
    if not limit.value:
        return f"The {what} allows no spending, so only free models can be used."
    if amount > limit.value:
        smaller = "a shorter prompt" + ("" if counter.window is Window.MINUTE else " or a lower max_tokens")
        estimate = _rounded(counter.unit, amount, ceil)
        return f"The estimate of {estimate} could never fit the {what}. Use {smaller}, or have it raised."
    if counter.window is Window.IN_FLIGHT:
        return f"The {what} is reached. Retry when a call has ended."
    if counter.window is Window.MINUTE:
        return f"The {what} is exceeded."
    if reason is Reason.LIMIT_HELD:
        return f"The {what} has {_left(state, amount)}, but calls in flight hold the rest. Retry shortly."
    why = (
        " Only this session is stopped: a new one can go on." if counter.scope.session else _not_really_spent(state)
    )
    resets = "" if resets_at is None else f" It resets on {moment(resets_at, zone)}."
    return f"The {what} has {_left(state, amount)}.{why}{resets}"


def _advice(state: LimitState) -> str:
    scope = state.counter.scope
    unnamed = [kind for kind, name in (("user", scope.user), ("team", scope.team)) if name == ""]
    shared = "".join(
        f" This call names no {kind}, and all such calls share one limit." for kind in unnamed if not scope.session
    )
    return shared + _ask(state.limit.admin_contact)


def _ask(contact: str) -> str:
    return contact and f" Ask {contact}."


def _left(state: LimitState, amount: int) -> str:
    unit = state.counter.unit
    left = f"{_rounded(unit, state.left, floor)} left"
    verb = "cost" if unit is Unit.MICRO_USD else "use"
    return f"{left}, and this request may {verb} {_rounded(unit, amount, ceil)}" if amount else left


def _rounded(unit: Unit, amount: int, way: Callable[[float], int]) -> str:
    """Money to the cent, unless it is less than one."""
    return unit.show(way(amount / _CENT) * _CENT if unit is Unit.MICRO_USD and amount > _CENT else amount)


def _nearest(cents: float) -> int:
    """As tables show what is gone. What is left goes down, so that it promises no more than there is."""
    return floor(cents + 0.5)


def _not_really_spent(state: LimitState) -> str:
    kinds = (
        (state.figures.forfeited, "is forfeited by a sidecar that stopped reporting"),
        (state.figures.estimated, "is estimated for calls whose usage never arrived"),
    )
    parts = [f"{_rounded(state.counter.unit, amount, _nearest)} {words}" for amount, words in kinds if amount > 0]
    return f" Of what is gone, {' and '.join(parts)}; `pdp admin usage adjust` can release that." if parts else ""
