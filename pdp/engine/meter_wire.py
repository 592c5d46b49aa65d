"""Between MeterService's messages and the meter's values."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import lru_cache
from math import ceil
from operator import attrgetter
from sys import intern
from typing import Any

from google.protobuf.duration_pb2 import Duration

from pdp.core.access import Reason
from pdp.core.asking import ask_address
from pdp.core.counters import Counter, Scope, Unit, Window
from pdp.core.errors import Invalid
from pdp.core.limits import Limit
from pdp.core.metering import wording
from pdp.core.metering.admission import Admission, LimitState, NoRoom
from pdp.core.metering.calls import (
    MAX_MODELS_A_CALL,
    Estimate,
    MeteredAs,
    Model,
    Outline,
    Request,
    Usage,
    estimate_of,
    usage_of,
)
from pdp.core.metering.charges import Pricing
from pdp.core.metering.claims import UNMETERED
from pdp.core.metering.fit import Figures
from pdp.core.metering.sizing import changed, sized
from pdp.core.metering.tickets import LEAST_OPEN_SECONDS, OPEN_SECONDS, Ticket
from pdp.core.names import check_name
from pdp.core.prices import NO_TERMS, Price, Terms
from pdp.core.rules import INT64_MAX
from pdp.core.snapshot import Snapshot
from pdp.engine import wire
from pdp.engine.terms import terms_of
from pdp.formats.advice import ASK_FOR_MORE
from pdp.v1 import meter_pb2 as pb
from pdp.v1.decision_pb2 import ON_EXCEEDED_BLOCK, ON_EXCEEDED_WARN

UNITS = {unit: pb.Unit.Value(f"UNIT_{unit.name}") for unit in Unit}
WINDOWS = {window: pb.Window.Value(f"WINDOW_{window.name}") for window in Window}
UNIT_OF = {number: unit for unit, number in UNITS.items()}
WINDOW_OF = {number: window for window, number in WINDOWS.items()}
_KINDS = {number: MeteredAs(number) for number in pb.CallKind.values()}
# Asking a field for its name makes a new string each time.
_AMOUNT_NAMES = {field: intern(field.name) for field in pb.Usage.DESCRIPTOR.fields}
# All that the usual request says of its model, and the fields of any request that change from call to call.
_OUTLINED = "model", "service_tier", "provider", "region", "kind", "free", "unpriced"
_OF_ONE_CALL = "caller", "estimate", "request_id", "trace_id", "trace", "least_output_tokens", "context_tokens"
_outlined = attrgetter(*_OUTLINED)
_MOST_OUTLINES, _LONGEST_OUTLINE_BYTES = 1024, 4096


def outline_of(snapshot: Snapshot, request: pb.AdmitRequest) -> Outline:
    """The snapshot remembers it. It is made from its key alone, so no more of one request can reach another."""
    is_usual = not (request.other_models or request.stands_for or request.HasField("price"))
    key: Any = _outlined(request) if is_usual else _without_its_call(request)
    if outline := snapshot.outlines.get(key):
        return outline
    said = (
        pb.AdmitRequest(**dict(zip(_OUTLINED, key, strict=True))) if is_usual else pb.AdmitRequest.FromString(key)
    )
    outline = _outline(snapshot, said)
    if len(snapshot.outlines) >= _MOST_OUTLINES:
        snapshot.outlines.clear()
    if said.ByteSize() <= _LONGEST_OUTLINE_BYTES:
        snapshot.outlines[key] = outline
    return outline


def estimates_of(outline: Outline, request: pb.AdmitRequest) -> list[Usage]:
    """For each of the outline's models."""
    if not (served := outline.served):
        return []
    estimates = [usage_of(_amounts(request.estimate), "estimate", *served[0])]
    if len(served) > 1:
        for other, each in zip(request.other_models, served[1:], strict=True):
            estimates.append(usage_of(_amounts(other.usage), "other_models.usage", *each))
    return estimates


def used_of(snapshot: Snapshot, request: pb.SettleRequest | pb.CorrectRequest) -> list[Usage]:
    terms = terms_of(request, request.answered_model)
    first = _usage(request.used, "used", request.service_tier, terms)
    if isinstance(request, pb.SettleRequest) and request.estimated and request.HasField("reported"):
        first = first._replace(reported=_usage(request.reported, "reported").units)
    return [first, *_others(snapshot, request.other_models, terms)] if request.other_models else [first]


