"""MeterService."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from time import time_ns
from typing import TYPE_CHECKING

from pdp.core.access import Reason
from pdp.core.errors import Invalid
from pdp.core.metering.admission import Admission
from pdp.core.metering.calls import ANY_MONEY, Estimate, Model, Request, reservation
from pdp.core.metering.tickets import Ticket
from pdp.core.names import MAX_NAME, check_name
from pdp.core.rules import Dimension
from pdp.core.snapshot import Snapshot
from pdp.engine import meter_wire, records, wire
from pdp.engine.methods import blocks, may_wait, then
from pdp.engine.recorder import Recorder
from pdp.live.pricing import LivePrices
from pdp.live.standing import standing
from pdp.live.state import State
from pdp.store import usage
from pdp.v1 import meter_pb2 as pb
from pdp.v1.decision_pb2 import Caller

if TYPE_CHECKING:
    from pdp.engine.tracing import CallTracer

_ONLY_ADMIT = {Dimension.SCOPED_LIMITS, Dimension.CONCURRENCY}


class Metering:
    def __init__(self, state: State, recorder: Recorder) -> None:
        self.tracer: CallTracer | None = None
        self._state = state
        self._meter = state.meter
        self._count = recorder.count
        self._log = recorder.log
        self._prices = LivePrices(state.holder, state.meter.now)
        self._pricing = self._prices.pricing
        self._decisions = recorder.decisions
        state.warners.extend((self._unenforced, self._prices.warnings))

    def release(self, request: pb.AdmitRequest, response: pb.AdmitResponse) -> None:
        """Give back an admission that its caller never received. With a request id, a retry may be using it."""
        if response.ticket and not request.request_id:
            self.Settle(pb.SettleRequest(ticket=response.ticket, used=pb.Usage(tokens=0, micro_usd=0)))

    @may_wait(undo=release)
    def Admit(
        self, request: pb.AdmitRequest, *, method: str = "Admit", wants_ticket: bool = True
    ) -> pb.AdmitResponse | Future[pb.AdmitResponse]:
        """A gateway adapter gives its own `method`, for metrics and the log."""
        snapshot = self._state.holder.snapshot
        outline = meter_wire.outline_of(snapshot, request)
        estimates = meter_wire.estimates_of(outline, request)
        with_kinds = False
        for each in estimates:
            if each.units is not None:
                with_kinds = True
                if each.micro_usd is None and (loading := self._prices.book.awaited(each.model, each.terms)):
                    return then(loading, lambda _: self.Admit(request, method=method, wants_ticket=wants_ticket))
        if snapshot.tags.from_client:
            self._bound_client_tags(snapshot, request.caller, remember=True)
        asked = meter_wire.request_of(snapshot, request, outline, estimates, self._prices.reserving, wants_ticket)
        if groups := asked.caller.groups:
            self._state.asserted_groups.update(snapshot.groups.declared.keys() & groups)
        credential = request.credential
        started = time_ns() if self.tracer else 0
        outcome = self._meter.admit(snapshot, asked, credential and check_name(credential, "credential"))
        if isinstance(outcome, Admission):
            return self._answer(snapshot, method, request, asked if with_kinds else None, started, outcome)
        return then(
            outcome, partial(self._answer, snapshot, method, request, asked if with_kinds else None, started)
        )

    def Settle(self, request: pb.SettleRequest) -> pb.SettleResponse:
        snapshot = self._state.holder.snapshot
        reference = request.reference and check_name(request.reference, "reference")
        if reference and not request.estimated:
            raise Invalid("reference needs estimated: only an estimate can be corrected")
        used = meter_wire.used_of(snapshot, request)
        settled = self._meter.settle(_ticket(request.ticket), used, request.estimated, reference, self._pricing)
        if settled is None:
            return pb.SettleResponse()
        tab, charges = settled
        micro_usd = 0
        for _, spend, _ in charges:
            micro_usd += spend.micro_usd
        if self.tracer:
            self.tracer.settled(request, [spend for _, spend, _ in charges])
        self._count("Settle", True, "settled")
        if self._log:
            self._log.write(snapshot, records.of_settle(request, tab.team, tab.user, tab.models[0].name, micro_usd))
        return pb.SettleResponse(micro_usd=micro_usd)

    @may_wait()
    def Extend(
        self, request: pb.ExtendRequest, *, if_lost: pb.SettleRequest | None = None
    ) -> pb.ExtendResponse | Future[pb.ExtendResponse]:
        """An adapter inside this process says, in `if_lost`, what to charge should the process end first."""
        snapshot = self._state.holder.snapshot
        so_far = () if if_lost is None else meter_wire.used_of(snapshot, if_lost)
        ticket = self._meter.extend(_ticket(request.ticket), so_far, self._pricing)
        answer = partial(self._extended, snapshot, request, ticket)
        if len(request.ListFields()) == 1:
            return answer(Admission(True, Reason.POLICY_ALLOWS, request.ticket, ticket.estimates))
        outcome = self._meter.change(
            request.ticket, *meter_wire.change_of(snapshot, request, ticket, self._pricing)
        )
        return answer(outcome) if isinstance(outcome, Admission) else then(outcome, answer)

    @blocks
    def Correct(self, request: pb.CorrectRequest) -> pb.CorrectResponse:
        snapshot, reference = self._state.holder.snapshot, check_name(request.reference, "reference")
        corrected = self._meter.correct(reference, meter_wire.used_of(snapshot, request), self._pricing)
        if corrected and self._log:
            self._log.write(snapshot, records.of_correct(request))
        return pb.CorrectResponse(corrected=corrected)

    @blocks
    def Standing(self, request: pb.StandingRequest) -> pb.StandingResponse:
        snapshot = self._state.holder.snapshot
        asked, credential = self.question(snapshot, request), request.credential
        admission, _, outage = standing(self._meter, self._state.database, snapshot, asked, credential)
        # As from Admit, the answer has only the limit that refused.
        answer = meter_wire.admit_response(admission._replace(limits=()), snapshot)
        answer.warnings.extend(filter(None, [outage]))
        limits = map(meter_wire.standing_message, admission.listed_limits)
        return pb.StandingResponse(limits=limits, admission=answer, snapshot=snapshot.id)

    @blocks
    def TeamUsage(self, request: pb.TeamUsageRequest) -> pb.TeamUsageResponse:
        team, today = check_name(request.team, "team"), self._meter.today()
        [found] = self._state.database.read(lambda connection: usage.of_teams(connection, [team], today))
        return pb.TeamUsageResponse(usage=wire.usage_message(found))

    def question(self, snapshot: Snapshot, request: pb.StandingRequest) -> Request:
        """The call that Standing is asked about. With no model, it stands for a call on any."""
        admit = pb.AdmitRequest(**{field.name: value for field, value in request.ListFields()})
        admit.model = request.model or "any"
        self._bound_client_tags(snapshot, admit.caller, remember=False)
        asked = meter_wire.whole_request_of(snapshot, admit, self._prices.reserving)
        if request.credential:
            check_name(request.credential, "credential")
        return asked if request.model else asked._replace(models=(), sizing=None)

    def _bound_client_tags(self, snapshot: Snapshot, caller: Caller, remember: bool) -> None:
        """Replace each value that is one too many, so that the log too has what the call was counted as."""
        given, sent, sightings = caller.tags, caller.client_tags, self._state.sightings
        for name in snapshot.tags.from_client:
            if name in given and (value := given[name]):
                if remember:
                    sightings.note_given(name, check_name(value, f"the value of tag {name}"))
            elif name in sent and (value := sent[name]):
                team = snapshot.team_names.spelling(caller.team)
                if name not in snapshot.tags.of_teams.get(team, ()):
                    value = check_name(value, f"the value of tag {name}")
                    sent[name] = sightings.tag_value(snapshot, name, value, remember)

    def _unenforced(self) -> Iterator[str]:
        snapshot = self._state.holder.snapshot
        asked = any(method in ("Allows", "TeamLimits") for method, _, _ in list(self._decisions))
        if asked and not self._meter.admits and snapshot.admit_teams and _ONLY_ADMIT & snapshot.deployment.enforces:
            yield "limits are held that only Admit enforces, and decisions have been asked for, but no Admit"

    def _answer(
        self,
        snapshot: Snapshot,
        method: str,
        request: pb.AdmitRequest,
        priced: Request | None,
        started_ns: int,
        admission: Admission,
    ) -> pb.AdmitResponse:
        response = meter_wire.admit_response(admission, snapshot)
        if priced:
            _add_reservation(response, priced.models, admission.estimates or priced.estimates)
        if self.tracer:
            self.tracer.admitted(request, admission, started_ns)
        self._count(method, admission.allowed, wire.REASON_LABELS[admission.reason], len(admission.warnings))
        if self._log:
            self._log.write(snapshot, records.of_admit(snapshot, method, request, response, admission.denied_by))
        return response

    def _extended(
        self, snapshot: Snapshot, request: pb.ExtendRequest, ticket: Ticket, admission: Admission
    ) -> pb.ExtendResponse:
        response, tab = meter_wire.admit_response(admission, snapshot), ticket.tab
        _add_reservation(response, tab.models, admission.estimates)
        if self.tracer:
            self.tracer.extended(request.ticket, admission)
        if not admission.allowed:
            self._count("Extend", False, wire.REASON_LABELS[admission.reason])
        if self._log:
            self._log.write(snapshot, records.of_extend(request, response, tab, admission.denied_by))
        return pb.ExtendResponse(admission=response)


def _add_reservation(response: pb.AdmitResponse, models: Sequence[Model], estimates: Sequence[Estimate]) -> None:
    response.priced, response.output_tokens = True, estimates[0].output
    is_alone = len(estimates) == 1
    response.reserved_micro_usd = estimates[0].micro_usd if is_alone else reservation(ANY_MONEY, models, estimates)


def _ticket(text: str) -> str:
    if not 0 < len(text) <= MAX_NAME:
        raise Invalid("ticket must be one that Admit gave")
    return text
