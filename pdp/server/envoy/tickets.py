"""The metering of calls that pass through the processor: estimates, usage caps, and settling once."""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any

from google.protobuf.duration_pb2 import Duration

from pdp.core import caps
from pdp.core.errors import PdpError
from pdp.engine.engine import Engine
from pdp.formats.agents import agent_of, stream_ending
from pdp.formats.answers import MOST_IN_A_NAME, Answer, name_in
from pdp.formats.charges import UNREAD_USAGE, ModelShare, Settlement, reported_shares
from pdp.formats.following import LAPSE_AFTER_SECONDS, Follower
from pdp.formats.headers import HeaderReading
from pdp.formats.life import NOTICE_SECONDS, ModelCall, Reservation, Stop
from pdp.formats.prompts import Prompt
from pdp.server.envoy.refusals import reason_of
from pdp.server.envoy.relays import UsageRelay
from pdp.server.envoy.request import Head
from pdp.units import Units
from pdp.v1 import meter_pb2 as pb
from pdp.v1.decision_pb2 import UsageCapRequest

log = logging.getLogger(__name__)

_CAP_CHECK_SECONDS = 0.5
# For Envoy to pass an error event on, before it is told to drop the connections.
_FLUSH_SECONDS = 0.25
_TIMED_OUT = (408, 504)
_BROKEN = (502, 503)
# How Envoy's own answer names a connection that broke after it was made, and so after the request was sent.
_RESET_AFTER_SENDING = re.compile(rb"reset reason: (connection termination|remote reset|protocol error)")


def as_fields(shares: Sequence[ModelShare], own: str) -> dict[str, Any]:
    """For a request to the meter, whose field for the first model's usage is called `own`."""
    first, *others = shares
    further = [
        {"model": each.model, "usage": each.usage(), "fallback": each.fallback, **each.terms()} for each in others
    ]
    return {own: first.usage(), **first.terms(), "other_models": further}


def reserving(reservation: Reservation, credential: str) -> pb.AdmitRequest:
    """The part of an Admit that is about money and tokens."""
    fields = as_fields(reservation.shares, "estimate") | reservation.fields()
    return pb.AdmitRequest(
        **fields,
        credential=credential,
        want_limits=True,
        lapse_after=Duration(seconds=LAPSE_AFTER_SECONDS),
    )


def record_readings(engine: Engine, credential: str, readings: list[HeaderReading]) -> None:
    request = UsageCapRequest(credential=credential)
    for window, utilization, rejected, resets_at in readings:
        reading = request.readings.add(window=window, rejected=rejected)
        if utilization is not None:
            reading.utilization = utilization
        if resets_at is not None:
            reading.resets_at.seconds = int(resets_at)
    try:
        engine.decisions.UsageCap(request)
    except PdpError as error:
        log.warning("a provider's usage-cap readings were not kept: %s", error)


def correct(engine: Engine, answer: Answer) -> None:
    """From a fetch of a background response that has finished. It waits for the database."""
    used = as_fields(reported_shares("", Prompt(), answer), "used")
    try:
        engine.metering.Correct(pb.CorrectRequest(reference=_reference(answer.background_id), **used))
    except PdpError as error:
        log.warning("a background response keeps its estimated charge until it is fetched again: %s", error)


