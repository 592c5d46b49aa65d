"""What an answer says that it used. Formats are told apart by their fields, so one reader serves every API."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from pdp.formats.prompts import tier_in

# No real count comes near it, and the sidecar accepts it.
_MOST = 10**10
# Where output is. An event that repeats earlier output, such as response.output_text.done, uses other keys.
_OUTPUT_ROOTS = ("delta", "choices", "candidates", "content", "output")
_OUTPUT_KEYS = frozenset(
    (
        *("delta", "message", "content", "parts", "text", "refusal"),
        *("thinking", "reasoning", "reasoning_content", "reasoningContent"),
        *("tool_calls", "function", "arguments", "partial_json", "toolUse", "input"),
    )
)
_BEDROCK_METRICS = "amazon-bedrock-invocationMetrics"


class Tokens(NamedTuple):
    # Neither read from a cache nor written to one.
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    # With reasoning.
    output: int = 0
    # Not part of `cache_write`.
    cache_write_1h: int = 0
    web_searches: int = 0

    @property
    def cached(self) -> int:
        """Read from a cache, or written to one."""
        return self.cache_read + self.cache_write + self.cache_write_1h

    @property
    def all_input(self) -> int:
        return self.input + self.cached

    def amounts(self) -> dict[str, Any]:
        """As the fields of the API's Usage."""
        return {
            "input_tokens": self.input,
            "cache_read_tokens": self.cache_read,
            "cache_write_tokens": self.cache_write,
            "output_tokens": self.output,
            "cache_write_1h_tokens": self.cache_write_1h or None,
            "web_searches": self.web_searches or None,
        }

    def plus(self, other: Self) -> "Tokens":
        return Tokens(*map(sum, zip(self, other, strict=True)))


class Iteration(NamedTuple):
    """One of the runs that Anthropic lists in `usage.iterations`, or the pictures that OpenAI's tool made."""

    kind: str
    model: str
    tokens: Tokens


class Answer:
    """Give `add` a whole answer, or each event of a stream. What is malformed is ignored."""

    def __init__(self) -> None:
        # The newest that the provider reported.
        self.tokens: Tokens | None = None
        self.iterations: list[Iteration] = []
        # The usage covers the whole answer.
        self.final = False
        self.output_chars = 0
        # The provider sent an error in place of an answer, or of the rest of one.
        self.failed = False
        self.service_tier = ""
        self.model = ""
        # The id of a background response, which runs on without its client.
        self.background_id = ""
        self._anthropic: dict[str, Any] = {}

    @property
    def corrects(self) -> bool:
        """It shows how a background response has ended."""
        return bool(self.background_id) and (self.final or (self.failed and not self.output_chars))

    def add(self, event: Mapping[str, Any]) -> None:
        written = 0
        for key in _OUTPUT_ROOTS:
            if key in event:
                written += _chars(event[key], 8)
        if written:
            self.output_chars += written
            self.final = False
        whole = event.get("response") or event.get("message")
        if not isinstance(whole, dict):
            whole = event
        if whole.get("error") or event.get("type") == "error":
            self.failed = True
        if whole.get("background") is True and isinstance(name := whole.get("id"), str):
            self.background_id = name
        usage = whole.get("usage") or whole.get("usageMetadata") or event.get(_BEDROCK_METRICS)
        if isinstance(usage, dict):
            self._add_usage(event, whole, usage)

    def _add_usage(self, event: Mapping[str, Any], whole: Mapping[str, Any], usage: dict[str, Any]) -> None:
        if event.get("type") in ("message_start", "message_delta"):
            # A delta is cumulative, but may leave out what has not changed.
            self._anthropic |= {key: value for key, value in usage.items() if value}
            usage = {"input_tokens": 0} | self._anthropic
        try:
            tokens = _tokens(usage)
            iterations = [
                Iteration(str(run.get("type")), str(run.get("model") or ""), _tokens(run))
                for run in usage.get("iterations") or ()
            ]
            iterations += _pictures(whole)
        except (AttributeError, TypeError, ValueError):
            return
        self.tokens, self.iterations = tokens._replace(web_searches=_searches(whole, usage)), iterations
        self.final = _is_last(event, whole)
        self.service_tier = tier_in(usage) or tier_in(whole) or self.service_tier
        if isinstance(model := whole.get("model"), str):
            self.model = model


def _is_last(event: Mapping[str, Any], whole: Mapping[str, Any]) -> bool:
    """Gemini, and some servers that imitate OpenAI, send a running count with every chunk."""
    if event.get("type") == "message_start" or whole.get("status") in ("queued", "in_progress"):
        return False
    choices = event.get("choices") or event.get("candidates")
    if not isinstance(choices, list):
        return True
    return all(
        choice.get("finish_reason")
        or choice.get("finishReason")
        or "message" in choice
        or ("candidates" not in event and not _chars(choice, 8))
        for choice in choices
        if isinstance(choice, dict)
    )


