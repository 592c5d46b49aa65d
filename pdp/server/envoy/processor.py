"""ext_proc: ExternalProcessor/Process. Envoy opens one stream for each HTTP request, and waits at every step:

    request headers -> request body -> response headers -> response body, chunk by chunk

A refusal may answer any step, or come between two. When the client leaves, the stream just ends.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from time import monotonic, perf_counter, sleep
from typing import Any

from prometheus_client import Counter

from pdp.config.entries import Envoy
from pdp.config.providers import Upstream
from pdp.core.errors import Invalid, Unavailable
from pdp.core.models import MAX_MODELS
from pdp.core.names import check_name
from pdp.engine.engine import Engine
from pdp.envoy.v1.envoy_pb2 import ProcessingRequest
from pdp.formats.advice import advised
from pdp.formats.agents import HttpReply
from pdp.formats.answers import Answer
from pdp.formats.charges import InputHistory
from pdp.formats.headers import readings_in
from pdp.formats.life import ModelCall
from pdp.formats.routes import Kind, is_streamed
from pdp.server.envoy import contract, credentials, messages, own_answers, tickets
from pdp.server.envoy.bodies import MAX_BODY_BYTES
from pdp.server.envoy.front import Front
from pdp.server.envoy.identity import Sources
from pdp.server.envoy.refusals import refusal_for, refusal_of, refusal_to_go_on, standing_headers
from pdp.server.envoy.relays import ListRelay, Relay, UsageRelay
from pdp.server.envoy.request import RUNS_A_MODEL, Head, admit_request, headers_of, provider_named, read_content
from pdp.server.envoy.tickets import OpenCall
from pdp.server.local.calls import Stream
from pdp.server.metrics import Metrics
from pdp.v1.decision_pb2 import FilterModelsRequest
from pdp.v1.meter_pb2 import AdmitRequest, AdmitResponse

SERVICE = "envoy.service.ext_proc.v3.ExternalProcessor"
MAX_OPEN_CALLS = 16_384
_METHOD = "Process"
# A larger body is read in a thread, so that other streams go on meanwhile.
_SHORT_BODY_BYTES = 1024 * 1024
# How long a fetched response waits for the database.
_CORRECTION_SECONDS = 2
_WARNING_SECONDS = 600
# How long a sidecar that is stopping waits for open calls. Kubernetes allows 30 s in all by default.
FINISH_SECONDS = 25
_HANG_UP = messages.reply(HttpReply(429, {}, ""))


class Processor:
    def __init__(
        self, engine: Engine, metrics: Metrics, settings: Envoy, providers: Sequence[Upstream] = ()
    ) -> None:
        self.engine, self.settings, self.front = engine, settings, Front(engine, providers)
        self.history = InputHistory()
        self.corrections = ThreadPoolExecutor(1, "corrections")
        self.observe = metrics.timer(_METHOD)
        self.unread = Counter(
            "pdp_envoy_unread_answers",
            "Whole answers with no readable usage, charged as estimated.",
            ["kind"],
            registry=metrics.registry,
        )
        # What was found wrong with Envoy's set-up, and when it last was.
        self._faults: dict[str, float] = {}
        self.open_calls: set[OpenCall] = set()
        self.stopping = False
        engine.state.warners.append(self._warnings)

    def finish(self) -> None:
        """From another thread: refuse new calls, and wait for the open ones, which cannot outlive the sidecar."""
        self.stopping, deadline = True, monotonic() + FINISH_SECONDS
        while self.open_calls and monotonic() < deadline:
            sleep(0.05)

    def warn(self, fault: str) -> None:
        self._faults[fault] = self.engine.state.clock.time()

    def _warnings(self) -> Iterator[str]:
        since = self.engine.state.clock.time() - _WARNING_SECONDS
        return (fault for fault, seen in list(self._faults.items()) if seen > since)

    def stream(self) -> Stream:
        return Stream(SERVICE, _METHOD, ProcessingRequest, self.process, MAX_BODY_BYTES, MAX_OPEN_CALLS)

    async def process(self, steps: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
        """It returns only when Envoy has nothing more to ask: after a clean end, Envoy carries on by itself."""
        exchange = _Exchange(self)
        try:
            async for step in steps:
                exchange.idle = False
                if step.HasField("response_body") and exchange.answering:
                    body = step.response_body
                    response = exchange.response_body(body.body, last := body.end_of_stream)
                    if not last:
                        yield response
                        exchange.idle = True
                        continue
                    await exchange.answered()
                    yield response
                    return
                response = await exchange.take(step)
                yield response
                if messages.is_last(response):
                    return
                exchange.sent()
                del step, response
                exchange.idle = True
        except asyncio.CancelledError:
            if not (refusal := exchange.interruption()):
                raise
            yield refusal
        finally:
            exchange.close()


class _Exchange:
    """One HTTP request and its answer."""

    def __init__(self, processor: Processor) -> None:
        self.answering = False
        # Its task is waiting for Envoy's next step.
        self.idle = False
        self._task, self._interrupted = asyncio.current_task(), False
        self._processor, self._engine, self._settings = processor, processor.engine, processor.settings
        self._head: Head | None = None
        self._awaits_body = False
        # Set if this is the Envoy of `pdp gateway`, which leaves authentication and routing to the sidecar.
        self._front: Front | None = None
        self._credential = self._provider = ""
        self._standing: dict[str, str] = {}
        self._relay = Relay()

    async def take(self, step: Any) -> Any:
        name, started = step.WhichOneof("request"), perf_counter()
        try:
            if self._head is None:
                return await self._request_headers(step)
            if name == "request_body" and self._awaits_body:
                return await self._request_body(self._head, step.request_body.body)
            if name == "response_headers":
                return await self._response_headers(step.response_headers)
            if name == "response_body":
                raise self._misconfigured("it needs response_header_mode: SEND")
            return messages.proceed(name)
        except Exception as error:
            return messages.reply(refusal_for(error, self._head, self._engine, _METHOD))
        finally:
            self._processor.observe(perf_counter() - started)

    def sent(self) -> None:
        """Envoy has the answer to the last step, so nothing done here delays the call."""
        if isinstance(self._relay, OpenCall):
            self._relay.sent()

    def response_body(self, chunk: bytes, last: bool) -> Any:
        relay = self._relay
        if isinstance(relay, OpenCall) and relay.stopped:
            return messages.proceed("response_body", body=b"") if last else _HANG_UP
        passed = relay.forward(chunk, last)
        return messages.SAME_CHUNK if passed == chunk else messages.proceed("response_body", body=passed)

    async def answered(self) -> None:
        """Before the client has the answer's end, so that its next call finds this one charged."""
        relay = self._relay
        if isinstance(relay, OpenCall):
            if (
                (charge := relay.settle())
                and charge.estimated
                and relay.answer.begun
                and not charge.reference
                and self._head
            ):
                self._processor.unread.labels(self._head.route.kind.name.lower()).inc()
        elif isinstance(relay, UsageRelay) and relay.answer.corrects:
            correction = self._processor.corrections.submit(tickets.correct, self._engine, relay.answer)
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(correction), _CORRECTION_SECONDS)

    def close(self) -> None:
        if isinstance(self._relay, OpenCall):
            self._relay.settle()
            self._processor.open_calls.discard(self._relay)
        self._task = None

    def interruption(self) -> Any:
        """What to tell Envoy, if the task was cancelled by `_interrupt`."""
        if not (self._interrupted and self._task and self._head and isinstance(self._relay, OpenCall)):
            return None
        self._task.uncancel()
        return self._relay.stopped and messages.reply(refusal_to_go_on(self._head, self._relay.stopped))

    def _interrupt(self) -> None:
        """A provider that is silent sends no chunk to answer, and goes on billing until Envoy hangs up."""
        if self._task and self.idle:
            self._interrupted = self._task.cancel()
        elif self._task:
            asyncio.get_running_loop().call_later(0.01, self._interrupt)

    async def _request_headers(self, step: Any) -> Any:
        headers, route = headers_of(step.request_headers.headers.headers), messages.route_values(step)
        head = self._head = Head.of(headers.get(":method", ""), headers.get(":path", ""), headers)
        if fault := messages.setup_fault(step):
            raise self._misconfigured(fault)
        if step.HasField("response_headers"):
            # An earlier filter has answered, as jwt_authn does to a bad token.
            return messages.SAME_HEADERS
        front = self._front = self._processor.front if contract.ROUTES_BY_MODEL in route else None
        if head.is_preflight and not front:
            self._engine.recorder.count(_METHOD, True, "passed")
            return messages.UNWATCHED
        sources = Sources(route, step.metadata_context.filter_metadata, headers)
        caller = credentials.authenticate(self._engine, head, sources, self._settings, required=bool(front))
        self._caller = await asyncio.wrap_future(caller) if isinstance(caller, Future) else caller
        if own_answers.asks_about_itself(head):
            return messages.reply(await self._processor.front.about(head, self._caller))
        self._credential = route.get("credential") or self._settings.credential or ""
        self._provider = provider_named(route, head, self._settings)
        head.check_path(self._settings)
        kind = head.route.kind
        if kind in RUNS_A_MODEL:
            if step.request_headers.end_of_stream:
                raise Invalid("it has no body, and so names no model")
            self._awaits_body = True
            return messages.WATCHED if front else self._onward(messages.WATCHED, head)
        if kind is Kind.OTHER and not head.is_listed(self._settings):
            raise head.unlisted("is not a kind of call that can be metered")
        request = admit_request(head, self._caller, None, self._settings)
        admission = await self._admit(request)
        if not admission.allowed:
            return messages.reply(refusal_of(head, admission))
        if front and kind is Kind.MODEL_LIST:
            return messages.reply(await front.model_list(head, self._caller))
        self._choose_provider(head, request.model)
        if kind is Kind.OTHER:
            return self._onward(messages.UNWATCHED, head)
        self._relay = (
            ListRelay(self._allowed) if kind is Kind.MODEL_LIST else UsageRelay(head.route.reader, Answer())
        )
        return self._onward(messages.WATCHED, head)

    async def _request_body(self, head: Head, body: bytes) -> Any:
        self._awaits_body = False
        if len(body) > _SHORT_BODY_BYTES or "content-encoding" in head.headers:
            content = await asyncio.to_thread(read_content, head, body)
        else:
            content = read_content(head, body)
        request, route, call = admit_request(head, self._caller, content, self._settings), head.route, None
        self._choose_provider(head, request.model)
        if self._processor.stopping:
            raise Unavailable("the sidecar is stopping")
        target = f"{head.path}?{head.query}"
        if route.kind is not Kind.TOKEN_COUNT and content.model is not None:
            who, history = (self._caller.team, self._caller.user), self._processor.history
            a_slice, streamed = self._settings.default_output_tokens, is_streamed(target, content.fields)
            call = ModelCall(request.model, content.prompt, who, history, a_slice, streamed)
            request.ClearField("other_models")
            request.MergeFrom(tickets.reserving(call.estimate(), self._credential))
        admission = await self._admit(request)
        if not admission.allowed:
            if self._front and route.kind is Kind.GENERATION:
                advice = await self._front.offers.advice(head, request, admission)
                admission.message = advised(admission.message, advice)
            return messages.reply(refusal_of(head, admission))
        self._standing = standing_headers(admission)
        changed = None
        if call:
            catalog = self._engine.state.holder.snapshot.catalog
            runs = catalog.priced_as.get(model := catalog.unaliased(request.model), model).removeprefix("azure/")
            changed = route.reader.asking_for_usage(content.body, content.fields, self._provider, head.path, runs)
        if call and admission.ticket:
            self._relay = OpenCall(
                self._engine, call, admission, head, self._credential, changed is not None, self._interrupt
            )
            self._processor.open_calls.add(self._relay)
        if changed is None:
            response = messages.proceed("request_body")
        else:
            length = {"content-length": str(len(changed))}
            response = messages.proceed("request_body", length, ["content-encoding"], changed)
            if (query := route.reader.query_for_usage(head.path, head.query)) != head.query:
                head = head._replace(query=query)
                response = messages.changed(response, {":path": credentials.target_without_key(head.path, query)})
        return self._onward(response, head) if self._front else response

    def _choose_provider(self, head: Head, model: str) -> None:
        if self._front:
            self._destination = self._front.destination(head, model)
            self._credential = self._provider = self._destination.provider

    def _onward(self, response: Any, head: Head) -> Any:
        """The request goes on without the caller's key, and under `pdp gateway`, to the chosen provider."""
        if self._front:
            target = credentials.target_without_key(self._destination.path, head.query)
            return messages.changed(response, {":path": target}, route=self._destination.route)
        replaced, removed = credentials.without_keys(head)
        return messages.changed(response, replaced, removed) if replaced or removed else response

    async def _response_headers(self, step: Any) -> Any:
        headers = headers_of(step.headers.headers)
        self.answering = True
        if readings := readings_in(headers):
            if self._credential:
                tickets.record_readings(self._engine, self._credential, readings)
            elif self._engine.state.holder.snapshot.caps.armed:
                self._processor.warn(
                    "a usage cap is set, but Envoy's calls have no credential: set envoy.credential"
                )
        self._relay.begin(int(headers[":status"]), headers)
        if step.end_of_stream:
            await self.answered()
        resized = ["content-length"] if isinstance(self._relay, ListRelay) else []
        return messages.proceed("response_headers", self._standing, resized)

    async def _admit(self, request: AdmitRequest) -> AdmitResponse:
        metering, request.provider = self._engine.metering, self._provider
        outcome = metering.Admit(request, method=_METHOD)
        if not isinstance(outcome, Future):
            return outcome

        def release(done: Future[AdmitResponse]) -> None:
            if not done.exception():
                metering.release(request, done.result())

        try:
            return await asyncio.shield(asyncio.wrap_future(outcome))
        except asyncio.CancelledError:
            outcome.add_done_callback(release)
            raise

    def _allowed(self, models: Sequence[str]) -> set[str]:
        names = []
        for model in models:
            with suppress(Invalid):
                check_name(model)
                names.append(model)
        allowed: set[str] = set()
        for start in range(0, len(names), MAX_MODELS):
            request = FilterModelsRequest(caller=self._caller, models=names[start : start + MAX_MODELS])
            allowed.update(self._engine.decisions.FilterModels(request).models)
        return allowed

    def _misconfigured(self, fault: str) -> Unavailable:
        self._processor.warn(message := f"Envoy's ext_proc filter cannot enforce anything: {fault}")
        return Unavailable(message)
