"""What the client sends, and what it does about a sidecar that is away."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness.waiting import FakeClock, eventually
from pdp.client import Error, ModelUsage, Unavailable, Units, retries
from pdp.client.meter_calls import settle
from pdp.v1 import meter_pb2 as pb

KINDS = {"input_tokens": 1, "cache_read_tokens": 2, "cache_write_tokens": 3, "output_tokens": 4}
NOTHING = pb.Usage(tokens=0, micro_usd=0)


class Recorder(grpc.GenericRpcHandler):
    """A MeterService that keeps what it is sent."""

    def __init__(self):
        self.received, self.failure = [], None
        self.answers = {"Admit": pb.AdmitResponse(allowed=True, ticket="t")}

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def answer(request, context):
            if self.failure:
                context.abort(self.failure, "not now")
            self.received.append(request)
            return self.answers.get(method, getattr(pb, f"{method}Response")()).SerializeToString()

        return grpc.unary_unary_rpc_method_handler(answer, getattr(pb, f"{method}Request").FromString)


@pytest.fixture
def sidecar(monkeypatch):
    monkeypatch.setattr(retries, "PAUSE_SECONDS", 0.01)
    recorder = Recorder()
    server = grpc.server(ThreadPoolExecutor(2), [recorder])
    recorder.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield recorder
    server.stop(0).wait()


def unset_fields(message):
    """Of the message and of those that it holds, so that a field added to the API is not forgotten here."""
    given = dict(message.ListFields())
    for field in message.DESCRIPTOR.fields:
        if field not in given:
            yield field.name
        elif field.message_type and not field.message_type.GetOptions().map_entry and field.name != "reported":
            yield from unset_fields(given[field][0] if field.is_repeated else given[field])


def test_every_field_of_the_api_can_be_sent(sidecar, connect):
    client = connect(sidecar.address)
    amounts = {"tokens": 10, "micro_usd": 5, "cache_write_1h_tokens": 6, "web_searches": 1, **KINDS}
    amounts |= {"units": {"audio_seconds": 1}, "stated_usd": 0.1}
    rates = pb.PriceRates(service_tier="flex", above_input_tokens=1, usd_per_unit={"input_tokens": 1e-6})
    terms = {"provider": "p", "region": "us", "price": pb.Price(rates=[rates], unless_listed=True, listed_as="m")}
    asking = {"team": "t", "user": "u", "groups": ["g"], "key_allow": ["m"], "model": "m", "credential": "c"}
    asking |= {"key": "k", "key_id": "i", "team_id": "1", "tags": {"a": "b"}, "client_tags": {"c": "d"}}
    asking |= {"session": "s", "stands_for": {"m": ["n"]}}
    used = {
        "other_models": [
            ModelUsage("o", service_tier="flex", fallback=True, answered_model="a", **amounts, **terms)
        ],
        "service_tier": "flex",
        **terms,
    }
    flags = {"want_limits": True, "free": True, "unpriced": True, "kind": "media"}
    sizes = {"least_output_tokens": 1, "context_tokens": 1, "context_unknown": True}
    with client.metered(
        **asking,
        **amounts,
        **used,
        **flags,
        **sizes,
        lapse_after=30.5,
        request_id="r",
        trace_id="x",
        traceparent="p",
        tracestate="s",
        operation="o",
    ) as usage:
        for name, value in {**amounts, **used, "estimated": True, "reference": "resp_1"}.items():
            setattr(usage, name, value)
        usage.answered_model, usage.reported, usage.error_type = "a", Units(input_tokens=1), "429"
        client.extend(
            ticket=usage.admission.ticket,
            other_models=used["other_models"],
            reported=usage.reported,
            **sizes,
            **amounts,
        )
    client.correct(reference="resp_1", answered_model="a", **amounts, **used)
    client.standing(**asking, **amounts, provider="p", free=True, unpriced=True)
    assert len(sidecar.received) == 5
    assert [field for request in sidecar.received for field in unset_fields(request)] == []


def test_a_call_with_no_ticket_is_not_settled(sidecar, connect):
    sidecar.answers["Admit"] = pb.AdmitResponse(allowed=True)
    with connect(sidecar.address).metered(team="ml", kind="lookup"):
        pass
    assert len(sidecar.received) == 1


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        ({"groups": "staff"}, TypeError, "list of groups"),
        ({"prompt_tokens": 5}, TypeError, "prompt_tokens"),
        ({"kind": "image"}, ValueError, "media"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(sidecar, connect, mistake, error, words):
    with pytest.raises(error, match=words):
        connect(sidecar.address).admit(team="ml", model="m", **mistake)
    assert not sidecar.received


def test_usage_that_was_not_answered_arrives_when_the_sidecar_is_back(sidecar, connect, caplog):
    client = connect(sidecar.address)
    with client.metered(team="ml", model="m") as usage:
        usage.tokens, sidecar.failure = 7, grpc.StatusCode.UNAVAILABLE
    assert "will be sent again" in caplog.text
    with pytest.raises(Unavailable) as failure:
        client.correct(reference="r", tokens=8)
    assert failure.value.retrying
    sidecar.failure = None
    eventually(lambda: len(sidecar.received) == 3)
    assert sorted(request.used.tokens for request in sidecar.received[1:]) == [7, 8]


def test_a_settle_that_was_refused_is_not_sent_again(sidecar, connect):
    client, sidecar.failure = connect(sidecar.address), grpc.StatusCode.NOT_FOUND
    with pytest.raises(Error) as failure:
        client.settle(ticket="t")
    sidecar.failure = None
    client.close()
    assert not failure.value.retrying and not sidecar.received


@pytest.mark.parametrize("back", [True, False])
def test_closing_gives_what_waits_one_last_try(sidecar, connect, monkeypatch, caplog, back):
    monkeypatch.setattr(retries, "PAUSE_SECONDS", 600)
    client, sidecar.failure = connect(sidecar.address), grpc.StatusCode.UNAVAILABLE
    for ticket in "abc":
        client.settle_quietly(ticket=ticket)
    sidecar.failure = None if back else sidecar.failure
    client.close()
    assert len(sidecar.received) == (3 if back else 0)
    assert ("3 requests stay charged" in caplog.text) is not back


def test_retries_are_bounded_in_number_and_time(monkeypatch, caplog):
    monkeypatch.setattr(retries, "PAUSE_SECONDS", 0.01)
    away, clock = Unavailable(grpc.StatusCode.UNAVAILABLE, "away"), FakeClock()

    def send(call):
        raise Unavailable(away.code, away.message)

    waiting, call = retries.Retries(send, clock.monotonic), settle(ticket="t")
    assert sum(waiting.add(call, away) for _ in range(10_005)) == 10_000
    clock.advance(601)
    eventually(lambda: "10000 requests stay charged" in caplog.text)
    assert waiting.add(call, away)
    waiting.finish()
