"""What a request asks for: every model that it names, and how large it and its answer may be.

One walk serves every API, since gateways accept one API's fields on another's route.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product
from math import ceil
from typing import Any, NamedTuple

from pdp.formats.answers import MOST_ASKED, breaks_in, largest
from pdp.formats.attachments import MEDIA_KEYS, MEDIA_TYPES, Attached, attached, total
from pdp.formats.context import Ties, ties_of, turns_in
from pdp.formats.provider_tools import ProviderTools, preamble_tokens, provider_tools
from pdp.units import Units

# The largest picture that an image model makes.
IMAGE_OUTPUT_TOKENS = 6_240
# What OpenAI's image tool runs when it names no model.
DEFAULT_IMAGE_MODEL = "gpt-image-2.6-sunburst"
_TOKENS_PER_OBJECT = 2
_NOTHING_ATTACHED = Attached()

FALLBACK_KEYS = ("fallbacks", "models", "context_window_fallbacks", "content_policy_fallbacks")
_OUTPUT_KEYS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "max_gen_len"),
    *("maxOutputTokens", "maxTokens", "maxTokenCount", "max_new_tokens"),
)
_ANSWERS_KEYS = ("n", "best_of", "candidateCount", "candidate_count")
_SETTINGS_KEYS = ("generationConfig", "generation_config", "inferenceConfig", "textGenerationConfig")
# A server that ignores letter case would take "Max_Tokens" for one of these.
DECIDING_KEYS = frozenset(
    ("model", "tools", "plugins", "moderation", "stream", "stream_options", "service_tier", "serviceTier", "speed")
).union(FALLBACK_KEYS, _OUTPUT_KEYS, _ANSWERS_KEYS, _SETTINGS_KEYS)

_MODEL_KEYS = frozenset(map("".join, product(*zip("model", "MODEL", strict=True)))) | {"modelName", "model_name"}
_MODEL_LISTS = ("models", "analysis_models", "allowed_models")
# Below one of these, "model" chooses a model to run. Elsewhere it only records one that ran.
_CHOOSING_KEYS = frozenset(("tools", "tool", "plugins", "moderation", "svg", "routingConfig", "routing_config"))
# The application's own JSON, such as a tool's schema or arguments, where no key means anything to the provider.
_DATA_KEYS = frozenset(
    (
        *("input", "args", "arguments", "response", "json", "metadata", "headers", "input_examples"),
        *("parameters", "schema", "input_schema", "inputSchema", "output_schema", "outputSchema"),
        # Gemini takes both spellings, and its SDK sends both.
        *("parametersJsonSchema", "responseSchema", "responseJsonSchema"),
        *("parameters_json_schema", "response_schema", "response_json_schema"),
    )
)
_SPECIAL_KEYS = _MODEL_KEYS | _CHOOSING_KEYS | _DATA_KEYS | MEDIA_KEYS | {"ttl", *_MODEL_LISTS}
_STANDARD_TIERS = ("auto", "default", "standard", "standard_only", "unspecified", "on_demand")

_SAMPLES, _SAMPLE_CHARS = 32, 256
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=lambda _: None).encode


class OtherModel(NamedTuple):
    name: str
    # It runs in place of the request's model. Otherwise it is a tool's, and runs beside it.
    fallback: bool
    # Its own limit, if it has one.
    max_output: int | None = None
    # Moderation is not billed.
    free: bool = False


class Prompt(NamedTuple):
    # Errs high. docs/charging.md lists what can exceed it.
    input_tokens: int = 0
    # For each answer; None if the request sets no limit.
    max_output: int | None = None
    answers: int = 1
    # Empty for the standard one.
    service_tier: str = ""
    other_models: tuple[OtherModel, ...] = ()
    # If not empty, why a model that may run cannot be named. Such a request must be refused.
    unchecked: str = ""
    # It asks for a cache that lasts an hour, which costs more to write.
    caches_for_an_hour: bool = False
    # It runs on without its client.
    background: bool = False
    # Its model writes text, or something else that counts as output tokens.
    writes: bool = True
    # Other units that it will use: those that the request fixes, such as the characters to be spoken, and guesses.
    certain: Units = Units()
    guessed: Units = Units()
    # Where it asks to be served.
    region: str = ""
    # The ids of the provider's containers that it names, which are already paid for.
    containers: frozenset[str] = frozenset()
    # Of a conversation that goes on: the part of `input_tokens` that the call before it sent too.
    earlier_tokens: int = 0
    # What its files hold. Their likely tokens are part of `input_tokens`.
    attached: Attached = Attached()
    tools: ProviderTools = ProviderTools()
    ties: Ties = Ties()

    def input_units(self, tokens: int) -> Units:
        wholes = ("cache_write_tokens", "cache_write_1h_tokens") if self.caches_for_an_hour else ()
        units = Units(dict.fromkeys(("input_tokens", *wholes), tokens))
        return (
            units.replace(input_audio_tokens=min(tokens, sound)) if (sound := self.attached.audio_tokens) else units
        )

    def output_tokens(self, default: int, other: OtherModel | None = None) -> int:
        """The most that the request's model, or another of its models, may write."""
        if not self.writes:
            return 0
        if other and not other.fallback:
            return other.max_output or default
        return self.answers * ((other and other.max_output) or self.max_output or default)


