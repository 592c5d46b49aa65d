"""Usage, from answers as the mock provider sends them, and the charge when it does not arrive."""

import json
from http.client import HTTPConnection
from itertools import pairwise

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given, settings
from hypothesis import strategies as st

from demo.provider import Provider, Script, Usage, anthropic_caps, codex_caps
from pdp.formats import streams
from pdp.formats.answers import Answer, Tokens
from pdp.formats.charges import Charge, Charger, reported_charge
from pdp.formats.errors import error_event
from pdp.formats.headers import Reading, client_headers, readings_in
from pdp.formats.prompts import OtherModel, Prompt
from pdp.formats.routes import Api
from pdp.server.envoy.relays import UsageRelay

USED = Tokens(input=100, cache_read=2000, output=40)
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
CALLS = [
    *((f"/v1/{path}", body) for path in ("chat/completions", "responses", "messages") for body in ({}, STREAM)),
    *((f"/v1beta/models/m:{action}", {}) for action in ("generateContent", "streamGenerateContent")),
    ("/v1beta/models/m:streamGenerateContent?alt=sse", {}),
    *((f"/model/m/{action}", {}) for action in ("converse", "converse-stream", "invoke-with-response-stream")),
]
CHAT_STREAM = CALLS[1]


@pytest.fixture(scope="module")
def recorded():
    """The content type and the bytes of the answer to each call."""
    answers = []
    with Provider() as provider:
        provider.script = Script(Usage(*USED), pieces=("Grüße, ", '"usage": {}\n\n', "漢字"))
        connection = HTTPConnection("127.0.0.1", provider.server_port)
        for path, body in CALLS:
            connection.request("POST", path, json.dumps({"model": "m", **body}))
            response = connection.getresponse()
            answers.append((response.headers["content-type"], response.read()))
        connection.close()
    return answers


