"""The metering of calls that pass through the processor: estimates, usage caps, and settling once."""

import asyncio
import logging
from collections.abc import Mapping
from time import monotonic
from typing import Any

from pdp.core import caps
from pdp.core.errors import PdpError
from pdp.core.names import MAX_NAME
from pdp.engine.engine import Engine
from pdp.formats.answers import Answer, Tokens
from pdp.formats.charges import Charge, Charger, reported_charge
from pdp.formats.errors import error_event
from pdp.formats.headers import Reading
from pdp.formats.prompts import Prompt
from pdp.formats.routes import Api
from pdp.server.envoy.relays import UsageRelay
from pdp.v1 import meter_pb2 as pb
from pdp.v1.decision_pb2 import UsageCapRequest

log = logging.getLogger(__name__)

# How stale the journalled charge of a running call may be.
EXTEND_SECONDS = 15
# A provider's first report is not journalled at once, which would delay the chunk that carries it.
SOON_SECONDS = 0.1
_CAP_CHECK_SECONDS = 0.5
_TIMED_OUT = (408, 504)


def add_estimates(request: pb.AdmitRequest, prompt: Prompt, default_output: int) -> None:
    request.service_tier = prompt.service_tier
    read = pb.Usage(**prompt.input_amounts(prompt.input_tokens))
    request.estimate.CopyFrom(read)
    request.estimate.output_tokens = prompt.output_tokens(default_output) if default_output else 0
    for entry, other in zip(request.other_models, prompt.other_models, strict=True):
        if other.free:
            entry.usage.tokens = entry.usage.micro_usd = 0
        else:
            entry.usage.CopyFrom(read)
            entry.usage.output_tokens = prompt.output_tokens(default_output, other)
            entry.service_tier = prompt.service_tier if other.fallback else ""


def record_readings(engine: Engine, credential: str, readings: list[Reading]) -> None:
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
    charge = reported_charge("", Prompt(), answer)
    try:
        engine.metering.Correct(pb.CorrectRequest(reference=_reference(answer.background_id), **_usage(charge)))
    except PdpError as error:
        log.warning("a background response keeps its estimated charge until it is fetched again: %s", error)


class OpenCall(UsageRelay):
    """An admitted call, from its ticket to its Settle."""

    def __init__(
        self,
        engine: Engine,
        charger: Charger,
        request: pb.AdmitRequest,
        ticket: str,
        prompt: Prompt,
        api: Api,
        default_output: int,
        hides_usage: bool,
    ) -> None:
        super().__init__(hides_usage)
        # A hard usage cap has ended the stream.
        self.stopped = False
        self._engine, self._charger, self._ticket, self._prompt = engine, charger, ticket, prompt
        self._caller = request.caller.team, request.caller.user
        self._model, self._credential = request.model, request.credential
        self._api, self._default_output = api, default_output
        self._started = engine.state.clock.time()
        self._next_cap_check = 0.0
        self._timer = asyncio.get_running_loop().call_later(EXTEND_SECONDS, self.extend)

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        if 200 <= status < 300:
            super().begin(status, headers)
        else:
            # If Envoy gave up waiting, the work may have been done. A provider's own error, in JSON, is not billed.
            self.settle(reached_provider=status in _TIMED_OUT and "json" not in headers.get("content-type", ""))

    def forward(self, chunk: bytes, last: bool) -> bytes:
        unreported = self.answer.tokens is None
        passed = super().forward(chunk, last)
        if unreported and self.answer.tokens and self._ticket and not self.answer.final:
            self._extend_in(SOON_SECONDS)
        if self._credential and not last and monotonic() >= self._next_cap_check and (message := self._hard_cap()):
            self.stopped = True
            self.settle()
            return passed + error_event(self._api, 429, "usage_cap", message)
        return passed

    def extend(self) -> None:
        """Keep the ticket from lapsing, and journal what to charge if this process is killed."""
        self._extend_in(EXTEND_SECONDS)
        try:
            if_lost = pb.SettleRequest(**_usage(self._charge()))
            self._engine.metering.Extend(pb.ExtendRequest(ticket=self._ticket), if_lost=if_lost)
        except PdpError as error:
            log.warning("a call's ticket was not extended: %s", error)

    def settle(self, *, reached_provider: bool = True) -> Charge | None:
        """Only the first counts."""
        ticket, self._ticket = self._ticket, ""
        if not ticket:
            return None
        self._timer.cancel()
        charge = Charge(Tokens(), {})
        if reached_provider:
            # An answer may be whole without a last chunk, as when it ends with trailers.
            super().forward(b"", last=True)
            charge = self._charge()
        reference = _reference(charge.reference)
        self._engine.metering.Settle(
            pb.SettleRequest(ticket=ticket, estimated=charge.estimated, reference=reference, **_usage(charge))
        )
        return charge

    def _charge(self) -> Charge:
        seconds = max(0, self._engine.state.clock.time() - self._started)
        return self._charger.charge(
            self._caller, self._model, self._prompt, self.answer, seconds, self._default_output
        )

    def _hard_cap(self) -> str:
        if not (self.splitter.streams and self.between_events) or self.answer.final:
            return ""
        self._next_cap_check = monotonic() + _CAP_CHECK_SECONDS
        state = self._engine.state
        snapshot = state.holder.snapshot
        readings = state.readings.of(self._credential)
        if not caps.decide(snapshot.caps, snapshot.serving, readings, state.clock.time()).stop:
            return ""
        # Asked again, so that only the decision to stop is counted and logged, and not one for each chunk.
        return self._engine.decisions.UsageCap(UsageCapRequest(credential=self._credential)).message

    def _extend_in(self, seconds: float) -> None:
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self.extend)


def _reference(name: str) -> str:
    return name[-MAX_NAME:] if name.isprintable() and " " not in name else ""


def _usage(charge: Charge) -> dict[str, Any]:
    """The fields that Settle and Correct share."""
    others = [
        pb.ModelUsage(model=model, usage=pb.Usage(**tokens.amounts()))
        for model, tokens in charge.other_models.items()
    ]
    return {"used": charge.used.amounts(), "other_models": others, "service_tier": charge.service_tier}
