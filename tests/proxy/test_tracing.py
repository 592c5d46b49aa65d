import pytest

from demo.provider import Provider, Script
from harness.collector import Collector, attributes_of
from harness.gateways import GatewayProcess, write_gateway_setup
from harness.policies import allow, policy, usd
from harness.waiting import eventually, free_port
from pdp.engine import tracing
from pdp.v1.decision_pb2 import StatusRequest
from tests.support.proxy import GPT, HAIKU, MESSAGES, bearer, call

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
POLICIES = [policy("web", allow(HAIKU, GPT), usd(10), usd(0.0001, models=[GPT]), team="web")]
PROMPTLY = {"OTEL_BSP_SCHEDULE_DELAY": "10"}


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


def test_a_call_through_the_gateway_is_a_span_in_its_callers_trace(collector, tmp_path):
    environ = collector.environ() | {"OTEL_SERVICE_NAME": "llm", "OTEL_EXPORTER_OTLP_HEADERS": "collector secret"}
    with Provider() as provider:
        with GatewayProcess(write_gateway_setup(tmp_path, provider.url, POLICIES), env=environ) as gateway:
            key = gateway.key(team="web", user="kim@corp.example")
            headers = bearer(key) | {"traceparent": TRACEPARENT}
            assert call(gateway.url, headers, HAIKU, MESSAGES, text="a private prompt", stream=True).status == 200
            assert call(gateway.url, bearer(key) | {"traceparent": "nonsense"}, GPT).status == 402
        assert "collector secret" not in str(gateway.logs())
    answered, refused = collector.spans  # Sent as the gateway stopped.
    assert (answered.name, answered.trace_id.hex(), answered.parent_span_id.hex()) == (
        f"chat {HAIKU}",
        TRACE,
        PARENT,
    )
    found = attributes_of(answered)
    assert found["gen_ai.usage.input_tokens"] > 0 < found["gen_ai.usage.output_tokens"]
    assert found.items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "anthropic"),
        ("gen_ai.request.model", HAIKU),
        ("pdp.team", "web"),
        ("pdp.verdict", "allowed"),
        ("pdp.cost_usd", provider.billed / 10**6),
    }
    assert not refused.parent_span_id and refused.status.code == refused.status.STATUS_CODE_ERROR
    assert attributes_of(refused).items() >= {("pdp.verdict", "refused"), ("pdp.limit", "policy:web/r2")}
    assert attributes_of(collector.exports[0].resource_spans[0].resource)["service.name"] == "llm"
    assert not [secret for secret in (key, "private", "-secret", "kim") if secret in str(collector.exports)]


def test_a_providers_error_fails_the_span_and_a_malformed_header_fails_no_call(collector, tmp_path):
    with Provider() as provider:
        setup = write_gateway_setup(tmp_path, provider.url, POLICIES)
        with GatewayProcess(setup, env=collector.environ()) as gateway:
            key = bearer(gateway.key(team="web"))
            for odd in {"traceparent": "caf\xe9"}, {"traceparent": TRACEPARENT, "tracestate": "v=caf\xe9"}:
                assert call(gateway.url, key | odd, HAIKU, MESSAGES).status == 200
            provider.script = Script(status=529)
            assert call(gateway.url, key, HAIKU, MESSAGES).status == 529
    assert [attributes_of(span).get("error.type") for span in collector.spans] == [None, None, "529"]
    assert [span.trace_id.hex() == TRACE for span in collector.spans] == [False, True, False]


def test_a_propagator_that_is_not_followed_is_a_warning(collector, start, monkeypatch):
    for name, value in collector.environ().items():
        monkeypatch.setenv(name, value)
    sidecar = start(env=collector.environ() | {"OTEL_PROPAGATORS": "b3"})
    [warning] = sidecar.decisions.Status(StatusRequest()).warnings
    assert "OTEL_PROPAGATORS" in warning and sidecar.app.engine.metering.tracer


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_calls_go_on_while_the_collector_hangs(collector, spawn, protocol):
    collector.answering.clear()
    small = {
        "OTEL_BSP_MAX_QUEUE_SIZE": "4",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "4",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
    }
    sidecar = spawn(POLICIES, env=collector.environ(protocol) | PROMPTLY | small)

    def one_call():
        admission = sidecar.client.admit(team="web", model=HAIKU, input_tokens=10, traceparent=TRACEPARENT)
        sidecar.client.settle(ticket=admission.ticket, input_tokens=10)
        return admission.allowed

    assert one_call() and eventually(lambda: collector.spans)[0].trace_id.hex() == TRACE
    assert all(one_call() for _ in range(50)) and len(collector.spans) == 1
    sidecar.process.terminate()
    assert sidecar.process.wait(30) == 0


def test_calls_go_on_while_the_collector_is_down(spawn):
    sidecar = spawn(POLICIES, env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}", **PROMPTLY})
    assert not any(sidecar.client.admit(team="web", model="other").allowed for _ in range(20))


def test_a_stream_that_is_stopped_and_a_ticket_that_lapses_say_so(collector, start, clock, monkeypatch):
    for name, value in (collector.environ() | PROMPTLY).items():
        monkeypatch.setenv(name, value)
    sidecar = start(POLICIES, clock=clock, env=collector.environ())
    stopped, _ = (sidecar.client.admit(team="web", model=HAIKU, micro_usd=5).ticket for _ in range(2))
    assert not sidecar.client.extend(ticket=stopped, micro_usd=11 * 10**6).allowed
    sidecar.client.settle(ticket=stopped, micro_usd=5, estimated=True)
    clock.advance(tracing._SILENT_SECONDS + 1)
    first, second = map(attributes_of, eventually(lambda: len(collector.spans) == 2 and collector.spans))
    assert (first["pdp.verdict"], first["pdp.limit"], second["error.type"]) == (
        "stopped",
        "policy:web/r1",
        "lapsed",
    )


@pytest.mark.parametrize(
    ("variables", "teams"),
    [
        ({}, ["web", "web"]),
        ({"OTEL_TRACES_SAMPLER": "always_on"}, ["web", "web", "web"]),
        ({"OTEL_TRACES_SAMPLER": "parentbased_always_off", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "2"}, ["we"]),
    ],
)
def test_the_sampler_and_the_limits_are_followed(collector, start, monkeypatch, variables, teams):
    for name, value in (collector.environ() | variables).items():
        monkeypatch.setenv(name, value)
    sidecar = start(POLICIES, env=collector.environ())
    for parent in TRACEPARENT, f"00-{TRACE}-{PARENT}-00", "":
        sidecar.client.admit(team="web", model="other", traceparent=parent, tracestate="vendor=1")
    sidecar.stop()
    assert [attributes_of(span)["pdp.team"] for span in collector.spans] == teams
    assert collector.spans[0].trace_state == "vendor=1"


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"OTEL_SDK_DISABLED": "TRUE"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "collector.invalid:4318"}, "must begin with http://"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "only otlp is supported"),
        ({"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/json"}, "must be grpc or http/protobuf, not 'http/json'"),
    ],
)
def test_tracing_is_off_unless_it_is_asked_for_and_can_work(collector, start, variables, warning):
    sidecar = start(env=collector.environ() | variables)
    assert sidecar.app.engine.metering.tracer is None
    assert [warning in each for each in sidecar.decisions.Status(StatusRequest()).warnings] == [True] * bool(
        warning
    )