def request_of(
    snapshot: Snapshot,
    request: pb.AdmitRequest,
    outline: Outline,
    estimates: Sequence[Usage],
    price_of: Callable[[Usage], Price | None],
    wants_ticket: bool,
) -> Request:
    if request.trace_id:
        check_name(request.trace_id, "trace_id")
    models, count_cache_reads = outline.models, snapshot.deployment.count_cache_reads
    amounts: tuple[Estimate, ...] = ()
    for at, usage in enumerate(estimates):
        price = None
        if models[at].free:
            usage = usage._replace(micro_usd=0)
        elif usage.micro_usd is None and usage.units is not None:
            price = price_of(usage)
            models = (*models[:at], models[at].at_price(price), *models[at + 1 :])
        amounts += (estimate_of(usage, price, count_cache_reads),)
    asked = Request(
        wire.caller_of(snapshot, request.caller),
        models,
        amounts,
        request.request_id and check_name(request.request_id, "request_id"),
        outline.kind if wants_ticket or outline.kind in UNMETERED else MeteredAs.RATES_ONLY,
        request.want_limits,
        _lapse_after(request.lapse_after) if request.HasField("lapse_after") else 0,
    )
    return _sized(asked, estimates, request, count_cache_reads) if estimates else asked


def whole_request_of(
    snapshot: Snapshot,
    request: pb.AdmitRequest,
    price_of: Callable[[Usage], Price | None],
    wants_ticket: bool = True,
) -> Request:
    """For a caller that has nothing to do between the steps."""
    outline = outline_of(snapshot, request)
    return request_of(snapshot, request, outline, estimates_of(outline, request), price_of, wants_ticket)


def change_of(
    snapshot: Snapshot, request: pb.ExtendRequest, ticket: Ticket, pricing: Pricing
) -> tuple[Request, Estimate | None]:
    """The open call with its new estimates, and what its provider has reported."""
    first = _usage(request.estimate, "estimate")
    if request.HasField("reported"):
        first = first._replace(reported=_usage(request.reported, "reported").units)
    others = _others(snapshot, request.other_models, NO_TERMS) if request.other_models else ()
    begun = Request(ticket.tab.caller, ticket.tab.models, ticket.estimates, kind=ticket.tab.kind)
    asked, usages, known = changed(begun, [first, *others], pricing)
    return _sized(asked, usages, request, pricing.count_cache_reads), known


def admit_response(admission: Admission, snapshot: Snapshot) -> pb.AdmitResponse:
    allowed, reason, ticket = admission[:3]
    response = pb.AdmitResponse(allowed=allowed, reason=reason, ticket=ticket, snapshot=snapshot.id)  # type: ignore[arg-type]
    if admission.warnings:
        response.warnings.extend(map(wording.warning, admission.warnings))
    if admission.limits or not allowed:
        for state in admission.listed_limits:
            _write_standing(response.limits.add(), state)
    if not allowed:
        response.http_status = admission.http_status
        response.message = wording.refusal(admission, snapshot.deployment.timezone) + _asking(admission, snapshot)
        if admission.retry_after is not None:
            response.retry_after.FromTimedelta(timedelta(milliseconds=ceil(admission.retry_after * 1000)))
    return response


def _asking(admission: Admission, snapshot: Snapshot) -> str:
    if admission.reason is not Reason.BUDGET_EXCEEDED or not isinstance(admission.cause, NoRoom):
        return ""
    address = ask_address(snapshot.deployment.console_url, admission.cause.state.counter)
    return address and ASK_FOR_MORE + address


def standing_message(state: LimitState) -> pb.LimitStanding:
    _write_standing(message := pb.LimitStanding(), state)
    return message


def _write_standing(message: pb.LimitStanding, state: LimitState) -> None:
    counter, limit, figures, resets_at = state
    message.MergeFromString(_described(counter, limit, resets_at))
    if max(figures) > INT64_MAX:
        figures = Figures(*(min(INT64_MAX, each) for each in figures))
    message.used, message.held, message.forfeited, message.estimated = figures
    message.remaining = min(INT64_MAX, state.left)


@lru_cache(4096)
def _described(counter: Counter, limit: Limit, resets_at: float | None) -> bytes:
    """A standing without its figures. Gateways ask for standings on every call, and the words are slow to make."""
    return pb.LimitStanding(
        scope=scope_message(counter.scope),
        unit=UNITS[counter.unit],
        window=WINDOWS[counter.window],
        value=limit.value,
        on_exceeded=ON_EXCEEDED_BLOCK if limit.blocks else ON_EXCEEDED_WARN,
        resets_at=None if resets_at is None else wire.timestamp(resets_at),
        source=limit.source,
        admin_contact=limit.admin_contact,
        location=limit.location,
        description=counter.describe(limit.value),
    ).SerializeToString()


