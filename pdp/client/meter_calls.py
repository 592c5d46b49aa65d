"""MeterService's calls, described once for the sync and the async client."""

from collections.abc import Mapping, Sequence
from typing import Literal, Unpack, cast

from pdp.client.answers import Admission, Standing
from pdp.client.calls import DATABASE_TIMEOUT, Call, caller, label, model_lists
from pdp.client.usage import Amounts, ModelUsage
from pdp.units import Units
from pdp.v1 import decision_pb2, meter_pb2

Kind = Literal["", "media", "token_count", "lookup"]

_KINDS = {
    "": meter_pb2.CALL_KIND_UNSPECIFIED,
    "media": meter_pb2.CALL_KIND_MEDIA,
    "token_count": meter_pb2.CALL_KIND_TOKEN_COUNT,
    "lookup": meter_pb2.CALL_KIND_LOOKUP,
}


def _usage(amounts: Amounts) -> meter_pb2.Usage:
    if unknown := amounts.keys() - Amounts.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return meter_pb2.Usage(**amounts)


def _other_models(models: Sequence[ModelUsage]) -> list[meter_pb2.ModelUsage]:
    return [
        meter_pb2.ModelUsage(model=each.model, usage=_usage(each.amounts()), fallback=each.fallback, **each.terms())
        for each in models
    ]


def _admission(answer: meter_pb2.AdmitResponse) -> Admission:
    return Admission(
        allowed=answer.allowed,
        reason=label(decision_pb2.Reason, answer.reason),
        http_status=answer.http_status,
        message=answer.message,
        retry_after=answer.retry_after.ToTimedelta().total_seconds() if answer.HasField("retry_after") else None,
        warnings=tuple(answer.warnings),
        ticket=answer.ticket,
        snapshot=answer.snapshot,
        limits=tuple(answer.limits),
        priced=answer.priced,
        reserved_micro_usd=answer.reserved_micro_usd,
        output_tokens=answer.output_tokens,
    )


def admit(
    *,
    model: str = "",
    team: str = "",
    user: str = "",
    key: str = "",
    key_allow: Sequence[str] | None = None,
    groups: Sequence[str] = (),
    key_id: str = "",
    team_id: str = "",
    session: str = "",
    tags: Mapping[str, str] | None = None,
    client_tags: Mapping[str, str] | None = None,
    credential: str = "",
    request_id: str = "",
    other_models: Sequence[ModelUsage] = (),
    stands_for: Mapping[str, Sequence[str]] | None = None,
    service_tier: str = "",
    kind: Kind = "",
    want_limits: bool = False,
    free: bool = False,
    unpriced: bool = False,
    trace_id: str = "",
    traceparent: str = "",
    tracestate: str = "",
    operation: str = "",
    provider: str = "",
    region: str = "",
    price: meter_pb2.Price | None = None,
    lapse_after: float | None = None,
    least_output_tokens: int | None = None,
    context_tokens: int = 0,
    context_unknown: bool = False,
    **estimate: Unpack[Amounts],
) -> Call[Admission]:
    """Check every limit, and reserve the estimate."""
    if kind not in _KINDS:
        raise ValueError(f"kind must be media, token_count, lookup or empty, not {kind!r}")
    request = meter_pb2.AdmitRequest(
        caller=caller(
            team,
            user,
            key_allow,
            groups,
            key=key,
            key_id=key_id,
            team_id=team_id,
            session=session,
            tags=tags,
            client_tags=client_tags,
        ),
        model=model,
        estimate=_usage(estimate),
        credential=credential,
        request_id=request_id,
        stands_for=model_lists(stands_for),
        other_models=_other_models(other_models),
        service_tier=service_tier,
        kind=_KINDS[kind],
        want_limits=want_limits,
        free=free,
        unpriced=unpriced,
        trace_id=trace_id,
        trace=meter_pb2.Trace(parent=traceparent, state=tracestate, operation=operation)
        if traceparent or operation
        else None,
        provider=provider,
        region=region,
        price=price,
        least_output_tokens=least_output_tokens,
        context_tokens=context_tokens,
        context_unknown=context_unknown,
    )
    if lapse_after is not None:
        request.lapse_after.FromMilliseconds(round(lapse_after * 1000))
    return Call("MeterService/Admit", request, meter_pb2.AdmitResponse, _admission, DATABASE_TIMEOUT)


