"""One request, from Admit to Settle.

A call holds one ticket, for the models that its request names. If the router turns to another model, that ticket is
given back and the new model is admitted, so that its own limits bind. Once the HTTP request has ended, however it
ended, the call is settled from its Outcome.
"""

import asyncio
import re
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any, Self

import grpc

from pdp.client import Admission, Error, ModelUsage, Unavailable
from pdp.formats.charges import UNREAD_USAGE, InputHistory, reported_shares
from pdp.formats.following import LAPSE_AFTER_SECONDS, Follower
from pdp.formats.headers import client_headers
from pdp.formats.life import ModelCall, Reservation, Stop
from pdp.formats.routes import Kind
from pdp.gateways.litellm.advice import advice
from pdp.gateways.litellm.caps import CapWatcher, capped
from pdp.gateways.litellm.identity import KeyCaller
from pdp.gateways.litellm.models import amounts_of, arguments_for, deployments_of, standing_for, usages_of
from pdp.gateways.litellm.outcome import Outcome
from pdp.gateways.litellm.proxy import current_exchange, providers_id
from pdp.gateways.litellm.request import ProxyRequest
from pdp.gateways.litellm.sidecar import Refusal, SidecarLink, log, require
from pdp.v1.decision_pb2 import ON_EXCEEDED_BLOCK
from pdp.v1.meter_pb2 import UNIT_MICRO_USD, WINDOW_IN_FLIGHT, WINDOW_MINUTE

# For a call that runs on after its request, which nothing else would end if LiteLLM lost it.
_LONGEST_DETACHED_SECONDS = 3600
_RECORD_SECONDS = 10
_NEVER_END_A_CALL = WINDOW_MINUTE, WINDOW_IN_FLIGHT
_OUT_OF_ROOM = "budget_exceeded", "quota_exceeded", "limit_held"


class LiteLLMCalls:
    """What all calls share."""

    def __init__(self, sidecar: SidecarLink) -> None:
        self.sidecar = sidecar
        self.caps = CapWatcher(sidecar)
        self.history = InputHistory()
        self.open: dict[asyncio.Task[None], LiteLLMCall] = {}

    async def settled(self, caller: KeyCaller) -> bool:
        """Waits for the caller's calls that have been answered but still hold a ticket. False if there are none."""
        tasks = [task for task, call in self.open.items() if call.caller[:2] == caller[:2] and call.is_over]
        if tasks:
            await asyncio.wait(tasks, timeout=1)
        return bool(tasks)


