"""The provider's own prices. It shares no code with the sidecar, so that each checks the other."""

from fractions import Fraction
from math import ceil
from typing import NamedTuple


class Usage(NamedTuple):
    # Neither read from a cache nor written to one.
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    # Not part of `cache_write`.
    cache_write_1h: int = 0
    web_searches: int = 0

    @property
    def written(self):
        return self.cache_write + self.cache_write_1h

    @property
    def prompt(self):
        return self.input + self.cache_read + self.written

    @property
    def total(self):
        return self.prompt + self.output


class Charge(NamedTuple):
    model: str
    usage: Usage
    micro_usd: int


# Dollars a million tokens, as Usage begins. The first name that is part of the model's applies.
PRICES = {
    "claude-haiku-4-5": "1 0.1 1.25 5",
    "claude-sonnet-4-6": "3 0.3 3.75 15",
    "claude-opus-4-6": "5 0.5 6.25 25",
    "gpt-5.4": "2.5 0.25 2.5 15",
    "gpt-5": "1.25 0.125 1.25 10",
    "gpt-4o": "2.5 1.25 2.5 10",
    "gpt-image-1": "5 1.25 5 40",
    "text-embedding-3-small": "0.02 0.02 0.02 0",
    "gemini-2.5-flash": "0.3 0.03 0.3 2.5",
    "moderation": "0 0 0 0",
    "free": "0 0 0 0",
    "priced-at-zero": "0 0 0 0",
    "": "1 1 1 2",
}
_LONG_CONTEXT = {"gpt-5.4": (272_000, "5 0.5 5 22.5")}
_MICRO_USD_A_SEARCH = 10_000
_TIERS = {"priority": 2, "flex": Fraction(1, 2)}


def cost(model, usage, tier=""):
    """In millionths of a dollar, rounded up."""
    name = next(name for name in PRICES if name in model)
    threshold, dearer = _LONG_CONTEXT.get(name, (usage.prompt, ""))
    prices = [*map(Fraction, (dearer if usage.prompt > threshold else PRICES[name]).split())]
    prices.append(2 * prices[0])  # A cache that lasts an hour.
    for_tokens = sum(price * tokens for price, tokens in zip(prices, usage[:-1], strict=True))
    return ceil(_TIERS.get(tier, 1) * for_tokens) + usage.web_searches * _MICRO_USD_A_SEARCH
