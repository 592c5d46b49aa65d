"""Kinds of call and routes that only LiteLLM has, or that it translates between APIs."""

import time

import pytest

from demo.provider import TEXT, Script, Usage, cost
from harness.policies import allow, rate, usd
from tests.support.apis import CACHED, CHAT, HELLO, MESSAGES, RESPONSES, RICH, most_written, refusal
from tests.support.gateways import GEMINI, GPT, HAIKU, IMAGE, OPUS, SONNET
from tests.support.model_clients import gemini_client, openai_client, prompt

# Endpoints that seem able to reach a provider without the pre-call hook, and are rightly left open.
LEFT_OPEN = {
    # The operator's own checks and tools, whose prompts are not a team's.
    *("health_endpoint", "test_model_connection", "key_health", "test_search_tool_connection", "test_pipeline"),
    *("preview_auto_router_routing", "enrich_policy_template", "enrich_policy_template_stream"),
    # MCP's server, which runs the hook for each tool call and each sampling request.
    *("proxy_mcp_route", "aggregate_mcp_route", "toolset_mcp_route", "dynamic_mcp_route"),
    # Logins and catalogues.
    *("mcp_authorize", "mcp_token", "authorize", "token_endpoint"),
    *("get_mcp_tools", "list_tool_rest_api", "get_marketplace"),
}


@pytest.mark.parametrize("model", [HAIKU, GPT])
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_cursors_route_is_settled_at_its_real_cost(gateway, model, stream):
    team = gateway.team(RICH, allow(model))
    gateway.provider.script = Script(CACHED)
    for key in ("input", "messages"):
        status, text = team.send("/cursor/chat/completions", {"model": model, key: HELLO, "stream": stream})
        assert (status, "mock provider" in text) == (200, True), text
    assert team.send("/cursor/chat/completions", {"model": OPUS, "input": HELLO})[0] == 403
    ledger = gateway.ledger(team)
    assert (ledger.month_micro_usd, ledger.estimated_micro_usd) == (2 * cost(model, CACHED), 0)


@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES], ids=["chat", "responses", "messages"])
def test_a_translated_call_is_charged_exactly_and_stops_when_its_user_does(gateway, api):
    team = gateway.team(RICH)
    for model in (HAIKU, GPT, GEMINI):
        gateway.provider.script = Script(CACHED)
        api.create(team, model=model)
        list(api.create(team, model=model, stream=True))
        ledger = gateway.ledger(team)
        assert ledger.month_micro_usd - ledger.estimated_micro_usd == gateway.provider.billed, model
    for model in (HAIKU, GPT, GEMINI):
        before, began = gateway.charged(team), time.monotonic()
        gateway.provider.script = Script(hang="text")
        api.stop(team, model=model, limit=64_000)
        assert 0 < gateway.charged(team) - before <= 100 + most_written(model, began), model


def test_a_stopped_chat_with_claude_is_charged_the_input_that_claude_reported(gateway):
    team, began = gateway.team(RICH), time.monotonic()
    gateway.provider.script = Script(CACHED, hang="text")
    CHAT.stop(team, model=OPUS, limit=64_000)
    assert 45_050 < gateway.charged(team) <= 45_050 + most_written(OPUS, began)


def test_claude_on_bedrock_stops_when_its_user_does(gateway):
    team = gateway.team(RICH)
    list(MESSAGES.create(team, model="bedrock-haiku", stream=True))
    assert gateway.charged(team) == gateway.provider.billed
    gateway.provider.script = Script(pieces=("Hello", *"abcdefghi" * 100), pace=0.1)
    MESSAGES.stop(team, model="bedrock-haiku")
    assert gateway.ledger(team).estimated_micro_usd > 0
    assert gateway.provider.bill[-1].usage.output < 20


def test_geminis_own_api_is_checked_and_charged(gateway):
    team, other = gateway.team(RICH), gateway.team(allow(HAIKU))
    client, asked = (
        gemini_client(gateway.url, team.key, api_version="v1beta"),
        {"model": GEMINI, "contents": "Hello"},
    )
    gateway.provider.script = Script(CACHED)
    assert client.models.generate_content(**asked).text == TEXT
    assert "".join(chunk.text or "" for chunk in client.models.generate_content_stream(**asked)) == TEXT
    assert gateway.charged(team) == gateway.provider.billed == 2 * cost(GEMINI, CACHED)
    body = {"contents": [{"parts": [{"text": "Hello"}]}]}
    for action in ("generateContent", "streamGenerateContent", "countTokens"):
        assert other.send(f"/v1beta/models/{GEMINI}:{action}", body)[0] == 403
    assert other.send("/utils/token_counter", {"model": GEMINI, "prompt": "Hello"})[0] == 403


