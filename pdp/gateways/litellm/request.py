"""Reading a request as LiteLLM will. It lets a body choose its model in more ways than a provider does."""

from collections.abc import Container, Mapping
from io import BytesIO
from typing import Any, NamedTuple

from pdp.formats.prompts import Prompt
from pdp.formats.routes import Kind, Route, route_of
from pdp.formats.traces import Trace, trace_of
from pdp.gateways.litellm.proxy import providers_id, router, unaliased
from pdp.gateways.litellm.sidecar import forbidden

# By LiteLLM's name for the call, a provider's call of that kind. Any other is refused, unless listed to pass.
ROUTES = {
    call_type: route_of(*line.split())
    for line, call_types in {
        "POST /chat/completions": ("acompletion", "atext_completion"),
        "POST /messages": ("anthropic_messages",),
        "POST /responses": ("aresponses", "acompact_responses"),
        "POST /v1/models/any:generateContent": ("agenerate_content", "agenerate_content_stream"),
        "POST /embeddings": ("aembedding", "embeddings"),
        "POST /rerank": ("rerank",),
        "POST /ocr": ("aocr",),
        "POST /moderations": ("moderation",),
        "POST /images/generations": ("image_generation", "aimage_edit"),
        "POST /audio/speech": ("aspeech",),
        "POST /audio/transcriptions": ("transcription",),
        "GET /responses/any": ("aget_responses", "acancel_responses", "adelete_responses", "alist_input_items"),
    }.items()
    for call_type in call_types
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
_NOT_SENT_ON = ("metadata", "litellm_metadata", "litellm_call_id", "extra_body")


class ProxyRequest(NamedTuple):
    route: Route
    model: str = ""
    prompt: Prompt = Prompt()
    streamed: bool = False
    trace: Trace = Trace()


def read_request(data: Mapping[str, Any], call_type: str) -> ProxyRequest:
    """`data` is the body, with what the proxy has added. Raises Refusal if its models cannot be told."""
    route, sent = ROUTES[call_type], data["proxy_server_request"]
    if route.kind is Kind.LOOKUP:
        return ProxyRequest(route)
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
    fields = {key: data[key] for key in keys if key in data and key not in _NOT_SENT_ON} | extra
    if isinstance(file := data.get("file"), BytesIO):
        fields["file"] = {"type": "file", "data": file.getvalue()}
    if isinstance(earlier := fields.get("previous_response_id"), str):
        fields["previous_response_id"] = providers_id(earlier)
    prompt = route.reader.prompt(fields)
    model = data.get("model")
    # LiteLLM calls every model of a comma-separated list.
    if not isinstance(model, str) or not model or "," in model + "".join(each.name for each in prompt.other_models):
        raise forbidden("a model must be one name")
    if prompt.unchecked:
        raise forbidden(prompt.unchecked)
    others = tuple(other._replace(name=unaliased(other.name)) for other in prompt.other_models)
    trace = trace_of(sent["headers"], route.kind)
    streamed = data.get("stream") is True or call_type.endswith("_stream")
    return ProxyRequest(route, unaliased(model), prompt._replace(other_models=others), streamed, trace)


def _check_fallbacks(entries: Any, groups: Container[str]) -> None:
    """The router merges an object into the call, so any other key could replace the caller's identity."""
    for entry in entries if isinstance(entries, list) else [None]:
        if isinstance(entry, str) or (isinstance(entry, dict) and entry.keys() == {"model"}):
            continue
        if not (isinstance(entry, dict) and all(group == "*" or group in groups for group in entry)):
            raise forbidden("fallbacks must be a list of models, with no other parameters")
        for targets in entry.values():
            _check_fallbacks(targets, groups)
