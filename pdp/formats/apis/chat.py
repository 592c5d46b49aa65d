"""OpenAI's chat and completions, as OpenAI and its many imitators serve them."""

import json
import re
from urllib.parse import unquote_plus

from pdp.formats.answers import MOST_USES, Answer, Json, count, stated_cost, text_in
from pdp.formats.apis import ModelApi
from pdp.formats.apis.anthropic import report_tokens
from pdp.formats.text_events import text_event
from pdp.units import Units

_OUTPUT = frozenset(
    (
        *("delta", "message", "content", "text", "refusal", "tool_calls", "function", "arguments"),
        *("thinking", "reasoning", "reasoning_content"),
    )
)
_MODALITIES = ("audio_tokens", "image_tokens", "video_tokens")
_MISTRALS_MODEL = re.compile(r"[a-z-]*[sx]tral-[^/:]*", re.IGNORECASE)
_DEPLOYMENTS = "/openai/deployments/"
# Azure's first stable API version whose streams can report usage.
_AZURE_WITH_USAGE = "2024-10-21"
_FIRST_AZURE_PREVIEW_WITH_USAGE = "2024-07"


class ChatApi(ModelApi):
    only_text = text_event(
        '{<"choices":[{<"delta":{"content":TEXT}>}]>}',
        "id object created model index logprobs finish_reason service_tier system_fingerprint obfuscation",
    )

    def asking_for_usage(self, body: bytes, fields: Json, provider: str, path: str, model: str) -> bytes | None:
        options = fields["stream_options"] if isinstance(fields.get("stream_options"), dict) else {}
        # Some servers also stream for 1 or "true".
        if fields.get("stream") in (None, False, "false") or options.get("include_usage") is True:
            return None
        if _refuses_stream_options(fields, provider.lower(), path, model):
            return None
        if "stream_options" in fields:
            return json.dumps({**fields, "stream_options": {**options, "include_usage": True}}).encode()
        # Much faster than writing a long prompt out again.
        return b"".join((memoryview(body)[: body.rindex(b"}")], b',"stream_options":{"include_usage":true}}'))

    def query_for_usage(self, path: str, query: str) -> str:
        if not path.startswith(_DEPLOYMENTS):
            return query
        pairs = {pair: [*map(unquote_plus, pair.partition("="))] for pair in query.split("&")}
        versions = {pair: value for pair, (key, _, value) in pairs.items() if key.lower() == "api-version"}
        if min(versions.values(), default=_AZURE_WITH_USAGE) >= _FIRST_AZURE_PREVIEW_WITH_USAGE:
            return query
        return "&".join([*(pair for pair in pairs if pair not in versions), f"api-version={_AZURE_WITH_USAGE}"])

    def is_only_usage(self, event: Json) -> bool:
        return bool(event.get("usage")) and event.get("choices") == []

    def _read(self, event: Json, answer: Answer) -> None:
        choices = event.get("choices") or []
        # Nearly every chunk is one piece of the answer's text.
        if len(choices) == 1 and len(delta := choices[0].get("delta") or {}) == 1 and "content" in delta:
            answer.wrote(text_in(delta["content"], _OUTPUT))
        elif text := text_in(choices, _OUTPUT):
            delta = choices[0].get("delta") or {}
            answer.wrote(text, bool(delta.get("reasoning_content") or delta.get("reasoning")))
        if usage := event.get("usage") or ("x_groq" in event and event["x_groq"].get("usage")):
            # Some servers send a running count with every chunk.
            final = all(
                each.get("finish_reason")
                or ("delta" not in each and "message" in each)
                or not text_in(each, _OUTPUT)
                for each in choices
            )
            report_usage(answer, event, usage, final=final or event.get("object") == "text.completion")


def _refuses_stream_options(fields: Json, provider: str, path: str, model: str) -> bool:
    """Mistral's servers report usage unasked, also on Azure and Vertex AI. Azure's On Your Data reports none.

    A call with no usage is charged a guess, so no query or field may make another provider pass for one.
    """
    is_deployment = path.startswith(_DEPLOYMENTS)
    if "mistral" in provider or "/publishers/mistralai/" in path:
        return True
    is_azure = "azure" in provider or is_deployment or path == "/models/chat/completions"
    if (is_azure or not provider) and _MISTRALS_MODEL.fullmatch(model):
        return True
    return is_deployment and bool(fields.get("data_sources"))


def report_usage(answer: Answer, whole: Json, usage: Json, *, final: bool = True) -> None:
    """For any of OpenAI's APIs."""
    # As LiteLLM gives Gemini's.
    if searches := count(usage.get("prompt_tokens_details") or {}, "web_search_requests", most=MOST_USES):
        answer.tool_uses = answer.tool_uses.replace(web_searches=searches)
    report_tokens(answer, whole, usage, tokens_in(usage), final=final)


def tokens_in(usage: Json) -> Units:
    """Chat says "prompt" and "completion" where OpenAI's other APIs say "input" and "output"."""
    read, wrote = ("prompt", "completion") if "prompt_tokens" in usage else ("input", "output")
    if f"{read}_tokens" not in usage:
        # Rerankers give only a total, and xAI's pictures only a cost.
        return Units(input_tokens=count(usage, "total_tokens", needed=stated_cost(usage) is None))
    inputs, outputs = (
        usage.get(f"{side}_tokens_details") or usage.get(f"{side}_token_details") or {} for side in (read, wrote)
    )
    prompt, output = count(usage, f"{read}_tokens", needed=True), count(usage, f"{wrote}_tokens")
    cached, written = _cache_counts(usage, inputs)
    units = Units()
    if inputs:
        units |= {f"input_{key}": count(inputs, key) for key in _MODALITIES}
    if outputs:
        units |= {f"output_{key}": count(outputs, key) for key in (*_MODALITIES, "reasoning_tokens")}
    # What only the total counts.
    beyond = max(0, count(usage, "total_tokens") - prompt - output)
    if seconds := count(usage, "prompt_audio_seconds"):
        # Mistral bills sound by its length, and leaves it out of the prompt's tokens.
        units |= {"input_audio_tokens": 0, "audio_seconds": seconds, "input_audio_seconds": seconds}
    elif beyond != units["output_reasoning_tokens"] and beyond in (cached, written, cached + written):
        prompt += beyond
    elif "completion_tokens" in usage:
        # xAI and Gemini bill reasoning, but count it only there.
        output += beyond
    prompt += cached if cached > prompt else 0
    # OpenRouter counts a cache that Gemini made for this very call as both written and read.
    written = min(written, prompt - cached)
    for_an_hour = count(inputs.get("cache_creation_token_details") or {}, "ephemeral_1h_input_tokens")
    units |= {
        "cache_read_tokens": cached,
        "cache_write_tokens": written,
        "cache_write_1h_tokens": min(written, for_an_hour),
    }
    parts = {unit: min(output, n) if unit.startswith("output") else n for unit, n in units.items() if n}
    return Units(parts, input_tokens=prompt, output_tokens=output)


def _cache_counts(usage: Json, inputs: Json) -> tuple[int, int]:
    """Read and written: as OpenAI gives them, or else Mistral, DeepSeek, Moonshot or a gateway to Anthropic."""
    elsewhere = ("num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens")
    read = count(inputs, "cached_tokens") or max(count(usage, key) for key in elsewhere)
    written = count(inputs, "cache_write_tokens") or count(inputs, "cache_creation_tokens")
    return read, written or count(usage, "cache_creation_input_tokens")