def read_prompt(body: Mapping[str, Any]) -> Prompt:
    """From a request's JSON, however odd. The request's own `model` is left to the caller."""
    walk = _Walk()
    for key, value in body.items():
        if key in FALLBACK_KEYS:
            for entry in _fallbacks(value):
                walk.name(entry.get("model"), entry, key, fallback=True)
        elif key not in ("model", "metadata"):
            first = len(walk.models)
            walk.visit(value, key in _CHOOSING_KEYS)
            if key == "moderation":
                walk.models[first:] = [other._replace(free=True) for other in walk.models[first:]]
            elif key == "tool_choice":
                # It refers to a tool by its type alone, whatever model the tool names.
                walk.models[first:] = [other for other in walk.models[first:] if other.name != DEFAULT_IMAGE_MODEL]
    settings = [body, *(body[key] for key in _SETTINGS_KEYS if isinstance(body.get(key), dict))]
    answers = max(largest(place, _ANSWERS_KEYS) for place in settings) or 1
    if isinstance(prompts := body.get("prompt"), list) and prompts and not isinstance(prompts[0], int):
        answers = min(answers * len(prompts), MOST_ASKED)
    sizes = {id(part): attached(part) for part in walk.media}
    files = total(sizes[id(part)] for part in walk.media) if walk.media else _NOTHING_ATTACHED
    tier = tier_in(body)
    tokens, newest = walk.all_tokens() + files.tokens + preamble_tokens(body), _newest_turn_tokens(body, sizes)
    return Prompt(
        tokens,
        max(largest(place, _OUTPUT_KEYS) for place in settings) or None,
        answers,
        "" if tier == "standard" else tier,
        tuple(dict.fromkeys(walk.models)),
        walk.unchecked,
        walk.caches_for_an_hour,
        earlier_tokens=0 if newest is None else max(0, tokens - newest),
        attached=files,
        tools=provider_tools(body),
        ties=ties_of(body, files.unmeasured),
    )


def _newest_turn_tokens(body: Mapping[str, Any], sizes: Mapping[int, Attached]) -> int | None:
    """From the model's last turn on, or None if it has had none. `sizes` is by the `id` of each media part."""
    turns = turns_in(body)
    for at in reversed(range(len(turns))):
        match turns[at]:
            case {"role": "assistant" | "model"} | {"type": "function_call" | "custom_tool_call"}:
                walk = _Walk()
                walk.visit(turns[at:], choosing=False)
                return walk.all_tokens() + sum(sizes[id(part)].tokens for part in walk.media if id(part) in sizes)
    return None