def _tokens(usage: Mapping[str, Any]) -> Tokens:
    tokens = _four_kinds(usage)
    hour = min(tokens.cache_write, _written_for_an_hour(usage))
    return tokens._replace(cache_write=tokens.cache_write - hour, cache_write_1h=hour)


def _written_for_an_hour(usage: Mapping[str, Any]) -> int:
    """As Anthropic gives it, as LiteLLM translates that, and as Bedrock does."""
    match usage:
        case (
            {"cache_creation": {"ephemeral_1h_input_tokens": int(count)}}
            | {"prompt_tokens_details": {"cache_creation_token_details": {"ephemeral_1h_input_tokens": int(count)}}}
            | {"cacheDetails": [{"ttl": "1h", "inputTokens": int(count)}, *_]}
        ) if count > 0:
            return count
    return 0


def _pictures(whole: Mapping[str, Any]) -> list[Iteration]:
    match whole:
        case {"tool_usage": {"image_gen": {"input_tokens": int(read), "output_tokens": int(written)}}} if written:
            return [Iteration("image_gen", "", Tokens(_count(read), output=_count(written)))]
    return []


def _searches(whole: Mapping[str, Any], usage: Mapping[str, Any]) -> int:
    """Where OpenAI gives no count, its output lists them, with the pages that it opened, which are free."""
    match usage, whole:
        case {"server_tool_use": {"web_search_requests": int(count)}}, _ if 0 < count <= _MOST:
            return count
        case _, {"tool_usage": {"web_search": {"num_requests": int(count)}}} if 0 <= count <= _MOST:
            return count
        case _, {"output": list(items)}:
            return sum(map(_is_search, items))
    return 0


def _is_search(item: Any) -> bool:
    match item:
        case {"type": "web_search_call", "status": "completed", "action": {"type": "search"}}:
            return True
    return False


def _four_kinds(usage: Mapping[str, Any]) -> Tokens:
    if "prompt_tokens" in usage or "input_tokens_details" in usage:
        chat = "prompt_tokens" in usage
        details = usage.get("prompt_tokens_details" if chat else "input_tokens_details") or {}
        prompt = _count(usage.get("prompt_tokens" if chat else "input_tokens"), needed=True)
        read = _count(details.get("cached_tokens"))
        # The second is how gateways that translate Anthropic's answers give it.
        written = _count(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"))
        output = _count(usage.get("completion_tokens" if chat else "output_tokens"))
        if "completion_tokens" in usage:
            # xAI and Gemini bill reasoning, but count it only in the total. Some gateways count cached input so.
            beyond = _count(usage.get("total_tokens")) - prompt - output
            cached = read or _count(usage.get("cache_read_input_tokens"))
            if beyond > 0 and beyond not in (cached, written, cached + written):
                output += beyond
        return _less_cached(prompt, read, written, output)
    if "promptTokenCount" in usage:
        return _less_cached(
            _count(usage["promptTokenCount"], needed=True) + _count(usage.get("toolUsePromptTokenCount")),
            _count(usage.get("cachedContentTokenCount")),
            0,
            _count(usage.get("candidatesTokenCount")) + _count(usage.get("thoughtsTokenCount")),
        )
    for first, *others in (
        ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"),
        ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens"),
        ("inputTokenCount", "cacheReadInputTokenCount", "cacheWriteInputTokenCount", "outputTokenCount"),
    ):
        if first in usage:
            return Tokens(_count(usage[first], needed=True), *(_count(usage.get(key)) for key in others))
    # Rerankers give only a total.
    return Tokens(_count(usage.get("total_tokens"), needed=True))


def _less_cached(all_input: int, cache_read: int, cache_write: int, output: int) -> Tokens:
    return Tokens(max(0, all_input - cache_read - cache_write), cache_read, cache_write, output)


def _count(value: Any, *, needed: bool = False) -> int:
    if value is None and not needed:
        return 0
    if type(value) not in (int, float) or not 0 <= value <= _MOST:
        raise ValueError("not a count of tokens")
    return int(value)


def _chars(value: Any, depth: int) -> int:
    if isinstance(value, str):
        return len(value)
    total = 0
    if depth and isinstance(value, dict):
        for key in value:
            if key in _OUTPUT_KEYS:
                total += _chars(value[key], depth - 1)
    elif depth and isinstance(value, list):
        for item in value:
            total += _chars(item, depth - 1)
    return total