def counter_of(standing: pb.LimitStanding) -> Counter:
    return Counter(scope_of(standing.scope), UNIT_OF[standing.unit], WINDOW_OF[standing.window])


def scope_of(scope: pb.Scope) -> Scope:
    team, user = scope.team if scope.HasField("team") else None, scope.user if scope.HasField("user") else None
    return Scope(team, user, scope.group, tuple(scope.models), tuple(sorted(scope.tags.items())), scope.session)


def scope_message(scope: Scope) -> pb.Scope:
    team, user, group, models, tags, session = scope
    return pb.Scope(team=team, user=user, group=group, models=models, tags=dict(tags), session=session)


def _without_its_call(request: pb.AdmitRequest) -> bytes:
    rest = pb.AdmitRequest()
    rest.CopyFrom(request)
    for name in _OF_ONE_CALL:
        rest.ClearField(name)  # type: ignore[arg-type]
    for other in rest.other_models:
        other.ClearField("usage")
    return rest.SerializeToString(deterministic=True)


def _outline(snapshot: Snapshot, request: pb.AdmitRequest) -> Outline:
    if (kind := _KINDS.get(request.kind)) is None:
        raise Invalid(f"kind must be one of {', '.join(pb.CallKind.keys())}")
    if kind is MeteredAs.LOOKUP:
        return Outline(kind, (), ())
    catalog, told, others = snapshot.catalog, request.stands_for, request.other_models
    served = [
        (_resolved(snapshot, request.model, "model"), _tier(request.service_tier), terms := terms_of(request))
    ]
    served += _others_served(snapshot, others, terms) if others else ()
    stands_for = {catalog.unaliased(name): tuple(told[name].models) for name in told}
    models, free, unpriced = [], request.free, request.unpriced and not request.free
    for at, (name, _, (provider, *_)) in enumerate(served):
        is_elsewhere = at > 0 and not others[at - 1].provider and "/" in "".join(stands_for.get(name, ()))
        host = "" if is_elsewhere else provider
        also = catalog.requested(name, stands_for.get(name, ()), "model", host).also
        fallback = at > 0 and others[at - 1].fallback
        models.append(Model(name, None, free, unpriced, fallback, provider, also, name in stands_for))
    return Outline(kind, tuple(models), tuple(served))


def _lapse_after(duration: Duration) -> float:
    seconds = duration.seconds + duration.nanos / 1e9
    if not LEAST_OPEN_SECONDS <= seconds <= OPEN_SECONDS:
        raise Invalid(f"lapse_after must be from {LEAST_OPEN_SECONDS} to {OPEN_SECONDS} seconds, not {seconds:g}")
    return seconds


def _sized(
    asked: Request, usages: Sequence[Usage], request: pb.AdmitRequest | pb.ExtendRequest, count_cache_reads: bool
) -> Request:
    least = request.least_output_tokens if request.HasField("least_output_tokens") else None
    if least is None and not (request.context_tokens or request.context_unknown):
        return asked
    return sized(asked, usages, count_cache_reads, request.context_tokens, request.context_unknown, least)


def _others(snapshot: Snapshot, others: Sequence[pb.ModelUsage], first: Terms) -> list[Usage]:
    pairs = zip(others, _others_served(snapshot, others, first), strict=True)
    return [usage_of(_amounts(other.usage), "other_models.usage", *served) for other, served in pairs]


def _others_served(
    snapshot: Snapshot, others: Sequence[pb.ModelUsage], first: Terms
) -> list[tuple[str, str, Terms]]:
    if len(others) >= MAX_MODELS_A_CALL:
        raise Invalid(
            f"other_models has {len(others):,} entries; the limit is {MAX_MODELS_A_CALL} models in a call"
        )
    return [
        (
            _resolved(snapshot, each.model, "other_models.model"),
            _tier(each.service_tier),
            terms_of(each, each.answered_model).beside(first),
        )
        for each in others
    ]


def _resolved(snapshot: Snapshot, model: str, field: str) -> str:
    model = check_name(model, field)
    return snapshot.aliases.get(model, model)


def _tier(name: str) -> str:
    return name and check_name(name, "service_tier")


def _usage(message: pb.Usage, field: str, tier: str = "", terms: Terms = NO_TERMS) -> Usage:
    return usage_of(_amounts(message), field, "", tier and _tier(tier), terms)


def _amounts(message: pb.Usage) -> dict[str, Any]:
    amounts = {}
    for field, value in message.ListFields():
        amounts[_AMOUNT_NAMES[field]] = value
    return amounts
