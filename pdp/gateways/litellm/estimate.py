"""What a request may cost, by LiteLLM's own token counter and prices."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import ceil
from typing import Any, NamedTuple

from litellm import token_counter  # type: ignore[import-not-found]

_TEXT_KEYS = ("system", "instructions", "input", "prompt", "tools")
_OUTPUT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# Far above any real request. It keeps a product of two such numbers within what the sidecar accepts.
_MOST = 10**6


class Usage(NamedTuple):
    tokens: int
    micro_usd: int


def micro_usd(dollars: float) -> int:
    """Rounded up, so that many small calls are not free, but only after dropping floating point's noise."""
    return ceil(round(dollars * 1e6, 6))


def estimate(data: Mapping[str, Any], models: Sequence[str], router: Any, default_output: int) -> Usage:
    """For the dearest of the models."""
    counted = _input_tokens(data)
    asked = _largest(data, _OUTPUT_KEYS) or default_output
    answers = _largest(data, ("n", "best_of")) or 1
    if isinstance(prompts := data.get("prompt"), list) and prompts and not isinstance(prompts[0], int):
        answers *= len(prompts)
    # Encoded files count far too high as text, and one prompt cannot be larger than the model's window.
    batch = answers > 1 or not default_output
    usages = []
    for group in filter(None, map(router.get_model_group_info, models)):
        read = counted if batch else min(counted, int(group.max_input_tokens or counted))
        written = answers * min(asked, int(group.max_output_tokens or asked))
        cost = read * (group.input_cost_per_token or 0) + written * (group.output_cost_per_token or 0)
        usages.append(Usage(read + written, micro_usd(cost)))
    return max(usages, key=lambda usage: usage.micro_usd, default=Usage(counted + asked * answers, 0))


def is_unpriced(model: str, router: Any) -> bool:
    """LiteLLM counts a model that it has no price for as free. A price of 0 in its config is a price."""
    for deployment in router.get_model_list(model_name=model) or []:
        own = {**deployment.get("model_info", {}), **deployment["litellm_params"]}
        if own.get("input_cost_per_token") is None:
            known = None
            with suppress(Exception):  # What LiteLLM raises for a model that it does not know.
                known = router.get_deployment_model_info(own["id"], own.get("base_model") or own["model"])
            if not (known and (known.get("input_cost_per_token") or known.get("tiered_pricing"))):
                return True
    return False


def _input_tokens(data: Mapping[str, Any]) -> int:
    """With no model named, and the default size for images, the counter downloads nothing."""
    texts = [data[key] for key in _TEXT_KEYS if data.get(key)]
    tokens = 0
    if messages := data.get("messages"):
        try:
            tokens = token_counter(messages=messages, use_default_image_token_count=True)
        except Exception:  # A kind of content that it does not know.
            texts.append(messages)
    return tokens + sum(token_counter(text=json.dumps(text, ensure_ascii=False, default=str)) for text in texts)


def _largest(data: Mapping[str, Any], keys: Sequence[str]) -> int:
    """Providers also take numbers in quotes."""
    largest = 0
    for key in keys:
        with suppress(TypeError, ValueError, OverflowError):
            largest = max(largest, ceil(float(data.get(key, 0))))
    return min(largest, _MOST)
