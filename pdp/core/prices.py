"""What tokens cost. Rates are whole micro-USD for a million tokens, so money is exact until it is rounded up."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from pdp.core.names import quoted

MILLION = 1_000_000


class Tokens(NamedTuple):
    """`input` is what was neither read from a cache nor written to one."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0


class Rates(NamedTuple):
    """For every token of a call whose prompt, cached parts included, is longer than `above`."""

    input: int
    cache_read: int
    cache_write: int
    output: int
    above: int = 0

    @classmethod
    def in_dollars(
        cls,
        input: Decimal,
        cache_read: Decimal | None,
        cache_write: Decimal | None,
        output: Decimal,
        above: int = 0,
    ) -> "Rates":
        """From dollars a million tokens. A cache with no price of its own costs what input does."""
        dollars = (input if rate is None else rate for rate in (input, cache_read, cache_write, output))
        return cls._make([*(round(rate * MILLION) for rate in dollars), above])

    def __str__(self) -> str:
        kinds = zip(("input", "cache read", "cache write", "output"), self, strict=False)
        return ", ".join(f"${Decimal(rate) / MILLION:f} {kind}" for kind, rate in kinds)


# By rising `above`. The first applies to a prompt of any length.
Scale = tuple[Rates, ...]


class Price(NamedTuple):
    standard: Scale
    # By service tier, in lower case. A tier that is not here costs the standard price.
    tiers: tuple[tuple[str, Scale], ...] = ()

    @classmethod
    def from_json(cls, value: Sequence[Any]) -> "Price":
        standard, tiers = value
        return cls(
            tuple(map(Rates._make, standard)),
            tuple((name, tuple(map(Rates._make, scale))) for name, scale in tiers),
        )

    @property
    def is_free(self) -> bool:
        return not any(any(rates[:4]) for _, scale in self._scales() for rates in scale)

    def cost(self, tokens: Tokens, tier: str = "") -> int:
        """In micro-USD."""
        fresh, read, written, output = tokens
        prompt = fresh + read + written
        for rates in reversed(self._scale(tier) if tier else self.standard):
            if prompt > rates.above:
                break
        exact = fresh * rates.input + read * rates.cache_read + written * rates.cache_write + output * rates.output
        return -(-exact // MILLION)

    def dearest(self, tokens: Tokens, tier: str = "") -> int:
        """The most that a call up to this size can cost, whatever is cached, at this tier or the standard one."""
        fresh, read, written, output = tokens
        prompt = fresh + read + written
        most = 0
        for rates in self.standard + self._scale(tier) if tier else self.standard:
            if prompt > rates.above or not rates.above:
                exact = prompt * max(rates.input, rates.cache_read, rates.cache_write) + output * rates.output
                if exact > most:
                    most = exact
        return -(-most // MILLION)

    def lines(self) -> Iterator[str]:
        """For people, in dollars a million tokens: the standard price, then each that differs."""
        for tier, scale in self._scales():
            for rates in scale:
                when = [tier and f"{tier} tier", f"prompts over {rates.above:,} tokens" if rates.above else ""]
                yield f"{', '.join(filter(None, when))}: {rates}" if any(when) else str(rates)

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