def settle(
    *,
    ticket: str,
    other_models: Sequence[ModelUsage] = (),
    service_tier: str = "",
    estimated: bool = False,
    reference: str = "",
    reported: Units | None = None,
    provider: str = "",
    region: str = "",
    price: meter_pb2.Price | None = None,
    answered_model: str = "",
    error_type: str = "",
    **used: Unpack[Amounts],
) -> Call[int | None]:
    """Replace the reservation with real usage. Returns the micro-USD charged, or None for a repeat."""

    def convert(answer: meter_pb2.SettleResponse) -> int | None:
        return answer.micro_usd if answer.HasField("micro_usd") else None

    request = meter_pb2.SettleRequest(
        ticket=ticket,
        used=_usage(used),
        other_models=_other_models(other_models),
        service_tier=service_tier,
        estimated=estimated,
        reference=reference,
        reported=None if reported is None else _usage(cast(Amounts, reported.as_fields())),
        provider=provider,
        region=region,
        price=price,
        answered_model=answered_model,
        error_type=error_type,
    )
    return Call("MeterService/Settle", request, meter_pb2.SettleResponse, convert, retried=True)


def extend(
    *,
    ticket: str,
    other_models: Sequence[ModelUsage] = (),
    least_output_tokens: int | None = None,
    context_tokens: int = 0,
    context_unknown: bool = False,
    reported: Units | None = None,
    **estimate: Unpack[Amounts],
) -> Call[Admission]:
    """Keep a ticket from lapsing. With amounts, also make them the call's whole reservation, if they fit."""
    request = meter_pb2.ExtendRequest(
        ticket=ticket,
        estimate=_usage(estimate) if estimate else None,
        other_models=_other_models(other_models),
        least_output_tokens=least_output_tokens,
        context_tokens=context_tokens,
        context_unknown=context_unknown,
        reported=None if reported is None else _usage(cast(Amounts, reported.as_fields())),
    )
    response = meter_pb2.ExtendResponse
    return Call("MeterService/Extend", request, response, lambda a: _admission(a.admission), DATABASE_TIMEOUT)


def correct(
    *,
    reference: str,
    other_models: Sequence[ModelUsage] = (),
    service_tier: str = "",
    provider: str = "",
    region: str = "",
    price: meter_pb2.Price | None = None,
    answered_model: str = "",
    **used: Unpack[Amounts],
) -> Call[bool]:
    """Replace the estimated charge that was settled under `reference`. False if none waits, as on a repeat."""
    request = meter_pb2.CorrectRequest(
        reference=reference,
        used=_usage(used),
        other_models=_other_models(other_models),
        service_tier=service_tier,
        provider=provider,
        region=region,
        price=price,
        answered_model=answered_model,
    )
    return Call(
        "MeterService/Correct",
        request,
        meter_pb2.CorrectResponse,
        lambda a: a.corrected,
        DATABASE_TIMEOUT,
        retried=True,
    )


def standing(
    *,
    team: str = "",
    user: str = "",
    key: str = "",
    key_allow: Sequence[str] | None = None,
    groups: Sequence[str] = (),
    key_id: str = "",
    team_id: str = "",
    session: str = "",
    tags: Mapping[str, str] | None = None,
    client_tags: Mapping[str, str] | None = None,
    model: str = "",
    stands_for: Mapping[str, Sequence[str]] | None = None,
    credential: str = "",
    provider: str = "",
    free: bool = False,
    unpriced: bool = False,
    **estimate: Unpack[Amounts],
) -> Call[Standing]:
    """Every limit that applies to the caller, and what `admit` would answer. Takes nothing."""

    def convert(answer: meter_pb2.StandingResponse) -> Standing:
        return Standing(tuple(answer.limits), _admission(answer.admission), answer.snapshot)

    request = meter_pb2.StandingRequest(
        caller=caller(
            team,
            user,
            key_allow,
            groups,
            key=key,
            key_id=key_id,
            team_id=team_id,
            session=session,
            tags=tags,
            client_tags=client_tags,
        ),
        model=model,
        estimate=_usage(estimate),
        stands_for=model_lists(stands_for),
        credential=credential,
        provider=provider,
        free=free,
        unpriced=unpriced,
    )
    return Call("MeterService/Standing", request, meter_pb2.StandingResponse, convert, DATABASE_TIMEOUT)


def team_usage(*, team: str) -> Call[meter_pb2.TeamUsage]:
    """What the whole fleet has reported for the team."""
    request = meter_pb2.TeamUsageRequest(team=team)
    return Call("MeterService/TeamUsage", request, meter_pb2.TeamUsageResponse, lambda a: a.usage, DATABASE_TIMEOUT)
