"""The mock provider, read by each provider's own SDK, since every charge in the gateways' tests rests on it."""

import json

import pytest

from demo.provider import TEXT, Provider, Script, Usage, cost
from harness.waiting import eventually
from tests.support.model_clients import anthropic_client, bedrock_client, gemini_client, openai_client, prompt

USED = Usage(input=100, cache_read=2000, cache_write=0, output=40)


@pytest.fixture
def provider():
    with Provider() as provider:
        provider.script = Script(USED)
        yield provider


def test_openai_reads_its_answers(provider):
    client = openai_client(provider.url, "key")
    *_, last = client.chat.completions.create(
        **prompt("gpt-5", stream=True, stream_options={"include_usage": True})
    )
    for usage in last.usage, client.chat.completions.create(**prompt("gpt-5")).usage:
        assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (2100, 2000)
    assert not any(chunk.usage for chunk in client.chat.completions.create(**prompt("gpt-5", stream=True)))
    with client.responses.stream(model="gpt-5", input="Hello") as stream:
        assert stream.get_final_response().output_text == TEXT
    queued = client.responses.create(model="gpt-5", input="Hello", background=True)
    assert (queued.usage, client.responses.retrieve(queued.id).usage.input_tokens) == (None, 2100)
    assert client.responses.compact(model="gpt-5", input="Hello").usage.output_tokens == 40
    assert client.responses.input_tokens.count(model="gpt-5", input="Hello").input_tokens == 2100
    assert provider.billed == 6 * (125 + 250 + 400)
    assert client.audio.transcriptions.create(model="gpt-4o-transcribe", file=b"\xff\x00").text == TEXT
    assert provider.bill[-1].model == "gpt-4o-transcribe"


def test_anthropic_reads_its_answers(provider):
    provider.script = Script(Usage(1000, output=100), {"claude-opus-4-6": Usage(50_000, output=2000)})
    with anthropic_client(provider.url, "key").beta.messages.stream(**prompt("claude-sonnet-4-6")) as stream:
        usage = stream.get_final_message().usage
    assert (usage.output_tokens, usage.iterations[1].input_tokens, provider.billed) == (100, 50_000, 304_500)


def test_gemini_reads_its_answers(provider):
    client, asked = gemini_client(provider.url, "key"), {"model": "gemini-2.5-flash", "contents": "Hello"}
    *_, last = client.models.generate_content_stream(**asked)
    for usage in last.usage_metadata, client.models.generate_content(**asked).usage_metadata:
        assert (usage.prompt_token_count, usage.candidates_token_count + usage.thoughts_token_count) == (2100, 40)
    assert client.models.count_tokens(**asked).total_tokens == 2100
    assert provider.billed == 2 * (30 + 60 + 100)


def test_bedrock_reads_its_answers(provider):
    client, model = bedrock_client(provider.url, "key"), "anthropic.claude-haiku-4-5-20251001-v1:0"
    asked = {"modelId": model, "messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
    *_, last = client.converse_stream(**asked)["stream"]
    for usage in last["metadata"]["usage"], client.converse(**asked)["usage"]:
        assert (usage["inputTokens"], usage["cacheReadInputTokens"]) == (100, 2000)
    first, *_ = client.invoke_model_with_response_stream(modelId=model, body="{}")["body"]
    assert json.loads(first["chunk"]["bytes"])["type"] == "message_start"
    assert provider.bill == [(model, USED, 100 + 200 + 200)] * 3


def test_a_client_that_leaves_is_billed_for_the_input_and_the_output_so_far(provider):
    provider.script = Script(USED, hang="text")
    with anthropic_client(provider.url, "key").messages.stream(**prompt("claude-haiku-4-5")) as stream:
        next(stream.text_stream)
    assert eventually(lambda: provider.billed) == 100 + 200 + 20 * 5


def test_long_prompts_and_priority_cost_more():
    assert cost("gpt-5.4", Usage(272_000)) == 680_000
    assert cost("gpt-5.4", Usage(300_000)) == 1_500_000
    assert cost("gpt-5", Usage(output=100), "priority") == 2000
