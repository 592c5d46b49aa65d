"""Each provider's way of reporting what a call used. The answers are made up, in the providers' forms."""

import json
from math import isnan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdp.config.entries import Envoy
from pdp.core.providers import provider_of
from pdp.formats.answers import MOST_TOKENS, Answer
from pdp.formats.charges import InputHistory
from pdp.formats.life import ModelCall
from pdp.formats.routes import Kind, route_of
from pdp.formats.streams import JsonLines
from pdp.price_list import quote
from pdp.server.envoy.request import Head, provider_named
from pdp.units import Units

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI, INVOKE = "/v1beta/models/m:generateContent", "/model/m/invoke"
VERTEX = "/v1/projects/p/locations/europe-west4/publishers/google/models"
COUNTED = {"prompt_tokens": 100, "completion_tokens": 20}
BILLED = {"billed_units": {"input_tokens": 100, "output_tokens": 20}, "tokens": {"input_tokens": 600}}
GEMINIS = {"promptTokenCount": 100, "candidatesTokenCount": 20}
STOP = {"finishReason": "STOP"}


def settled(path, *events, request=None, headers=None):
    reader = route_of("POST", path).reader
    call = ModelCall("m", reader.prompt(request or {}), "kim", InputHistory(), 4096)
    call.sent_at, call.answer.begun = 0, True
    for event in events:
        reader.read(event, call.answer)
    reader.read_headers(headers or {}, call.answer)
    return call.settlement(0)


def share(*arguments, **options):
    settlement = settled(*arguments, **options)
    assert not settlement.estimated, settlement
    return settlement.shares[0]


def usual(**more):
    return Units({"input_tokens": 100, "output_tokens": 20} | more)


def chat(**usage):
    return CHAT, [{"usage": COUNTED | usage}]


def modalities(**counts):
    return [{"modality": name, "tokenCount": count} for name, count in counts.items()]


def grounded(*queries):
    return {"candidates": [{"groundingMetadata": {"webSearchQueries": list(queries)}}]}


def item(kind, **more):
    return {"type": f"{kind}_call", "status": "completed", **more}


def response(*output, **more):
    return {"output": list(output), "usage": {"input_tokens": 100, "output_tokens": 20}, **more}


