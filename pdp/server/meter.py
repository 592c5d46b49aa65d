"""MeterService."""

from datetime import timedelta
from math import ceil

from grpc import ServicerContext

from pdp.core.errors import Invalid
from pdp.core.metering.admission import Admission, Request, check_amount
from pdp.core.names import MAX_NAME, check_name
from pdp.core.snapshot import Snapshot
from pdp.live.state import State
from pdp.server import wire
from pdp.server.decision_log import DecisionLog
from pdp.server.metrics import Metrics
from pdp.store import usage
from pdp.v1 import meter_pb2 as pb
from pdp.v1.decision_pb2 import Reason


class Admitter:
    """Admits, counts and logs, for this service and for the gateways that build on it."""

    def __init__(self, method: str, state: State, metrics: Metrics, decision_log: DecisionLog | None) -> None:
        self._method = method
        self._meter = state.meter
        self._counts = metrics.decisions(method)
        self._log = decision_log

    def admit(self, snapshot: Snapshot, request: Request, credential: str = "") -> Admission:
        admission = self._meter.admit(snapshot, request, credential)
        reason = wire.REASON_LABELS[admission.reason]
        self._counts[admission.allowed, reason] += 1
        if self._log:
            self._log.record(
                snapshot,
                self._method,
                admission.allowed,
                reason,
                team=request.caller.team,
                user=request.caller.user,
                model=request.model,
                estimate={"tokens": request.tokens, "micro_usd": request.micro_usd},
                rule=admission.denied_by,
            )
        return admission


class MeterService:
    def __init__(self, state: State, metrics: Metrics, decision_log: DecisionLog | None) -> None:
        self._state = state
        self._admitter = Admitter("Admit", state, metrics, decision_log)

    def Admit(self, request: pb.AdmitRequest, _: ServicerContext) -> pb.AdmitResponse:
        snapshot, estimate = self._state.holder.snapshot, request.estimate
        asked = Request(
            wire.caller_of(snapshot, request.caller),
            request.model,
            check_amount(estimate.tokens, "estimate.tokens"),
            check_amount(estimate.micro_usd, "estimate.micro_usd"),
            request.request_id and check_name(request.request_id, "request_id"),
        )
        admission = self._admitter.admit(
            snapshot, asked, request.credential and check_name(request.credential, "credential")
        )
        response = pb.AdmitResponse(
            allowed=admission.allowed,
            reason=Reason.ValueType(admission.reason),
            ticket=admission.ticket,
            snapshot=snapshot.id,
        )
        if admission.warnings:
            response.warnings.extend(admission.warnings)
        if not admission.allowed:
            response.http_status, response.message = admission.http_status, admission.message
            if admission.retry_after is not None:
                response.retry_after.FromTimedelta(timedelta(milliseconds=ceil(admission.retry_after * 1000)))
        return response

    def Settle(self, request: pb.SettleRequest, _: ServicerContext) -> pb.SettleResponse:
        if not 0 < len(request.ticket) <= MAX_NAME:
            raise Invalid("ticket must be one that Admit gave")
        used = request.used
        self._state.meter.settle(
            request.ticket,
            check_amount(used.tokens, "used.tokens") if used.HasField("tokens") else None,
            check_amount(used.micro_usd, "used.micro_usd") if used.HasField("micro_usd") else None,
        )
        return pb.SettleResponse()

    def TeamUsage(self, request: pb.TeamUsageRequest, _: ServicerContext) -> pb.TeamUsageResponse:
        team, now = check_name(request.team, "team"), self._state.clock.time()
        [found] = self._state.database.read(lambda connection: usage.of_teams(connection, [team], now))
        return pb.TeamUsageResponse(usage=wire.usage_message(found))
