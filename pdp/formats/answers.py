"""What an answer has shown so far, in terms that are the same for every API. The modules in apis/ fill it in."""

from collections.abc import Container, Mapping
from contextlib import suppress
from enum import Enum, auto
from math import ceil, nan
from typing import Any, NamedTuple

from pdp.units import Units

Json = Mapping[str, Any]

# No real call comes near these: of tokens, and of what has a fee each, such as searches, pages or seconds.
MOST_TOKENS, MOST_USES = 50_000_000, 100_000
# Far above any real request. It keeps a product of two such numbers within what the sidecar accepts.
MOST_ASKED = 10**6
# Characters, as the sidecar accepts them.
MOST_IN_A_NAME = 255
_LETTERS = bytes(byte for byte in range(256) if byte > 127 or chr(byte).isalpha())
_BYTES_A_TOKEN = 4
_TICKS_A_DOLLAR = 10**10


class RunBy(Enum):
    REQUESTED_MODEL = auto()
    FALLBACK = auto()
    TOOL = auto()


class ModelRun(NamedTuple):
    by: RunBy
    # As the provider names it, if it does.
    model: str
    units: Units


class Answer:
    def __init__(self) -> None:
        # The provider has accepted the call.
        self.begun = False
        # The newest usage that the provider reported.
        self.units: Units | None = None
        # That usage covers the whole answer.
        self.final = False
        # If more than one model ran, the tokens of each. They then count in place of those in `units`.
        self.runs: list[ModelRun] = []
        # Uses of the provider's own tools that the answer showed, for where its usage does not count them.
        self.tool_uses = Units()
        # The ids of the containers in which the provider ran code.
        self.containers: set[str] = set()
        # The image tool's model, if the answer says, and the likely tokens of each picture, by its place.
        self.image_model = ""
        self.pictures: dict[int, int] = {}
        # The tools that a stream has begun, which its usage counts only at the end, and their fees.
        self.tools_started, self.fees_started = 0, Units()
        # Of the text that the model has shown: its bytes, and how many of them are spaces, digits or marks.
        self.shown_bytes = self._breaks = 0
        # The newest text is reasoning, of which many models show only a summary.
        self.reasoning = False
        # How often the stream has shown that the model reasons, and whether it never reasons without showing that.
        self.signs_of_reasoning, self.announces_reasoning = 0, False
        # The provider sent an error in place of an answer, or of the rest of one.
        self.failed = False
        # Why the newest usage could not be read.
        self.fault = ""
        # Each is empty unless the answer names it.
        self.model = self.service_tier = self.region = ""
        # What the provider says that the call cost.
        self.stated_usd: float | None = None
        # The id by which a later request can go on from this answer.
        self.id = ""
        # The id of a background response, which runs on without its client.
        self.background_id = ""
        # For an API whose reports leave out what has not changed.
        self.usage_so_far: dict[str, Any] = {}

    @property
    def corrects(self) -> bool:
        """It shows how a background response has ended."""
        return bool(self.background_id) and (self.final or (self.failed and not self.shown_bytes))

    @property
    def error_type(self) -> str:
        """For the call's span."""
        return "provider_error" if self.failed else ""

    @property
    def shown_tokens(self) -> float:
        """Prose has about four bytes to a token. Code and numbers have about one for each space, digit or mark."""
        return max(self.shown_bytes / _BYTES_A_TOKEN, self._breaks)

    def wrote(self, text: str, reasoning: bool = False) -> None:
        if text:
            self.shown_bytes += len(data := text.encode(errors="replace"))
            self._breaks += breaks_in(data)
            self.reasoning, self.final = reasoning, False
            self.signs_of_reasoning += reasoning

    def started_reasoning(self) -> None:
        self.reasoning = True
        self.signs_of_reasoning += 1

    def started_tool(self, fee: str = "") -> None:
        self.tools_started += 1
        if fee:
            self.fees_started += {fee: 1}

    def report(self, units: Units, *, final: bool, model: object = "", service_tier: str = "") -> None:
        self.units, self.final, self.fault = units, final, ""
        self.service_tier = service_tier or self.service_tier
        self.model = name_in(model) or self.model


def count(fields: Json, key: str, *, needed: bool = False, most: int = MOST_TOKENS) -> int:
    """Raises ValueError for what is not a count. Seconds are rounded up."""
    value = fields.get(key)
    if value is None and not needed:
        return 0
    if type(value) not in (int, float) or not 0 <= fields[key] <= most:
        raise ValueError(f"{key} is {value!r:.40}, which is not a count from 0 to {most:,}")
    return ceil(float(fields[key]))


def stated_cost(usage: Json) -> float | None:
    """In dollars, as xAI, Perplexity or OpenRouter gives it. The sidecar decides whom to believe."""
    match usage:
        case {"cost_in_usd_ticks": ticks} if ticks is not None:
            return _number(ticks) / _TICKS_A_DOLLAR
        case {"cost": dict(parts)}:
            return _number(parts["total_cost"]) if "total_cost" in parts else None
        case {"cost": cost, "is_byok": True, "cost_details": {"upstream_inference_cost": upstream}}:
            # With one's own key, the model's maker bills this beside OpenRouter's fee.
            return _number(cost) + _number(upstream)
        case {"cost": cost} if cost is not None:
            return _number(cost)
    return None


def _number(value: object) -> float:
    with suppress(OverflowError):
        if isinstance(value, int | float) and not isinstance(value, bool) and value >= 0:
            return float(value)
    return nan


def breaks_in(text: bytes) -> int:
    """Its spaces, digits and marks, each of which tends to begin a token. Indentation is cheap."""
    return len(text.translate(None, _LETTERS)) - 2 * text.count(b"  ")


def largest(fields: Json, keys: tuple[str, ...]) -> int:
    """Providers also take numbers in quotes."""
    most = 0
    for key in keys:
        if key in fields:
            with suppress(TypeError, ValueError, OverflowError):
                most = max(most, ceil(float(fields[key])))
    return min(most, MOST_ASKED)


def cached_apart(fresh: int, read: int, written: int, output: int, for_an_hour: int = 0) -> Units:
    """From an API whose count of input leaves out what was read from a cache or written to one."""
    return Units(
        input_tokens=fresh + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(written, for_an_hour),
        output_tokens=output,
    )


def name_in(value: object) -> str:
    """Empty unless the sidecar would take it as a name."""
    is_name = isinstance(value, str) and len(value) <= MOST_IN_A_NAME and value.isprintable() and " " not in value
    return str(value) if is_name else ""


def text_in(value: Any, keys: Container[str], depth: int = 8) -> str:
    """The text that is found by following these keys."""
    if isinstance(value, str):
        return value
    text = ""
    if depth and isinstance(value, dict):
        for key in value:
            if key in keys:
                text += text_in(value[key], keys, depth - 1)
    elif depth and isinstance(value, list):
        for item in value:
            text += text_in(item, keys, depth - 1)
    return text