@pytest.mark.parametrize("action", ["generateContent", "streamGenerateContent?alt=sse"])
@pytest.mark.parametrize("model", [SONNET, GPT])
def test_geminis_api_in_front_of_another_provider_is_charged_under_the_name_asked_for(gateway, model, action):
    team = gateway.team(RICH, allow(model))
    gateway.provider.script = Script(CACHED)
    body = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
    status, text = team.send(f"/v1beta/models/{model}:{action}", body)
    assert (status, "mock provider" in text) == (200, True), text
    assert gateway.charged(team) == gateway.provider.billed == cost(model, CACHED)
    assert gateway.ledger(team).day_tokens == 410


def test_completions_and_reranking_are_checked_and_charged(gateway):
    team, other = gateway.team(RICH), gateway.team(allow(HAIKU))
    for path, body in [
        ("/v1/completions", {"model": "llama-claude", "prompt": "Hi"}),
        ("/v1/completions", {"model": "llama-claude", "prompt": "Hi", "stream": True}),
        ("/v1/rerank", {"model": "llama-rerank", "query": "Hi", "documents": ["Hello"]}),
    ]:
        assert [each.send(path, body)[0] for each in (team, other)] == [200, 403]
        assert gateway.charged(team) == gateway.provider.billed, body


def test_audio_image_edits_and_moderation_are_checked_and_charged(gateway):
    calls = [
        # Five characters, at $15 a million.
        (75, lambda client: client.audio.speech.create(model="tts-1", voice="alloy", input="Hello")),
        (225, lambda client: client.audio.transcriptions.create(model="gpt-4o-transcribe", file=("a.mp3", b"ID3"))),
        (850, lambda client: client.images.edit(model=IMAGE, prompt="bluer", image=("a.png", b"\x89PNG"))),
        (0, lambda client: client.moderations.create(model="omni-moderation-latest", input="Hello")),
    ]
    team, other, total = gateway.team(RICH, rate(tpm=1)), gateway.team(allow(HAIKU)), 0
    for micro_usd, call in calls:
        assert refusal(call, other.openai).status_code == 403
        call(team.openai)
        total += micro_usd
        ledger = gateway.ledger(team)
        assert (ledger.month_micro_usd, ledger.estimated_micro_usd) == (total, 0)
    assert len(gateway.provider.calls) == len(calls)


def test_pictures_are_reserved_before_they_are_made(gateway):
    images = gateway.team(usd(1)).openai.images
    assert refusal(images.generate, model=IMAGE, prompt="a lighthouse", n=10).status_code == 402
    images.generate(model=IMAGE, prompt="a lighthouse")


def test_a_price_of_zero_in_litellms_config_passes_a_spent_budget(gateway):
    team = gateway.team(usd(0.001))
    gateway.provider.script = Script(Usage(1000))
    CHAT.create(team, model="llama-3")
    assert gateway.charged(team) == 1000
    assert refusal(CHAT.create, team, model="llama-3").status_code == 402
    CHAT.create(team, model="llama-free")
    assert refusal(CHAT.create, team, model="llama-free", extra_body={"fallbacks": [OPUS]}).status_code == 402


@pytest.mark.parametrize("report", [{}, {"prompt_tokens": -5, "input_tokens": -5, "output_tokens": -1}])
@pytest.mark.parametrize("api", [CHAT, MESSAGES], ids=["chat", "messages"])
def test_senseless_usage_is_charged_a_guess(gateway, api, report):
    team = gateway.team(RICH)
    gateway.provider.script = Script(report=report)
    assert TEXT in api.create(team).to_json(warnings=False)
    ledger = gateway.ledger(team)
    assert 0 < ledger.estimated_micro_usd == ledger.month_micro_usd


def test_a_kind_of_call_that_cannot_be_metered_is_refused(gateway):
    for path, body in [
        ("/v1/videos", {"model": GPT, "prompt": "A cat"}),
        ("/queue/chat/completions", prompt(OPUS, priority=0)),
        ("/vllm/chat/completions", prompt("llama-3")),
        ("/anthropic/v1/messages", prompt(OPUS)),
        ("/v1/rag/query", {}),
        ("/v1/assistants", {"model": GPT}),
        ("/threads/1/runs", {}),
    ]:
        status, text = gateway.team().send(path, body)
        assert (status, "PDP_LITELLM_PASS" in text) == (403, True), (path, text)
    assert gateway.provider.calls == []


def test_a_wrong_key_gets_nothing_from_a_guarded_route(gateway):
    counts = openai_client(gateway.url, "sk-unknown").responses.input_tokens
    assert refusal(counts.count, model=GPT, input="Hello").status_code == 401


def test_every_route_that_can_reach_a_provider_is_settled_or_closed(gateway):
    routes = gateway.probe("routes")
    guarded = {(route["path"], *route["methods"]) for route in routes if route["guarded"]}
    reaching = [route for route in routes if route["calls"]]
    assert {"/v1/chat/completions", "/v1/messages/count_tokens", "/v1/rag/query"} <= {r["path"] for r in reaching}
    unchecked = {
        route["endpoint"]: route["calls"]
        for route in reaching
        if not route["hooked"] and (route["path"], *route["methods"]) not in guarded
    }
    assert {name: calls for name, calls in unchecked.items() if name not in LEFT_OPEN} == {}
