"""What tokens cost. Rates are whole micro-USD for a million tokens, so money is exact until it is rounded up."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import starmap
from typing import Any, NamedTuple

from pdp.core.names import quoted

MILLION = 1_000_000


class Tokens(NamedTuple):
    """`input` is what was neither read from a cache nor written to one."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    # Not part of `cache_write`.
    cache_write_1h: int = 0
    # The one thing with a price that is not a token.
    web_searches: int = 0

    @property
    def total(self) -> int:
        return sum(self) - self.web_searches


class Rates(NamedTuple):
    """For every token of a call whose prompt, cached parts included, is longer than `above`."""

    input: int
    cache_read: int
    cache_write: int
    output: int
    above: int = 0
    # None if it costs what `cache_write` does.
    own_cache_write_1h: int | None = None

    @classmethod
    def in_dollars(
        cls,
        input: Decimal,
        cache_read: Decimal | None,
        cache_write: Decimal | None,
        output: Decimal,
        above: int = 0,
        cache_write_1h: Decimal | None = None,
    ) -> "Rates":
        """From dollars a million tokens. A cache with no price of its own costs what input does."""
        dollars = (input if rate is None else rate for rate in (input, cache_read, cache_write, output))
        hour = None if cache_write_1h is None else round(cache_write_1h * MILLION)
        return cls._make([*(round(rate * MILLION) for rate in dollars), above, hour])

    @property
    def cache_write_1h(self) -> int:
        return self.cache_write if self.own_cache_write_1h is None else self.own_cache_write_1h

    @property
    def each(self) -> tuple[int, ...]:
        """The rate of every kind of token."""
        return self.input, self.cache_read, self.cache_write, self.output, self.cache_write_1h

    def __str__(self) -> str:
        kinds = dict(zip(("input", "cache read", "cache write", "output"), self.each, strict=False))
        if self.cache_write_1h != self.cache_write:
            kinds["one-hour cache write"] = self.cache_write_1h
        return ", ".join(f"${Decimal(rate) / MILLION:f} {kind}" for kind, rate in kinds.items())


# By rising `above`. The first applies to a prompt of any length.
Scale = tuple[Rates, ...]


class Price(NamedTuple):
    standard: Scale
    # By service tier, in lower case. A tier that is not here costs the standard price.
    tiers: tuple[tuple[str, Scale], ...] = ()
    # Micro-USD for one.
    web_search: int = 0

    @classmethod
    def from_json(cls, value: Sequence[Any]) -> "Price":
        standard, tiers, *fees = value
        return cls(
            tuple(starmap(Rates, standard)),
            tuple((name, tuple(starmap(Rates, scale))) for name, scale in tiers),
            *fees,
        )

    @property
    def is_free(self) -> bool:
        return not (self.web_search or any(any(rates.each) for _, scale in self._scales() for rates in scale))

    def cost(self, tokens: Tokens, tier: str = "") -> int:
        """In micro-USD."""
        fresh, read, written, output, for_an_hour, searches = tokens
        prompt = fresh + read + written + for_an_hour
        for rates in reversed(self._scale(tier) if tier else self.standard):
            if prompt > rates.above:
                break
        exact = fresh * rates.input + read * rates.cache_read + written * rates.cache_write + output * rates.output
        if for_an_hour:
            exact += for_an_hour * rates.cache_write_1h
        return -(-exact // MILLION) + searches * self.web_search

    def dearest(self, tokens: Tokens, tier: str = "") -> int:
        """The most that a call up to this size can cost, whatever is cached, at this tier or the standard one."""
        fresh, read, written, output, for_an_hour, searches = tokens
        prompt = fresh + read + written + for_an_hour
        most = 0
        for rates in self.standard + self._scale(tier) if tier else self.standard:
            if prompt > rates.above or not rates.above:
                each = max(rates.input, rates.cache_read, rates.cache_write)
                exact = prompt * each + output * rates.output
                if for_an_hour:
                    exact += for_an_hour * max(0, rates.cache_write_1h - each)
                if exact > most:
                    most = exact
        return -(-most // MILLION) + searches * self.web_search

    def lines(self) -> Iterator[str]:
        """For people, in dollars a million tokens: the standard price, then each that differs."""
        for tier, scale in self._scales():
            for rates in scale:
                when = [tier and f"{tier} tier", f"prompts over {rates.above:,} tokens" if rates.above else ""]
                yield f"{', '.join(filter(None, when))}: {rates}" if any(when) else str(rates)
        if self.web_search:
            yield f"each web search: ${Decimal(self.web_search) / MILLION:f}"

    def _scales(self) -> tuple[tuple[str, Scale], ...]:
        return ("", self.standard), *self.tiers

    def _scale(self, tier: str) -> Scale:
        tier = tier.lower()
        for name, scale in self.tiers:
            if name == tier:
                return scale
        return self.standard


def no_price(model: str, budget: str = "a budget") -> str:
    """Why a call is refused."""
    return (
        f"Model {quoted(model)} has no price, so it cannot be used under {budget}. "
        "An administrator can give it a `price` or `pricedAs` under `models` in the pdp config."
    )
