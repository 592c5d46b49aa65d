import time

from demo.provider import Script
from harness.collector import Collector, attributes_of
from harness.waiting import eventually
from pdp.engine.tracing import CallTracer
from tests.support.apis import HELLO, RICH
from tests.support.gateways import EMBEDDING, GPT

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
HEADERS = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01", "tracestate": "vendor=1"}


def test_a_span_has_the_calls_operation_its_trace_and_the_providers_error(gateway, monkeypatch):
    team = gateway.team(RICH)
    with Collector() as collector:
        for name, value in (collector.environ() | {"OTEL_BSP_SCHEDULE_DELAY": "10"}).items():
            monkeypatch.setenv(name, value)
        tracer = CallTracer("http/protobuf", time.monotonic)
        monkeypatch.setattr(gateway.sidecar.app.engine.metering, "tracer", tracer)
        team.openai.embeddings.create(model=EMBEDDING, input="Hello", extra_headers=HEADERS)
        gateway.provider.script = Script(status=429)
        assert team.send("/v1/chat/completions", {"model": GPT, "messages": HELLO})[0] == 429
        eventually(lambda: tracer.make_spans() and len(collector.spans) == 2)
        tracer.close()
    failed, embedding = sorted(collector.spans, key=lambda span: span.name)
    assert (embedding.name, embedding.trace_id.hex()) == (f"embeddings {EMBEDDING}", TRACE)
    assert embedding.trace_state == "vendor=1"
    assert [attributes_of(span).get("error.type") for span in (failed, embedding)] == ["429", None]
