"""Between MeterService's messages and the meter's values."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import lru_cache
from math import ceil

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
    Request,
    Usage,
    estimate_of,
    usage_of,
)
from pdp.core.metering.charges import Pricing
from pdp.core.metering.claims import UNMETERED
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
_NO_NAMES: dict[str, tuple[str, ...]] = {}
_LOOKUP = pb.CALL_KIND_LOOKUP
_KINDS = {number: MeteredAs(number) for number in pb.CallKind.values()}


def estimates_of(snapshot: Snapshot, request: pb.AdmitRequest) -> list[Usage]:
    """For each model that the request names, with aliases resolved."""
    if request.kind == _LOOKUP:
        return []
    model, terms = _resolved(snapshot, request.model, "model"), terms_of(request)
    first = _usage(request.estimate, "estimate", model, request.service_tier, terms)
    return [first, *_others(snapshot, request.other_models, terms)] if request.other_models else [first]


def used_of(snapshot: Snapshot, request: pb.SettleRequest | pb.CorrectRequest) -> list[Usage]:
    terms = terms_of(request, request.answered_model)
    first = _usage(request.used, "used", "", request.service_tier, terms)
    if isinstance(request, pb.SettleRequest) and request.estimated and request.HasField("reported"):
        first = first._replace(reported=_usage(request.reported, "reported", "", "", terms).units)
    return [first, *_others(snapshot, request.other_models, terms)] if request.other_models else [first]


def request_of(
    snapshot: Snapshot,
    request: pb.AdmitRequest,
    estimates: Sequence[Usage],
    price_of: Callable[[Usage], Price | None],
    wants_ticket: bool,
) -> Request:
    if (kind := _KINDS.get(request.kind)) is None:
        raise Invalid(f"kind must be one of {', '.join(pb.CallKind.keys())}")
    if request.trace_id:
        check_name(request.trace_id, "trace_id")
    models, amounts, count_cache_reads = [], [], snapshot.deployment.count_cache_reads
    catalog, told = snapshot.catalog, request.stands_for
    stands_for = {catalog.unaliased(name): tuple(told[name].models) for name in told} if told else _NO_NAMES
    for index, usage in enumerate(estimates):
        price, free, unpriced = None, request.free, request.unpriced
        if free:
            usage, unpriced = usage._replace(micro_usd=0), False
        elif usage.units is not None and usage.micro_usd is None:
            price = price_of(usage)
            free, unpriced = price is not None and price.is_free, unpriced or price is None
        fallback = index > 0 and request.other_models[index - 1].fallback
        provider = usage.terms.provider
        also = catalog.requested(usage.model, stands_for.get(usage.model, ()), "model", provider).also
        models.append(Model(usage.model, price, free, unpriced, fallback, provider, also))
        amounts.append(estimate_of(usage, price, count_cache_reads))
    caller = wire.caller_of(snapshot, request.caller)
    request_id = request.request_id and check_name(request.request_id, "request_id")
    kind = kind if wants_ticket or kind in UNMETERED else MeteredAs.RATES_ONLY
    lapse_after = _lapse_after(request) if request.HasField("lapse_after") else 0
    asked = Request(caller, tuple(models), tuple(amounts), request_id, kind, request.want_limits, lapse_after)
    return _sized(asked, estimates, request, count_cache_reads) if estimates else asked


def change_of(
    snapshot: Snapshot, request: pb.ExtendRequest, ticket: Ticket, pricing: Pricing
) -> tuple[Request, Estimate | None]:
    """The open call with its new estimates, and what its provider has reported."""
    first = _usage(request.estimate, "estimate", "", "", NO_TERMS)
    first = first._replace(reported=_usage(request.reported, "reported", "", "", NO_TERMS).units)
    begun = Request(ticket.tab.caller, ticket.tab.models, ticket.estimates, kind=ticket.tab.kind)
    asked, usages, known = changed(begun, [first, *_others(snapshot, request.other_models, NO_TERMS)], pricing)
    return _sized(asked, usages, request, pricing.count_cache_reads), known


def admit_response(admission: Admission, snapshot: Snapshot) -> pb.AdmitResponse:
    response = pb.AdmitResponse(
        allowed=admission.allowed,
        reason=admission.reason,  # type: ignore[arg-type]
        ticket=admission.ticket,
        snapshot=snapshot.id,
    )
    if admission.warnings:
        response.warnings.extend(map(wording.warning, admission.warnings))
    if admission.limits or not admission.allowed:
        response.limits.extend(map(standing_message, admission.listed_limits))
    if not admission.allowed:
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
    counter, limit, figures, resets_at = state
    message = pb.LimitStanding(
        used=min(INT64_MAX, figures.used),
        remaining=min(INT64_MAX, state.left),
        held=min(INT64_MAX, figures.held),
        forfeited=min(INT64_MAX, figures.forfeited),
        estimated=min(INT64_MAX, figures.estimated),
    )
    message.MergeFromString(_described(counter, limit, resets_at))
    return message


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


def _lapse_after(request: pb.AdmitRequest) -> float:
    seconds = request.lapse_after.seconds + request.lapse_after.nanos / 1e9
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
    if len(others) >= MAX_MODELS_A_CALL:
        raise Invalid(
            f"other_models has {len(others):,} entries; the limit is {MAX_MODELS_A_CALL} models in a call"
        )
    return [
        _usage(
            each.usage,
            "other_models.usage",
            _resolved(snapshot, each.model, "other_models.model"),
            each.service_tier,
            terms_of(each, each.answered_model).beside(first),
        )
        for each in others
    ]


def _resolved(snapshot: Snapshot, model: str, field: str) -> str:
    model = check_name(model, field)
    return snapshot.aliases.get(model, model)


def _usage(message: pb.Usage, field: str, model: str, tier: str, terms: Terms) -> Usage:
    given = {described.name: value for described, value in message.ListFields()}
    return usage_of(given, field, model, tier and check_name(tier, "service_tier"), terms)
