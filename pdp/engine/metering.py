"""MeterService."""

from concurrent.futures import Future
from datetime import timedelta
from math import ceil

from pdp.core.errors import Invalid
from pdp.core.metering.admission import Admission, Request, check_amount
from pdp.core.names import MAX_NAME, check_name
from pdp.core.snapshot import Snapshot
from pdp.engine import records, wire
from pdp.engine.methods import blocks, may_wait, then
from pdp.engine.recorder import Recorder
from pdp.live.state import State
from pdp.store import usage
from pdp.v1 import meter_pb2 as pb
from pdp.v1.decision_pb2 import Reason


class Metering:
    def __init__(self, state: State, recorder: Recorder) -> None:
        self._state = state
        self._count = recorder.count
        self._log = recorder.log

    def release(self, request: pb.AdmitRequest, response: pb.AdmitResponse) -> None:
        """Give back an admission that its caller never received. With a request id, a retry may be using it."""
        if response.ticket and not request.request_id:
            self.Settle(pb.SettleRequest(ticket=response.ticket, used=pb.Usage(tokens=0, micro_usd=0)))

    @may_wait(undo=release)
    def Admit(
        self, request: pb.AdmitRequest, *, method: str = "Admit", wants_ticket: bool = True
    ) -> pb.AdmitResponse | Future[pb.AdmitResponse]:
        """A gateway adapter gives its own `method`, for metrics and the log."""
        snapshot, estimate = self._state.holder.snapshot, request.estimate
        asked = Request(
            wire.caller_of(snapshot, request.caller),
            request.model,
            check_amount(estimate.tokens, "estimate.tokens"),
            check_amount(estimate.micro_usd, "estimate.micro_usd"),
            request.request_id and check_name(request.request_id, "request_id"),
            wants_ticket,
        )
        credential = request.credential and check_name(request.credential, "credential")
        outcome = self._state.meter.admit(snapshot, asked, credential)
        if isinstance(outcome, Future):
            return then(outcome, lambda admission: self._answer(snapshot, method, request, admission))
        return self._answer(snapshot, method, request, outcome)

    def Settle(self, request: pb.SettleRequest) -> pb.SettleResponse:
        if not 0 < len(request.ticket) <= MAX_NAME:
            raise Invalid("ticket must be one that Admit gave")
        used = request.used
        self._state.meter.settle(
            request.ticket,
            check_amount(used.tokens, "used.tokens") if used.HasField("tokens") else None,
            check_amount(used.micro_usd, "used.micro_usd") if used.HasField("micro_usd") else None,
        )
        return pb.SettleResponse()

    @blocks
    def TeamUsage(self, request: pb.TeamUsageRequest) -> pb.TeamUsageResponse:
        team, now = check_name(request.team, "team"), self._state.clock.time()
        [found] = self._state.database.read(lambda connection: usage.of_teams(connection, [team], now))
        return pb.TeamUsageResponse(usage=wire.usage_message(found))

    def _answer(
        self, snapshot: Snapshot, method: str, request: pb.AdmitRequest, admission: Admission
    ) -> pb.AdmitResponse:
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
        self._count(method, admission.allowed, wire.REASON_LABELS[admission.reason], len(admission.warnings))
        if self._log:
            self._log.write(snapshot, records.of_admit(snapshot, method, request, response, admission.denied_by))
        return response
