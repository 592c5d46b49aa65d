"""A span for each call, from its Admit to its Settle. It needs the otel extra."""

import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from threading import Thread
from time import time_ns

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from pdp import __version__
from pdp.core.metering.admission import Admission
from pdp.core.metering.charges import Spend
from pdp.core.names import MAX_NAME
from pdp.core.providers import provider_of
from pdp.core.spellings import parts_of
from pdp.engine.wire import REASON_LABELS
from pdp.v1 import meter_pb2 as pb

# Longer than any ticket lives without an Extend.
_SILENT_SECONDS = 16 * 60
_BATCH_SECONDS, _SWEEP_SECONDS = 0.1, 60
# That are open, and that wait for their spans.
_MOST_CALLS = 20_000
_LAST_EXPORT_SECONDS = 2
_OPERATIONS = {pb.CALL_KIND_UNSPECIFIED: "chat", pb.CALL_KIND_MEDIA: "generate_content"}
# Where the gen_ai conventions have another name for a provider than we do.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}
_PARENTS = TraceContextTextMapPropagator()
_SCOPE, _SAMPLED = InstrumentationScope("pdp", __version__), TraceFlags(TraceFlags.SAMPLED)
_FAILED, _UNSET = Status(StatusCode.ERROR), Status()

_Attributes = dict[str, str | float]


@dataclass(slots=True)
class _TracedCall:
    """All that its span is made from."""

    model: str
    provider: str
    team: str
    operation: str
    # The headers that name the caller's trace.
    parent: Mapping[str, str] | None
    admission: Admission
    started_ns: int
    heard_at: float
    # The answer to its last Extend, if that was a refusal.
    refusal: Admission | None = None
    settled: tuple[pb.SettleRequest, Sequence[Spend]] | None = None
    lapsed: bool = False


class CallTracer:
    """A call only leaves a note. One thread makes spans of the notes, and another sends them, so no call waits.

    Spans that are made together cost much less, since the SDK's code stays in the processor's caches.
    """

    def __init__(self, protocol: str, monotonic: Callable[[], float]) -> None:
        # It would log a malformed OTEL_EXPORTER_OTLP_HEADERS, which holds the collector's key.
        logging.getLogger("opentelemetry.util.re").disabled = True
        ours = Resource.create({"service.name": "pdp", "service.version": __version__})
        resource = ours.merge(OTELResourceDetector().detect())
        self._resource = _OnlyResource(resource.attributes, resource.schema_url)
        # Each of these reads its own OTEL_* variables. The provider gives the sampler and the ids.
        self._provider, self._limits = TracerProvider(shutdown_on_exit=False), SpanLimits()
        self._queue = BatchSpanProcessor(_exporter(protocol))
        self._monotonic, self._swept_at = monotonic, monotonic()
        self._open: dict[str, _TracedCall] = {}
        # Each with the time of its end.
        self._ended: deque[tuple[_TracedCall, int]] = deque(maxlen=_MOST_CALLS)

    def admitted(self, request: pb.AdmitRequest, admission: Admission, started_ns: int) -> None:
        if request.kind not in _OPERATIONS or admission.ticket in self._open:
            return
        trace = request.trace
        call = _TracedCall(
            request.model,
            request.provider,
            request.caller.team,
            trace.operation or _OPERATIONS[request.kind],
            {"traceparent": trace.parent, "tracestate": trace.state} if trace.parent else None,
            admission,
            started_ns,
            self._monotonic(),
        )
        if admission.ticket and len(self._open) < _MOST_CALLS:
            self._open[admission.ticket] = call
        else:
            self._ended.append((call, time_ns()))

    def extended(self, ticket: str, admission: Admission) -> None:
        if call := self._open.get(ticket):
            call.heard_at, call.refusal = self._monotonic(), None if admission.allowed else admission

    def settled(self, request: pb.SettleRequest, spends: Sequence[Spend]) -> None:
        if call := self._open.pop(request.ticket, None):
            call.settled = request, spends
            self._ended.append((call, time_ns()))

    def make_spans(self) -> float:
        """The step of a background task."""
        if (now := self._monotonic()) >= self._swept_at + _SWEEP_SECONDS:
            self._swept_at = now
            self._end_lapsed(now)
        for _ in range(len(self._ended)):
            self._make_span(*self._ended.popleft())
        return _BATCH_SECONDS

    def close(self) -> None:
        self.make_spans()
        (sending := Thread(target=self._queue.shutdown, daemon=True)).start()
        sending.join(_LAST_EXPORT_SECONDS)

    def _end_lapsed(self, now: float) -> None:
        for ticket, call in list(self._open.items()):
            if (silent := now - call.heard_at) > _SILENT_SECONDS and self._open.pop(ticket, None) is not None:
                call.lapsed = True
                self._ended.append((call, time_ns() - int(silent * 1e9)))

    def _make_span(self, call: _TracedCall, ended_ns: int) -> None:
        """As the SDK's tracer would, at a fraction of the cost: a span that has ended needs no locks or checks."""
        name, ids, limits = f"{call.operation} {call.model}", self._provider.id_generator, self._limits
        callers = _PARENTS.extract(call.parent) if call.parent else None
        parent = get_current_span(callers).get_span_context()
        trace_id, attributes = parent.trace_id or ids.generate_trace_id(), _attributes(call)
        choice = self._provider.sampler.should_sample(callers, trace_id, name, SpanKind.CLIENT, attributes)
        if choice.decision is not Decision.RECORD_AND_SAMPLE:
            return
        count, length = limits.max_span_attributes, limits.max_span_attribute_length
        is_cut = length is not None or (count is not None and count < len(attributes))
        span = ReadableSpan(
            name,
            SpanContext(trace_id, ids.generate_span_id(), False, _SAMPLED, choice.trace_state),
            parent if parent.is_valid else None,
            self._resource,
            BoundedAttributes(count, attributes, max_value_len=length) if is_cut else attributes,
            kind=SpanKind.CLIENT,
            status=_FAILED if "error.type" in attributes else _UNSET,
            start_time=call.started_ns,
            end_time=ended_ns,
            instrumentation_scope=_SCOPE,
        )
        self._queue.on_end(span)