REPORTS = {
    "Mistral's cache": (*chat(num_cached_tokens=64), usual(cache_read_tokens=64)),
    "reasoning that only the total counts, and as much cache": (
        *chat(total_tokens=184, cached_tokens=64, completion_tokens_details={"reasoning_tokens": 64}),
        usual(cache_read_tokens=64, output_tokens=84, output_reasoning_tokens=64),
    ),
    "DeepSeek's cache": (*chat(prompt_cache_hit_tokens=64), usual(cache_read_tokens=64)),
    "a cache both written and read": (
        *chat(prompt_tokens_details={"cached_tokens": 90, "cache_write_tokens": 90}),
        usual(cache_read_tokens=90, cache_write_tokens=10),
    ),
    "a cache that the prompt leaves out": (
        *chat(prompt_tokens_details={"cached_tokens": 300}),
        usual(input_tokens=400, cache_read_tokens=300),
    ),
    "sound by its length": (
        *chat(prompt_audio_seconds=4, total_tokens=495, prompt_tokens_details={"audio_tokens": 375}),
        usual(audio_seconds=4, input_audio_seconds=4),
    ),
    "Groq's stream": (CHAT, [{"choices": [{"finish_reason": "stop"}], "x_groq": {"usage": COUNTED}}], usual()),
    "Cohere's chat": ("/v2/chat", [{"message": {"content": [{"text": "Hi"}]}, "usage": BILLED}], usual()),
    "Cohere's stream": (
        "/v2/chat",
        [{"delta": {"message": {"content": {"text": "Hi"}}}}, {"type": "message-end", "delta": {"usage": BILLED}}],
        usual(),
    ),
    "Cohere's first stream": ("/v1/chat", [{"text": "Hi"}, {"response": {"text": "Hi", "meta": BILLED}}], usual()),
    "OpenAI's chat on Cohere's path": ("/v1/chat", [{"choices": [], "usage": COUNTED}], usual()),
    "Cohere's embeddings": ("/v2/embed", [{"meta": {"billed_units": {"input_tokens": 4}}}], {"input_tokens": 4}),
    "reranking": ("/v2/rerank", [{"meta": {"billed_units": {"search_units": 2}}}], {"rerank_searches": 2}),
    "reranking by the token": ("/v1/rerank", [{"usage": {"total_tokens": 17}}], {"input_tokens": 17}),
    "pages": ("/v1/ocr", [{"usage_info": {"pages_processed": 3}}], {"input_document_pages": 3}),
    "a transcript's length": (
        "/v1/audio/transcriptions",
        [{"text": "Hi", "duration": 8.2}],
        {"audio_seconds": 9, "input_audio_seconds": 9},
    ),
    "a picture from a picture": (
        "/v1/images/edits",
        [{"usage": {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"image_tokens": 70}}}],
        usual(input_image_tokens=70, output_image_tokens=20, output_images=1),
    ),
    "file search": (RESPONSES, [response(item("file_search"))], usual(storage_searches=1)),
    "one container used twice": (
        RESPONSES,
        [response(*[item("code_interpreter", container_id="c1")] * 2)],
        usual(code_executions=1),
    ),
    "the older search tool": (
        RESPONSES,
        [response(item("web_search"), tools=[{"type": "web_search_preview"}])],
        usual(web_searches=1, preview_web_searches=1),
    ),
    **{
        f"a streamed search that is listed {len(again)} more times": (
            RESPONSES,
            [{"type": "response.output_item.done", "item": item("web_search")}, {"response": response(*again)}],
            usual(web_searches=1),
        )
        for again in ([], [item("web_search")])
    },
    "Gemini's modalities": (
        GEMINI,
        [
            {
                "usageMetadata": GEMINIS
                | {"promptTokensDetails": modalities(TEXT=10, AUDIO=50, DOCUMENT=40)}
                | {"cachedContentTokenCount": 30, "cacheTokensDetails": [{"modality": 4, "tokenCount": 30}]}
            }
        ],
        usual(input_audio_tokens=50, input_image_tokens=40, cache_read_tokens=30, cache_audio_read_tokens=30),
    ),
    "Gemini's distinct queries": (
        GEMINI,
        [grounded("", "a"), grounded("a", "b"), {"candidates": [STOP], "usageMetadata": GEMINIS}],
        usual(web_searches=2),
    ),
    "Vertex AI's embeddings": (
        f"{VERTEX}/text-embedding-005:predict",
        [{"predictions": [{"embeddings": {"statistics": {"token_count": 5}}}] * 2}],
        {"input_tokens": 10},
    ),
    "a picture held back": (
        f"{VERTEX}/imagen:predict",
        [{"predictions": [{"mimeType": "image/png"}, {"raiFilteredReason": "no"}]}],
        {"output_images": 1},
    ),
    "an interaction": (
        "/v1beta/interactions",
        [
            {"event_type": "step.delta", "delta": {"type": "text", "text": "Hi"}},
            {
                "event_type": "interaction.completed",
                "interaction": {
                    "status": "completed",
                    "usage": {"total_input_tokens": 70, "total_tool_use_tokens": 30, "total_cached_tokens": 8}
                    | {"total_output_tokens": 5, "total_thought_tokens": 15}
                    | {"input_tokens_by_modality": [{"modality": "audio", "tokens": 9}]}
                    | {"grounding_tool_count": [{"type": "google_search", "count": 2}]},
                },
            },
        ],
        usual(cache_read_tokens=8, input_audio_tokens=9, web_searches=2),
    ),
    "Nova's cache": (
        INVOKE,
        [{"usage": {"inputTokens": 30, "outputTokens": 20, "cacheReadInputTokenCount": 70}}],
        usual(cache_read_tokens=70),
    ),
    "Bedrock's count over the model's": (
        INVOKE,
        [
            {
                "type": "message_delta",
                "usage": {"input_tokens": 30, "cache_read_input_tokens": 70, "output_tokens": 99},
            },
            {
                "type": "message_stop",
                "amazon-bedrock-invocationMetrics": {"inputTokenCount": 30, "outputTokenCount": 20},
            },
        ],
        usual(cache_read_tokens=70),
    ),
}


@pytest.mark.parametrize(("path", "events", "used"), REPORTS.values(), ids=REPORTS)
def test_what_a_provider_reports(path, events, used):
    assert share(path, *events).units == used


def test_bedrocks_headers_count_the_cache_too():
    counts = {"input": "30", "cache-read-input": "70", "output": "20"}
    headers = {f"x-amzn-bedrock-{kind}-token-count": text for kind, text in counts.items()}
    assert share(INVOKE, {"usage": {"inputTokens": 30}}, headers=headers).units == usual(cache_read_tokens=70)