def relayed(content_type, data, cuts=(), hides_usage=False):
    relay, edges = UsageRelay(hides_usage), [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    relay.begin(200, {"content-type": content_type})
    delivered = b"".join(relay.forward(data[start:end], False) for start, end in pairwise(edges))
    return delivered + relay.forward(b"", True), relay.answer


def answer_of(*events):
    answer = Answer()
    for event in events:
        answer.add(event)
    return answer


@pytest.mark.parametrize(
    "index", range(len(CALLS)), ids=[f"{path}{bool(body) * '+stream'}" for path, body in CALLS]
)
@settings(max_examples=25, deadline=None)
@given(cuts=st.lists(st.integers(0, 10_000), max_size=40), ending=st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_however_an_answer_is_cut_the_usage_and_the_bytes_are_the_same(recorded, index, cuts, ending):
    content_type, data = recorded[index]
    if content_type.startswith("text/"):
        data = data.replace(b"\n", ending)
    for edges in (cuts, range(len(data))) if not cuts else (cuts,):
        delivered, answer = relayed(content_type, data, edges)
        assert (delivered, answer.tokens, answer.final, answer.output_chars) == (data, USED, True, 22)


@given(cuts=st.lists(st.integers(0, 10_000), max_size=40))
def test_a_usage_chunk_that_was_not_asked_for_is_taken_out_however_it_is_cut(recorded, cuts):
    content_type, data = recorded[CALLS.index(CHAT_STREAM)]
    others = [event for event in data.split(b"\n\n") if b"prompt_tokens" not in event]
    delivered, answer = relayed(content_type, data, cuts, hides_usage=True)
    assert (delivered, answer.tokens) == (b"\n\n".join(others), USED)


@settings(deadline=None)
@given(
    kind=st.sampled_from(["text/event-stream", "application/json", "application/vnd.amazon.eventstream", "a/b"]),
    parts=st.lists(st.sampled_from([b"\n", b"\r", b"data:", b'{"usage":', b"{", b"}", b"[", b"\xff", b"\0" * 12])),
    cuts=st.lists(st.integers(0, 1000)),
)
def test_what_cannot_be_read_is_delivered_untouched(kind, parts, cuts):
    delivered, answer = relayed(kind, b"".join(parts), cuts)
    assert (delivered, answer.tokens) == (b"".join(parts), None)


@pytest.mark.parametrize("size", [4096, 999_983, 10**7])
@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_a_huge_answer_is_not_kept_and_its_usage_is_still_read(kind, size):
    usage = {"input_tokens": 5, "output_tokens": 7}
    data = json.dumps({"image": "x" * 3 * streams.MAX_EVENT_BYTES, "usage": usage, "user": None}).encode()
    data = b"data: %s\n\ndata: {}\n\n" % data if kind.startswith("text/") else data
    relay, delivered = UsageRelay(), 0
    relay.begin(200, {"content-type": kind})
    for start in range(0, len(data), size):
        delivered += len(relay.forward(data[start : start + size], start + size >= len(data)))
        assert min(start + size, len(data)) - delivered <= streams.MAX_EVENT_BYTES
    assert (delivered, relay.answer.tokens) == (len(data), Tokens(5, output=7))


def test_a_stream_that_ends_before_its_usage_is_not_final(recorded):
    for content_type, data in recorded:
        if content_type != "application/json":
            pieces = streams.splitter_for(content_type).feed(data)
            events = [piece.event for piece in pieces if piece.event]
            first_text = next(count for count in range(len(events)) if answer_of(*events[:count]).output_chars)
            assert not any(answer_of(*events[:count]).final for count in range(first_text + 1)), events


@pytest.mark.parametrize("count", [-1, "5", None, True, 1e30, float("nan"), [5]])
def test_a_malformed_count_is_ignored(count):
    for key in ("prompt_tokens", "input_tokens", "inputTokens", "promptTokenCount"):
        assert answer_of({"usage": {key: count}}).tokens is None


@pytest.mark.parametrize(
    ("more", "output"),
    [
        ({"total_tokens": 120, "completion_tokens_details": {"reasoning_tokens": 15}}, 20),
        ({"total_tokens": 420, "completion_tokens_details": {"reasoning_tokens": 300}}, 320),
        ({"total_tokens": 420, "prompt_tokens_details": {"cached_tokens": 64}}, 320),
        ({"total_tokens": 420, "cache_read_input_tokens": 250, "cache_creation_input_tokens": 50}, 20),
        ({"total_tokens": 0}, 20),
        ({"total_tokens": None}, 20),
    ],
)
def test_reasoning_is_output_once_wherever_a_chat_answer_counts_it(more, output):
    assert answer_of({"usage": {"prompt_tokens": 100, "completion_tokens": 20, **more}}).tokens.output == output


@pytest.mark.parametrize(
    "usage",
    [
        {
            "input_tokens": 5,
            "cache_creation_input_tokens": 100,
            "cache_creation": {"ephemeral_1h_input_tokens": 70},
        },
        {"inputTokens": 5, "cacheWriteInputTokens": 100, "cacheDetails": [{"ttl": "1h", "inputTokens": 70}]},
    ],
)
def test_what_is_cached_for_an_hour_is_taken_out_of_the_cache_writes(usage):
    assert answer_of({"usage": usage}).tokens == Tokens(5, cache_write=30, cache_write_1h=70)


def test_only_searches_that_were_run_have_a_fee():
    def item(action, status="completed"):
        return {"type": "web_search_call", "status": status, "action": {"type": action}}

    output = [item("search"), item("open_page"), item("search", "failed"), item("search"), None]
    assert answer_of({"output": output, "usage": {"input_tokens": 5}}).tokens == Tokens(5, web_searches=2)


def test_a_finished_call_is_split_among_the_models_that_the_request_named():
    def run(kind, model, output):
        return {"type": kind, "model": model, "input_tokens": 10, "output_tokens": output}

    def charge(*runs):
        answer = answer_of({"usage": {"input_tokens": 10, "output_tokens": 1, "iterations": runs}})
        return reported_charge("main", Prompt(other_models=others), answer)[:2]

    others = (OtherModel("sage", False), OtherModel("spare", True))
    assert charge(run("message", None, 1), run("advisor_message", "sage-2026", 2)) == (
        Tokens(10, output=1),
        {"sage": Tokens(10, output=2)},
    )
    assert charge(run("compaction", None, 5)) == (Tokens(20, output=6), {})
    assert charge(run("message", "main", 0), run("fallback_message", "hidden", 1)) == (
        Tokens(),
        {"spare": Tokens(10, output=1)},
    )


def test_a_call_cut_short_pays_for_its_time_or_what_was_seen_up_to_its_limit():
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90_000}}}
    answer = answer_of(start, {"type": "content_block_delta", "delta": {"text": "word" * 100}})
    for seconds, output in (0.1, 100), (2, 400), (600, 1000):
        charge = Charger().charge("kim", "m", Prompt(5, max_output=1000), answer, seconds, 4096)
        assert charge == Charge(Tokens(10, 90_000, 0, output), {}, estimated=True)