def text_tokens(text: str) -> int:
    """A token for every three bytes, or for every space, digit and mark if those are more.

    Prose and code take three to five bytes a token, but short words and numbers far fewer. A long text is sampled.
    """
    sample = text
    if len(text) > _SAMPLES * _SAMPLE_CHARS:
        starts = range(0, len(text), len(text) // _SAMPLES)
        sample = "".join(text[start : start + _SAMPLE_CHARS] for start in starts)
    data = sample.encode(errors="replace")
    return ceil(max(len(data) / 3, breaks_in(data)) * len(text) / (len(sample) or 1))


def tier_in(fields: Mapping[str, Any]) -> str:
    """The service tier that a request, an answer or its usage names: "standard", another, or empty for none."""
    if fields.get("speed") == "fast":
        return "fast"
    tier = fields.get("service_tier") or fields.get("serviceTier") or fields.get("trafficType")
    if isinstance(tier, dict):
        tier = tier.get("type")
    if not (isinstance(tier, str) and tier.isascii() and tier.isidentifier() and len(tier) <= 64):
        return ""
    return "standard" if tier.lower() in _STANDARD_TIERS else tier.lower().removeprefix("on_demand_")


class _Walk:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.data: list[Any] = []
        self.media: list[Mapping[str, Any]] = []
        # For all but those three.
        self.tokens = 0
        self.models: list[OtherModel] = []
        self.unchecked = ""
        self.caches_for_an_hour = False

    def visit(self, root: Any, choosing: bool) -> None:
        """A long conversation has thousands of parts, so the common steps come first and make no calls."""
        texts, pending, tokens = self.texts, [root], 0
        for value in pending:
            if isinstance(value, dict):
                kind = value.get("type")
                if type(kind) is str and kind in MEDIA_TYPES and not choosing and _is_media(value):
                    self.media.append(value)
                    if "cache_control" in value:
                        pending.append(value["cache_control"])
                    continue
                if choosing and kind == "image_generation" and value.get("model") is None:
                    self.name(DEFAULT_IMAGE_MODEL, value, "model", fallback=False)
                tokens += _TOKENS_PER_OBJECT
                for key in value:
                    if key in _SPECIAL_KEYS:
                        self._special(value, key, choosing, pending)
                    elif type(inner := value[key]) is str:
                        texts.append(inner)
                    elif type(inner) is list:
                        pending += inner
                    else:
                        pending.append(inner)
            elif isinstance(value, list):
                pending += value
            elif isinstance(value, str):
                texts.append(value)
            else:
                tokens += 1
        self.tokens += tokens

    def _special(self, owner: Mapping[str, Any], key: str, choosing: bool, pending: list[Any]) -> None:
        if (value := owner[key]) is None:
            return
        if key == "parameters" and choosing and isinstance(value, dict) and ":" in str(owner.get("type")):
            # A function's are a schema. Those of a router's own tool, such as "openrouter:advisor", are settings.
            pending.append(value)
        elif key in _DATA_KEYS:
            (self.texts if isinstance(value, str) else self.data).append(value)
        elif key in MEDIA_KEYS:
            self.media.append(owner)
        elif key == "ttl":
            self.caches_for_an_hour |= value == "1h"
            pending.append(value)
        elif key in _MODEL_LISTS:
            if choosing:
                for model in value if isinstance(value, list) else [None]:
                    self.name(model, owner, key, fallback=False)
            pending.append(value)
        elif key in _MODEL_KEYS:
            if choosing:
                self.name(value, owner, key, fallback=False)
        elif choosing:
            pending.append(value)
        else:
            self.visit(value, choosing=True)

    def all_tokens(self) -> int:
        with suppress(RecursionError, TypeError, ValueError):
            self.texts.append(_encode(self.data) if self.data else "")
        return self.tokens + text_tokens("".join(self.texts))

    def name(self, model: Any, owner: Mapping[str, Any], key: str, *, fallback: bool) -> None:
        if isinstance(model, str) and model:
            most = IMAGE_OUTPUT_TOKENS if owner.get("type") == "image_generation" else largest(owner, _OUTPUT_KEYS)
            self.models.append(OtherModel(model, fallback, most or None))
        else:
            self.unchecked = f'"{key}" must give each model by its name'


def _is_media(part: Mapping[str, Any]) -> bool:
    """A document may be plain text. And a part that also has tools must not hide their models."""
    source = part.get("source")
    is_text = isinstance(source, dict) and source.get("type") in ("text", "content")
    return not is_text and _CHOOSING_KEYS.isdisjoint(part)


def _fallbacks(entries: Any) -> Iterator[Mapping[str, Any]]:
    """Entries are names, objects with a model, or LiteLLM's {model: [fallbacks]}. Anything else names none."""
    if entries and not isinstance(entries, list):
        yield {}
        return
    for entry in entries or ():
        if not isinstance(entry, dict):
            yield {"model": entry}
        elif "model" in entry:
            yield entry
        else:
            for targets in entry.values():
                for target in targets if isinstance(targets, list) else [None]:
                    yield target if isinstance(target, dict) else {"model": target}