@pytest.mark.parametrize(
    "request_",
    [
        {"tools": [{"type": "code_interpreter", "container": "c1"}]},
        {"input": [item("code_interpreter", container_id="c1")]},
    ],
)
def test_a_container_that_the_request_names_is_not_paid_for_again(request_):
    assert (
        share(RESPONSES, response(item("code_interpreter", container_id="c1")), request=request_).units == usual()
    )


@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        ({}, None),
        ({"cost": 0}, 0),
        ({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.25}}, 0.5),
        ({"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.25}}, 0.75),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 5 * 10**9}, 0.5),
    ],
)
def test_the_cost_that_a_provider_states(usage, dollars):
    assert share(CHAT, {"usage": COUNTED | usage}).stated_usd == dollars
    assert share(MESSAGES, {"usage": {"input_tokens": 100} | usage}).stated_usd == dollars
    assert settled(CHAT, {"usage": {"prompt_tokens": 0} | usage}).shares[0].stated_usd == dollars


@pytest.mark.parametrize("echoed", [None, "gpt-image-1"])
def test_an_image_tool_that_names_no_model_is_reserved_and_charged_at_an_image_models_price(echoed):
    request = {"tools": [{"type": "image_generation"}]}
    prompt = route_of("POST", RESPONSES).reader.prompt(request)
    _, reserved = ModelCall("m", prompt, "kim", InputHistory(), 1).estimate().shares
    assert (reserved.model, reserved.units["output_tokens"]) == ("gpt-image-2.6-sunburst", 6240)
    drawn = {"image_gen": {"input_tokens": 0, "output_tokens": 1000}}
    answer = response(tool_usage=drawn, tools=[{"type": "image_generation", "model": echoed}])
    own, painter = settled(RESPONSES, answer, request=request).shares
    assert own.units == usual()
    price = quote(painter.answered_model or painter.model, 1.8e9).price
    assert (painter.model, price.cost(painter.units)) == (reserved.model, 40_000 if echoed else 30_000)


def test_a_choice_of_the_image_tool_does_not_name_the_default_model():
    choice = {"type": "allowed_tools", "tools": [{"type": "image_generation"}]}
    request = {"tools": [{"type": "image_generation", "model": "ours"}], "tool_choice": choice}
    assert [each.name for each in route_of("POST", RESPONSES).reader.prompt(request).other_models] == ["ours"]


def test_pictures_that_no_usage_counts_are_charged_by_their_quality_and_size():
    request, picture = {"tools": [{"type": "image_generation", "model": "ours"}]}, {"type": "image_generation_call"}
    output = [picture | {"quality": "low", "size": "1024x1536"}, picture, picture | {"status": "failed"}]
    own, painter = settled(RESPONSES, response() | {"output": output}, request=request).shares
    assert (own.units, painter.model, painter.answered_model) == (usual(), "ours", "")
    assert painter.units == {"output_tokens": 408 + 4160, "output_image_tokens": 408 + 4160}
    done = {"type": "response.output_item.done", "output_index": 0, "item": output[0]}
    assert settled(RESPONSES, done, request=request).shares[1].units["output_image_tokens"] == 408


def test_only_an_api_that_can_run_in_the_background_is_taken_to():
    paths = RESPONSES, "/v1beta/interactions", CHAT, MESSAGES, "/v1/images/generations"
    taken = [route_of("POST", path).reader.prompt({"background": True}).background for path in paths]
    assert taken == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("/together/v1", "huggingface_together"),
        ("/novita/v3/openai", "huggingface_novita"),
        ("/groq/openai/v1", "huggingface_groq"),
        ("/v1", "huggingface"),
    ],
)
def test_the_path_tells_whom_a_router_passes_the_call_to_and_changes_no_other_provider(path, kind):
    head, hosts = Head.of("POST", f"{path}/chat/completions", {}), ("router.huggingface.co", "api.openai.com")
    named = [provider_named({"provider": host}, head, Envoy()) for host in hosts]
    assert [provider_of(name).kind for name in named] == [kind, "openai"]


@pytest.mark.parametrize("cost", [-1, "0.5", True, [], 10**400, {"total_cost": None}])
def test_a_stated_cost_that_is_no_amount_is_passed_on_as_that(cost):
    assert isnan(share(CHAT, {"usage": COUNTED | {"cost": cost}}).stated_usd)