class OpenCall(UsageRelay):
    """An admitted call, from its ticket to its Settle."""

    def __init__(
        self,
        engine: Engine,
        call: ModelCall,
        admission: pb.AdmitResponse,
        head: Head,
        credential: str,
        hides_usage: bool,
        interrupt: Callable[[], None],
    ) -> None:
        """`interrupt` has the processor end the call without waiting for Envoy's next step."""
        super().__init__(head.route.reader, call.answer, hides_usage)
        # Why a budget, a quota or a hard usage cap has ended the call.
        self.stopped: Stop | None = None
        self._engine, self._call, self._ticket = engine, call, admission.ticket
        self._head, self._credential, self._now = head, credential, engine.state.clock.monotonic
        self._next_cap_check = 0.0
        # When the call was sent, while only the body of Envoy's error can tell whether it reached the provider.
        self._sent_if_reset: float | None = None
        self._let_through = False
        self._error_status = ""
        self._interrupt, self._notice = interrupt, False
        call.admitted(admission.output_tokens)
        self._follower = Follower(call, self._extend, self._stop_soon, self._now)

    def sent(self) -> None:
        """Envoy has been told to let the call through. Until then, it cannot have reached the provider."""
        if not self._let_through:
            self._let_through = True
            self._call.sent(self._now())
            with suppress(PdpError):
                self._send(pb.ExtendRequest(ticket=self._ticket))
            self._follower.look()

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        if 200 <= status < 300:
            return super().begin(status, headers)
        self._error_status = str(status)
        # A provider's own error is not billed. If Envoy gave up waiting, the work may have been done.
        is_envoys = "json" not in headers.get("content-type", "") and "x-envoy-upstream-service-time" not in headers
        if is_envoys and status in _BROKEN:
            self._sent_if_reset = self._call.sent_at
        if not (is_envoys and status in _TIMED_OUT):
            self._call.sent_at = None
        if self._sent_if_reset is None:
            self.settle()

    def forward(self, chunk: bytes, last: bool) -> bytes:
        if self._sent_if_reset is not None and _RESET_AFTER_SENDING.search(chunk):
            self._call.sent_at = self._sent_if_reset
        passed = super().forward(chunk, last)
        if last or not self._ticket:
            return passed
        stop = self._follower.heard() or (self._hard_cap() if self._credential else None)
        if stop and self._takes_an_event:
            self._end(stop, _FLUSH_SECONDS)
            return passed + stream_ending(self._head.route.api, agent_of(self._head.headers), *stop)
        return passed

    def settle(self) -> Settlement | None:
        """Only the first counts."""
        ticket, self._ticket = self._ticket, ""
        if not ticket:
            return None
        self._follower.close()
        # An answer may be whole without a last chunk, as when it ends with trailers.
        super().forward(b"", last=True)
        settlement = self._call.settlement(self._now())
        if settlement.fault:
            log.warning(UNREAD_USAGE, self._call.model, settlement.fault)
        request = _settle_request(settlement, ticket)
        request.error_type = self._error_status or self.answer.error_type
        self._engine.metering.Settle(request)
        return settlement

    @property
    def _takes_an_event(self) -> bool:
        return self.splitter.streams and self.between_events

    async def _extend(self, wanted: Reservation | None) -> int | Stop:
        request = pb.ExtendRequest(ticket=self._ticket)
        if wanted:
            shares = as_fields(wanted.shares, "estimate")
            request = pb.ExtendRequest(
                ticket=self._ticket,
                estimate=shares["estimate"],
                other_models=shares["other_models"],
                reported=_usage(wanted.reported),
                **wanted.fields(),
            )
        try:
            outcome = self._send(request)
            admission = (await asyncio.wrap_future(outcome) if isinstance(outcome, Future) else outcome).admission
        except PdpError as error:
            if self._ticket:
                log.warning("a call's ticket was not extended: %s", error)
            return Stop(503, "overloaded", f"The call cannot go on: {error}.")
        if admission.allowed:
            return admission.output_tokens
        return Stop(admission.http_status, reason_of(admission), admission.message)

    def _send(self, request: pb.ExtendRequest) -> pb.ExtendResponse | Future[pb.ExtendResponse]:
        """It also journals what to charge if this process is killed."""
        return self._engine.metering.Extend(request, if_lost=_settle_request(self._call.settlement(self._now())))

    def _stop_soon(self, stop: Stop) -> None:
        """Envoy lets an event into a stream only in place of a chunk, so one is waited for, though not for long."""
        if not self.splitter.streams:
            self._end(stop, 0)
        elif not self._notice:
            self._notice = True
            asyncio.get_running_loop().call_later(NOTICE_SECONDS, self._stop_unannounced)

    def _stop_unannounced(self) -> None:
        self._notice = False
        if self._ticket and (stop := self._call.stop(self._now())):
            self._end(stop, 0)

    def _end(self, stop: Stop, seconds: float) -> None:
        self.stopped = stop
        self.settle()
        asyncio.get_running_loop().call_later(seconds, self._interrupt)

    def _hard_cap(self) -> Stop | None:
        if monotonic() < self._next_cap_check or not self._takes_an_event or self.answer.final:
            return None
        self._next_cap_check = monotonic() + _CAP_CHECK_SECONDS
        state = self._engine.state
        snapshot = state.holder.snapshot
        readings = state.readings.of(self._credential)
        if not caps.decide(snapshot.caps, snapshot.serving, readings, state.clock.time()).stop:
            return None
        # Asked again, so that only the decision to stop is counted and logged, and not one for each chunk.
        decision = self._engine.decisions.UsageCap(UsageCapRequest(credential=self._credential))
        return Stop(429, "usage_cap", decision.message)


def _usage(units: Units | None) -> pb.Usage | None:
    return pb.Usage(**units.as_fields()) if units else None


def _settle_request(settlement: Settlement, ticket: str = "") -> pb.SettleRequest:
    shares, estimated, reported, reference, _ = settlement
    return pb.SettleRequest(
        ticket=ticket,
        estimated=estimated,
        reported=_usage(reported),
        reference=_reference(reference),
        **as_fields(shares, "used"),
    )


def _reference(name: str) -> str:
    return name_in(name[-MOST_IN_A_NAME:])
