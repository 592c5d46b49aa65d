"""Reading a request as LiteLLM will. It lets a body choose its model in more ways than a provider does."""

from collections.abc import Container, Mapping
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple

from pdp.formats.prompts import IMAGE_OUTPUT_TOKENS, Prompt, read_prompt
from pdp.formats.routes import Kind
from pdp.gateways.litellm.proxy import router, unaliased
from pdp.gateways.litellm.sidecar import forbidden

# By LiteLLM's name for the call. Any other is refused, unless it is listed to pass.
KINDS = {
    **dict.fromkeys(("acompletion", "atext_completion", "anthropic_messages"), Kind.GENERATION),
    **dict.fromkeys(("aresponses", "acompact_responses"), Kind.GENERATION),
    **dict.fromkeys(("agenerate_content", "agenerate_content_stream"), Kind.GENERATION),
    **dict.fromkeys(("aembedding", "embeddings", "rerank"), Kind.EMBEDDING),
    **dict.fromkeys(("image_generation", "aimage_edit", "aspeech", "transcription", "moderation"), Kind.MEDIA),
    **dict.fromkeys(("aget_responses", "acancel_responses", "adelete_responses", "alist_input_items"), Kind.LOOKUP),
}

_FALLBACK_KEYS = ("fallbacks", "context_window_fallbacks", "content_policy_fallbacks")
# Each of these picks a model, a price or a route behind the name that was checked.
_OVERRIDES = {
    "azure",
    "context_window_fallback_dict",
    "custom_llm_provider",
    "deployment_id",
    "engine",
    "litellm_params",
    "model_id",
    "models",
    "router_settings_override",
    "specific_deployment",
    "user_config",
}
# extra_body is laid over what goes to the provider, after LiteLLM has routed and priced the call.
_NOT_IN_EXTRA_BODY = {
    *_OVERRIDES,
    *_FALLBACK_KEYS,
    *("model", "messages", "input", "prompt", "system", "tools", "stream", "stream_options"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "n", "best_of"),
}
_MAKE_IMAGES = ("image_generation", "aimage_edit")
_NOT_SENT_ON = ("metadata", "litellm_metadata", "litellm_call_id", "extra_body")

# The largest picture that image models make, and the slowest speech and smallest recordings that are usual.
_PIXELS = 1792 * 1024
_CHARS_PER_SECOND, _BYTES_PER_SECOND = 10, 4000


class Request(NamedTuple):
    kind: Kind
    model: str = ""
    prompt: Prompt = Prompt()
    # How many it may use of what is not priced by the token, by LiteLLM's key for that price.
    units: Mapping[str, float] = {}
    background: bool = False


def read_request(data: Mapping[str, Any], call_type: str) -> Request:
    """`data` is the body, with what the proxy has added. Raises Refusal if its models cannot be told."""
    kind, sent = KINDS[call_type], data["proxy_server_request"]
    if kind is Kind.LOOKUP:
        return Request(kind)
    extra = data.get("extra_body") or {}
    if not isinstance(extra, dict):
        raise forbidden("extra_body must be an object")
    for key in sorted(_OVERRIDES.intersection(sent["body"])):
        raise forbidden(f"it sets {key}, which could change the model or its price")
    for key in sorted(_NOT_IN_EXTRA_BODY.intersection(map(str.casefold, extra))):
        raise forbidden(f"it sets {key} in extra_body")
    if "x-litellm-disable-callbacks" in sent["headers"]:
        raise forbidden("it has the x-litellm-disable-callbacks header, which could keep it from being charged")
    for key in _FALLBACK_KEYS:
        _check_fallbacks(data.get(key) or [], router().model_names)
    keys = (*sent["body"], *_FALLBACK_KEYS, "max_tokens")
    prompt = read_prompt({key: data[key] for key in keys if key in data and key not in _NOT_SENT_ON} | extra)
    model = data.get("model")
    # LiteLLM calls every model of a comma-separated list.
    if not isinstance(model, str) or not model or "," in model + "".join(each.name for each in prompt.other_models):
        raise forbidden("a model must be one name")
    if prompt.unchecked:
        raise forbidden(prompt.unchecked)
    others = tuple(other._replace(name=unaliased(other.name)) for other in prompt.other_models)
    prompt = prompt._replace(other_models=others)
    if call_type in _MAKE_IMAGES:
        prompt = prompt._replace(max_output=IMAGE_OUTPUT_TOKENS)
    return Request(kind, unaliased(model), prompt, _units(data, call_type, prompt), bool(data.get("background")))


def _check_fallbacks(entries: Any, groups: Container[str]) -> None:
    """The router merges an object into the call, so any other key could replace the caller's identity."""
    for entry in entries if isinstance(entries, list) else [None]:
        if isinstance(entry, str) or (isinstance(entry, dict) and entry.keys() == {"model"}):
            continue
        if not (isinstance(entry, dict) and all(group == "*" or group in groups for group in entry)):
            raise forbidden("fallbacks must be a list of models, with no other parameters")
        for targets in entry.values():
            _check_fallbacks(targets, groups)


def _units(data: Mapping[str, Any], call_type: str, prompt: Prompt) -> dict[str, float]:
    units: dict[str, float] = {"input_cost_per_request": 1}
    match call_type:
        case _ if call_type in _MAKE_IMAGES:
            each = {"input_cost_per_image": 1, "output_cost_per_image": 1, "input_cost_per_pixel": _PIXELS}
            each |= {"output_cost_per_pixel": _PIXELS}
            units |= {key: prompt.answers * count for key, count in each.items()}
        case "aspeech":
            chars = len(str(data.get("input", "")))
            units |= {"input_cost_per_character": chars, "output_cost_per_second": chars / _CHARS_PER_SECOND}
        case "transcription" if isinstance(file := data.get("file"), BytesIO):
            units["input_cost_per_second"] = file.getbuffer().nbytes / _BYTES_PER_SECOND
        case "rerank":
            with suppress(TypeError):  # One query covers a hundred documents.
                units["input_cost_per_query"] = 1 + len(data.get("documents", ())) // 100
    return units