class _OnlyResource(Resource):
    """The exporter hashes each span's resource, which otherwise writes all of it as JSON."""

    def __hash__(self) -> int:
        return 0


def _attributes(call: _TracedCall) -> _Attributes:
    provider = provider_of(call.provider).kind or parts_of(call.model).host
    attributes: _Attributes = {
        "gen_ai.operation.name": call.operation,
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider) or "unknown",
        "gen_ai.request.model": call.model,
        "pdp.team": call.team,
        "pdp.verdict": "allowed",
        "pdp.reason": REASON_LABELS[call.admission.reason],
    }
    if not call.admission.allowed:
        attributes |= _of_refusal("refused", call.admission) | {"pdp.cost_usd": 0.0}
    if call.lapsed:
        attributes["error.type"] = "lapsed"
    if call.settled:
        request, spends = call.settled
        attributes |= _of_usage(Spend._make(map(sum, zip(Spend(), *spends, strict=True))))
        if request.error_type:
            attributes["error.type"] = request.error_type[:MAX_NAME]
        if call.refusal and request.estimated:
            attributes |= _of_refusal("stopped", call.refusal)
        if request.answered_model:
            attributes["gen_ai.response.model"] = request.answered_model
    return attributes


def _of_usage(used: Spend) -> _Attributes:
    attributes: _Attributes = {
        "gen_ai.usage.input_tokens": used.input_tokens + used.cache_read_tokens + used.cache_write_tokens,
        "gen_ai.usage.cache_read.input_tokens": used.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": used.cache_write_tokens,
        "gen_ai.usage.output_tokens": used.output_tokens,
        "pdp.cost_estimated": bool(used.estimated_micro_usd),
    }
    return attributes if used.unpriced_requests else attributes | {"pdp.cost_usd": used.micro_usd / 10**6}


def _of_refusal(verdict: str, admission: Admission) -> _Attributes:
    """Not its sentence, which names the person."""
    reason = REASON_LABELS[admission.reason]
    return {"pdp.verdict": verdict, "pdp.reason": reason, "pdp.limit": admission.denied_by, "error.type": reason}


def _exporter(protocol: str) -> SpanExporter:
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()