def test_unreported_input_is_as_large_and_as_cached_as_the_callers_last():
    charger, usage = Charger(), {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}}
    charger.charge("kim", "m", Prompt(1250), answer_of({"usage": usage}), 1, 4096)
    assert charger.charge("kim", "m", Prompt(2500), Answer(), 1, 4096).used == Tokens(200, 1800, 0, 200)
    assert charger.charge("lee", "m", Prompt(2500), Answer(), 1, 0).used == Tokens(2500)


def test_what_the_last_call_of_its_size_wrote_to_the_cache_is_taken_as_read():
    charger, usage = Charger(), {"input_tokens": 10, "cache_creation_input_tokens": 990}
    charger.charge("kim", "m", Prompt(1000), answer_of({"usage": usage}), 1, 4096)
    charger.charge("kim", "m", Prompt(50), answer_of({"usage": {"input_tokens": 50}}), 1, 4096)
    assert charger.charge("kim", "m", Prompt(1100), Answer(), 1, 0).used == Tokens(11, 1089)
    assert charger.charge("kim", "m", Prompt(70), Answer(), 1, 0).used == Tokens(70)


def test_the_tools_usage_is_read_beside_a_large_picture():
    tools = {"image_gen": {"input_tokens": 5, "output_tokens": 4160}, "web_search": {"num_requests": 2}}
    body = {"output": "x" * 2 * streams.MAX_EVENT_BYTES, "tool_usage": tools, "usage": {"input_tokens": 7}}
    _, answer = relayed("application/json", json.dumps(body).encode())
    charge = reported_charge("m", Prompt(other_models=(OtherModel("painter", False),)), answer)
    assert charge[:2] == (Tokens(7, web_searches=2), {"painter": Tokens(5, output=4160)})


def test_an_error_before_any_output_costs_nothing_and_a_background_response_its_estimate():
    failed = answer_of({"type": "error", "error": {"type": "overloaded_error"}})
    assert Charger().charge("kim", "m", Prompt(50), failed, 9, 4096) == Charge(Tokens(), {})
    queued = answer_of({"id": "resp_1", "background": True, "status": "queued", "usage": None})
    whole = Charge(Tokens(50, output=4096), {}, estimated=True, reference="resp_1")
    assert Charger().charge("kim", "m", Prompt(50), queued, 0, 4096) == whole


def test_readings_come_from_both_providers_headers():
    assert readings_in(anthropic_caps(1e9, five_hour=0.5, week=3)) == [
        Reading("five_hour", 0.5, False, 1e9),
        Reading("seven_day", 2, True, 1e9),
    ]
    assert readings_in(codex_caps(1e9, week=0.25)) == [
        Reading("five_hour", 0, False, 1e9),
        Reading("seven_day", 0.25, False, 1e9),
    ]
    for junk in ("", "nan", "inf", "-1", "soon"):
        assert readings_in(dict.fromkeys([*anthropic_caps(0), *codex_caps(0)], junk)) == []


def test_the_clients_headers_give_the_tightest_budget_and_stay_plain_text():
    assert client_headers([(9_000_000, 0), (1_050_000, 86_400)], ["é\r\nx: y"], 0.2) == {
        "x-pdp-budget-remaining-usd": "1.050000",
        "x-pdp-budget-resets": "1970-01-02T00:00:00Z",
        "x-pdp-warnings": '["\\u00e9\\r\\nx: y"]',
        "retry-after": "1",
    }
    assert client_headers([], []) == {}


def test_bedrocks_error_event_is_a_frame_that_its_sdk_reads():
    frames = EventStreamBuffer()
    frames.add_data(error_event(Api.BEDROCK, 429, "usage_cap", "Capped."))
    [frame] = frames
    assert (frame.headers[":exception-type"], frame.payload) == ("throttlingException", b'{"message": "Capped."}')
