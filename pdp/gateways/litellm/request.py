"""Every model that a request names. LiteLLM lets a body choose its model in more ways than `model`."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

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
# extra_body is laid over what goes to the provider, after every check and the estimate.
_NOT_IN_EXTRA_BODY = {
    *_OVERRIDES,
    *_FALLBACK_KEYS,
    *("model", "messages", "input", "prompt", "system", "tools", "stream", "stream_options"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "n", "best_of"),
}


class Uncheckable(Exception):
    """Its text is the reason to refuse the request."""


def unmetered(kind: str) -> Uncheckable:
    return Uncheckable(f"policies cannot be enforced on {kind}, and PDP_LITELLM_PASS does not list it")


def named_models(data: Mapping[str, Any], groups: Container[str]) -> list[str]:
    """The request's model, then its fallbacks and its tools' models. `groups` are the router's model names."""
    sent = data["proxy_server_request"]
    extra = data.get("extra_body") or {}
    if not isinstance(extra, dict):
        raise Uncheckable("extra_body must be an object")
    for key in sorted(_OVERRIDES.intersection(sent["body"])):
        raise Uncheckable(f"it sets {key}, which could change the model or its price")
    for key in sorted(_NOT_IN_EXTRA_BODY.intersection(map(str.casefold, extra))):
        raise Uncheckable(f"it sets {key} in extra_body")
    if "x-litellm-disable-callbacks" in sent["headers"]:
        raise Uncheckable("it has the x-litellm-disable-callbacks header, which could keep it from being charged")
    tools = data["tools"] if isinstance(data.get("tools"), list) else []
    models = [
        data.get("model"),
        *(model for key in _FALLBACK_KEYS for model in _fallbacks(data.get(key) or [], groups)),
        *(tool["model"] for tool in tools if isinstance(tool, dict) and "model" in tool),
    ]
    # LiteLLM calls every model of a comma-separated list.
    names = [model for model in models if isinstance(model, str) and model and "," not in model]
    if len(names) < len(models):
        raise Uncheckable("a model must be one name")
    return list(dict.fromkeys(names))


def _fallbacks(entries: Any, groups: Container[str]) -> Iterator[Any]:
    """The router merges an object into the call, so any other key could replace the caller's identity."""
    for entry in entries if isinstance(entries, list) else [None]:
        if isinstance(entry, str):
            yield entry
        elif isinstance(entry, dict) and entry.keys() == {"model"}:
            yield entry["model"]
        elif isinstance(entry, dict) and all(group == "*" or group in groups for group in entry):
            for targets in entry.values():
                yield from _fallbacks(targets, groups)
        else:
            raise Uncheckable("fallbacks must be a list of models, with no other parameters")