@pytest.mark.parametrize(
    "usage",
    [
        {"completion_tokens": MOST_TOKENS + 1},
        {"prompt_tokens_details": {"cached_tokens": -1}},
        {"completion_tokens_details": {"audio_tokens": "5"}},
        {"server_tool_use": {"web_search_requests": 10**6}},
        {"prompt_tokens_details": [5]},
    ],
)
def test_one_absurd_count_makes_the_charge_a_guess_and_is_named(usage):
    settlement = settled(CHAT, {"usage": COUNTED | usage}, request={"messages": "Hello there"})
    assert (settlement.estimated, settlement.shares[0].units) == (True, {"input_tokens": 4})
    assert settlement.fault


def test_the_model_tier_and_region_are_those_of_the_answer():
    asked = {"service_tier": "flex", "inference_geo": "us"}
    usage = {"input_tokens": 5, "inference_geo": "global", "speed": "fast"}
    used = share(MESSAGES, {"model": "m-2026", "usage": usage}, request=asked)
    assert (used.answered_model, used.service_tier, used.region) == ("m-2026", "fast", "global")
    assert share(CHAT, {"usage": COUNTED}, request=asked).service_tier == ""
    assert share(GEMINI, {"usageMetadata": GEMINIS | {"trafficType": 4}}).service_tier == "flex"
    assert route_of("POST", f"{VERTEX}/m:generateContent").region == "europe-west4"


@pytest.mark.parametrize(
    ("provider", "target", "fields", "asked"),
    [
        ("", CHAT, {}, True),
        ("api.openai.com", CHAT, {}, True),
        ("api.mistral.ai", CHAT, {}, False),
        ("", CHAT, {"model": "codestral-latest"}, False),
        ("ours", CHAT, {"model": "codestral-latest"}, True),
        ("", CHAT, {"model": "mistralai/Mistral-Small"}, True),
        ("azure", "/models/chat/completions", {"model": "Mistral-large"}, False),
        ("azure", "/models/chat/completions?api-version=2024-05-01-preview", {}, True),
        ("", "/openai/deployments/d/chat/completions?api-version=2024-10-21", {}, True),
        ("", "/openai/deployments/d/chat/completions?api-version=2024-10-21", {"data_sources": [{}]}, False),
        ("", "/openai/deployments/d/chat/completions?api-version=2024-02-01", {}, True),
        ("", "/v2/chat", {}, False),
        ("ours", f"{CHAT}?api-version=1", {"model": "codestral-latest"}, True),
        ("ours", "/models/chat/completions?api-version=1", {"model": "codestral-latest"}, False),
        ("ours", CHAT, {"stream": "true"}, True),
        ("ours", CHAT, {"stream": 1, "stream_options": "none"}, True),
        ("api.openai.com", f"{CHAT}?x=/publishers/mistralai/", {}, True),
        ("api.deepseek.com", f"{CHAT}?api-version=2023-05-15", {"data_sources": [{}]}, True),
        ("azure", "/openai/deployments/d/chat/completions?api-version=2024-10-21&x=api-version=2023", {}, True),
    ],
)
def test_usage_is_asked_for_only_where_that_is_accepted(provider, target, fields, asked):
    fields, route = {"model": "m", "stream": True} | fields, route_of("POST", path := target.partition("?")[0])
    changed = route.reader.asking_for_usage(json.dumps(fields).encode(), fields, provider, path, fields["model"])
    assert (route.kind, changed is not None) == (Kind.GENERATION, asked)


@given(cut=st.integers(0, 40))
def test_lines_of_json_are_read_however_they_are_cut(cut):
    data, lines = b'{"text": "a"}\n{"text": "b"}\n\n{"text": "c"}', JsonLines()
    pieces = [*lines.feed(data[:cut]), *lines.feed(data[cut:]), *lines.end()]
    assert b"".join(piece.raw for piece in pieces) == data
    assert [piece.event["text"] for piece in pieces if piece.event] == ["a", "b", "c"]


def _keys_in(value):
    if isinstance(value, dict):
        yield from value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys_in(inner)


KEYS = st.sampled_from(sorted({*_keys_in([events for _, events, _ in REPORTS.values()]), "parameters", "input"}))
LEAVES = st.none() | st.floats() | st.integers() | st.sampled_from(["", "completed", "AUDIO"])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=12)


@given(st.dictionaries(KEYS, VALUES))
def test_no_json_makes_a_reader_raise(event):
    for path in {path for path, _, _ in REPORTS.values()} | {MESSAGES, "/v1/audio/speech"}:
        reader = route_of("POST", path).reader
        reader.read(event, Answer())
        assert all(count >= 0 for count in settled(path, event, request=event).shares[0].units.values())