class LiteLLMCall:
    """Travels in the request's metadata. A client can send only JSON, so it cannot forge one."""

    def __init__(
        self, calls: LiteLLMCalls, caller: KeyCaller, key: Any, request: ProxyRequest, litellm_id: str
    ) -> None:
        self._calls, self._sidecar = calls, calls.sidecar
        self.caller, self._requested = caller, request.model
        self.kind, self.litellm_id = request.route.kind, litellm_id
        self._background, self._team_id = request.prompt.background, getattr(key, "team_id", None)
        default_output = self._sidecar.settings.default_output_tokens
        self._life = ModelCall(
            request.model, request.prompt, caller[:2], calls.history, default_output, request.streamed
        )
        self.outcome = Outcome(self._life, request.route)
        # The ticket's models: its own, then its fallbacks. There is no ticket if the sidecar was down.
        self._admitted: list[str] = []
        self._admitting: asyncio.Task[Admission] | None = None
        self._ticket = ""
        self._api, self._trace = request.route.api, request.trace
        # Whether a limit could refuse the call more, so that only the sidecar can say if it may go on.
        self._is_capped = False
        self._follower = Follower(self._life, self._extend, self._stop, time.monotonic)
        self._allowed: set[str] = set()
        self._uncapped = {""}
        self._ended = asyncio.Event()
        self._exchange = current_exchange()
        self._detached = self._exchange is None
        if self._exchange:
            self._exchange.at_end.append(self._request_ended)
            if self.kind is Kind.GENERATION:
                self._exchange.advise = partial(advice, self._sidecar, caller, key, request.model)
        task = asyncio.create_task(self._attend())
        calls.open[task] = self
        task.add_done_callback(calls.open.pop)

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __repr__(self) -> str:
        return "Call"

    @property
    def is_over(self) -> bool:
        return self._ended.is_set() or self.outcome.answer.final

    @property
    def is_indirect(self) -> bool:
        return deployments_of(self._requested, self._team_id).indirect

    async def start(self, has_fallbacks: bool) -> None:
        """Raises Refusal. With `has_fallbacks`, the router may get round a capped credential."""
        if self.kind is Kind.LOOKUP:
            return await self._sidecar.check_suspension(self.caller)
        name = self._life.model
        if (model := deployments_of(name, self._team_id)).indirect:
            return await self.check_access(name)
        credentials = set(model.credentials)
        if len(credentials) > 1:
            # If all are capped, Admit says so, at once and on the record.
            with suppress(Refusal):
                credentials &= await self.uncapped_among(credentials)
        await self._admit(max(credentials, default=""), has_fallbacks)

    async def check_access(self, model: str) -> None:
        if model not in self._allowed:
            await self._sidecar.check_access(self.caller, model, self._team_id)
            self._allowed.add(model)

    async def uncapped_among(self, credentials: Collection[str]) -> set[str]:
        """Raises Refusal if all are capped."""
        if unknown := set(credentials) - self._uncapped:
            blocked = await self._calls.caps.blocked_among(unknown)
            self._uncapped |= unknown - blocked.keys()
            if self._uncapped.isdisjoint(credentials):
                raise capped(min(blocked.values(), key=lambda decision: str(decision.retry_at)))
        return self._uncapped

    async def route_to(self, model: str) -> None:
        """Raises Refusal if the router may not send the call there."""
        if model not in self._admitted:
            if deployments_of(model, self._team_id).indirect:
                return await self.check_access(model)
            # First, so that a forbidden fallback does not cost the call its ticket.
            await self.check_access(model)
            ticket, self._ticket, self._admitted = self._ticket, "", []
            await self._sidecar.client.settle_quietly(ticket=ticket, tokens=0, micro_usd=0)
            self._life.start_again_with(model)
            await self._admit()
        self._life.serving = model

    def attempt(self, deployment: str, credential: str, *, speaks_gemini: bool) -> None:
        self.outcome.attempt(deployment, credential, speaks_gemini=speaks_gemini)
        self._follower.look()

    def add_chunk(self, chunk: Any) -> None:
        self.outcome.add_chunk(chunk)
        if stop := self._follower.heard():
            self._stop(stop)

    async def report_readings(self, headers: Any) -> None:
        outcome, sent_at = self.outcome, self._life.sent_at
        if outcome.credential and headers and not outcome.readings_sent:
            # The readings of a long stream date from its start.
            age = 0 if sent_at is None or not outcome.record else time.monotonic() - sent_at
            self._uncapped.discard(outcome.credential)
            outcome.readings_sent = await self._calls.caps.report(outcome.credential, headers, time.time() - age)

    def concluded(self) -> None:
        """LiteLLM has recorded the call, or given it up."""
        if self._detached:
            self._ended.set()

    def _request_ended(self) -> None:
        # With `polling_via_cache`, LiteLLM answers at once and makes a background call itself.
        outcome = self.outcome
        self._detached = self._background and not (outcome.answer.begun or outcome.failure) and bool(self._ticket)
        if not self._detached:
            self._ended.set()

    async def _admit(self, credential: str = "", has_fallbacks: bool = False) -> None:
        estimate = self._life.estimate()
        own, *others = estimate.shares
        with self._sidecar.asking():
            admission = await self._ask(estimate, credential)
            if admission.reason == "usage_cap":
                if has_fallbacks:
                    admission = await self._ask(estimate, credential := "")
            # A client can send its next request before its last one is settled.
            elif admission.http_status in (402, 429) and await self._calls.settled(self.caller):
                admission = await self._ask(estimate, credential)
            if self._exchange:
                budgets = [each for each in admission.limits if each.unit == UNIT_MICRO_USD]
                standing = [(each.remaining, each.resets_at.seconds) for each in budgets]
                self._exchange.headers = client_headers(standing, admission.warnings)
            require(admission)
            self._life.admitted(admission.output_tokens)
            self._is_capped = any(
                each.on_exceeded == ON_EXCEEDED_BLOCK and each.window not in _NEVER_END_A_CALL
                for each in admission.limits
            )
        self._admitted = [own.model, *(other.model for other in others if other.fallback)]
        self._allowed.update(self._admitted)
        self._uncapped.add(credential)

    async def _ask(self, estimate: Reservation, credential: str) -> Admission:
        """In a task, so that the ticket is not lost if the request is cancelled."""

        # A client may choose LiteLLM's id, and the sidecar refuses one that is not a name.
        trace_id = re.sub("[^!-~]", "?", self.litellm_id[:128])

        async def ask() -> Admission:
            admission = await self._sidecar.client.admit(
                **self.caller._asdict(),
                **arguments_for(estimate.shares, self._team_id),
                **estimate.fields(),
                model=estimate.shares[0].model,
                stands_for=standing_for((share.model for share in estimate.shares), self._team_id),
                kind="media" if self.kind is Kind.MEDIA else "",
                lapse_after=LAPSE_AFTER_SECONDS,
                credential=credential,
                want_limits=True,
                trace_id=trace_id,
                traceparent=self._trace.parent,
                tracestate=self._trace.state,
                operation=self._trace.operation,
            )
            self._ticket = admission.ticket or self._ticket
            return admission

        self._admitting = asyncio.create_task(ask())
        return await asyncio.shield(self._admitting)

    async def _extend(self, wanted: Reservation | None) -> int | Stop:
        unchecked = wanted.shares[0].units["output_tokens"] if wanted else 0
        if not self._ticket or self.outcome.ended_at:
            return unchecked
        try:
            admission = await self._extend_or_admit(wanted)
        except Error as error:
            log.warning("A call's ticket was not extended: %s", error)
            if self._is_capped and not (self._sidecar.settings.fail_open and isinstance(error, Unavailable)):
                return Stop(503, "overloaded", "The policy sidecar does not answer.")
            return unchecked
        if admission:
            return admission.output_tokens
        # A cap may have been added since the call began.
        self._is_capped |= admission.reason in _OUT_OF_ROOM
        return Stop(admission.http_status, admission.reason, admission.message) if self._is_capped else unchecked

    async def _extend_or_admit(self, wanted: Reservation | None) -> Admission:
        """A sidecar that has restarted no longer holds the ticket open, so the call takes a new one."""
        client, ticket = self._sidecar.client, self._ticket
        change: dict[str, Any] = {}
        if wanted:
            change = amounts_of(wanted.shares) | wanted.fields() | {"reported": wanted.reported}
        try:
            return await client.extend(ticket=ticket, **change)
        except Error as error:
            if error.code is not grpc.StatusCode.NOT_FOUND or not wanted or self.is_over or ticket != self._ticket:
                raise
        if admission := await self._ask(wanted, ""):
            await client.settle_quietly(ticket=ticket, tokens=0, micro_usd=0)
        return admission

    def _stop(self, stop: Stop) -> None:
        if self._exchange:
            self._exchange.stop(self._api, stop)

    async def _attend(self) -> None:
        outcome = self.outcome
        while not await _within(_LONGEST_DETACHED_SECONDS, self._ended) and not self._detached:
            pass
        self._follower.close()
        outcome.end()
        # The request may have been cancelled while Admit was on its way.
        if self._admitting and not self._admitting.done():
            await asyncio.wait([self._admitting])
        if outcome.awaits_record():
            await _within(_RECORD_SECONDS, outcome.recorded)
            outcome.complete_from_record()
        await (self._correct() if self.kind is Kind.LOOKUP else self._settle())

    async def _settle(self) -> None:
        outcome = self.outcome
        # With no model admitted, the call ended between Admit and its answer, so the ticket's model never ran.
        if outcome.is_free or not self._admitted:
            self._life.sent_at = None
        outcome.answer.id = outcome.answer.id and providers_id(outcome.answer.id)
        shares, estimated, reported, reference, fault = self._life.settlement(outcome.ended_at or 0)
        if fault:
            log.warning(UNREAD_USAGE, self._life.model, fault)
        used = arguments_for(shares, self._team_id, outcome.deployment)
        if self._exchange and self._exchange.side_calls:
            side_calls = usages_of(self._exchange.side_calls, self._team_id)
            # They were billed even if the request was then refused, and a later Correct must not replace them.
            if (reference or not self._ticket) and (own := await self._ticket_for_side_calls()):
                await self._sidecar.client.settle_quietly(
                    ticket=own, tokens=0, micro_usd=0, other_models=side_calls
                )
            else:
                used["other_models"] += side_calls
        await self._sidecar.client.settle_quietly(
            ticket=self._ticket,
            estimated=estimated,
            reported=reported,
            reference=reference and providers_id(reference),
            error_type=outcome.error_type,
            **used,
        )

    async def _ticket_for_side_calls(self) -> str:
        with suppress(Error):
            return (
                await self._sidecar.client.admit(**self.caller._asdict(), model=self._requested, free=True)
            ).ticket
        return ""

    async def _correct(self) -> None:
        """If a fetch has shown what a background response used."""
        if (answer := self._life.answer).corrects:
            used, *tools = reported_shares("", self._life.prompt, answer)
            try:
                reference = providers_id(answer.background_id)
                others = [ModelUsage(each.model, **each.usage(), **each.terms()) for each in tools]
                await self._sidecar.client.correct(
                    reference=reference, other_models=others, **used.usage(), **used.terms()
                )
            except Error as error:
                log.warning("A background response's charge was not corrected: %s", error)


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
