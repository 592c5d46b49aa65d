"""What a call is charged, given what was estimated and what the gateway reports."""

from collections.abc import Callable, Sequence
from math import ceil
from operator import add, neg
from typing import NamedTuple

from pdp.core.counters import Counter, Unit
from pdp.core.metering.calls import Estimate, Model, Usage
from pdp.core.prices import MILLION, Basis, Price, Terms
from pdp.units import Units

_NOTHING = Units()
# Looking a member up on its enum is slow enough to show in Settle.
_MONEY, _PROVISIONAL, _DOUBTFUL = Unit.MICRO_USD, Basis.PROVISIONAL, (Basis.PROVISIONAL, Basis.FALLBACK)
# No one call comes near these. A provider that says otherwise is broken.
_MOST_OF_A_UNIT = 10**10
_MOST_MICRO_USD = 100_000 * MILLION
_MOST_STATED_USD = 1000
_OTHER_UNITS = "its usage is in units that the price has no rate for"


class Spend(NamedTuple):
    """The sums of a usage record."""

    requests: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    tokens: int = 0
    micro_usd: int = 0
    estimated_micro_usd: int = 0
    estimated_tokens: int = 0
    # The tokens that quotas count. It alone is not stored.
    counted_tokens: int = 0
    # Of the requests, those that had no price.
    unpriced_requests: int = 0

    @classmethod
    def guessed(cls, micro_usd: int, tokens: int) -> "Spend":
        """Amounts that are wholly estimated."""
        return cls(0, 0, 0, 0, 0, tokens, micro_usd, micro_usd, tokens, tokens)

    def plus(self, other: "Spend") -> "Spend":
        return Spend(*map(add, self, other))

    def reversed(self) -> "Spend":
        return Spend(*map(neg, self))

    def on(self, counter: Counter) -> tuple[int, int]:
        """What it adds to a budget or quota, and how much of that is estimated."""
        if counter.unit is _MONEY:
            return self.micro_usd, self.estimated_micro_usd
        return self.counted_tokens, self.estimated_tokens


class Charge(NamedTuple):
    model: str
    spend: Spend
    provider: str = ""


class Pricing(NamedTuple):
    # For a call that has ended: the price of what served it.
    price_of: Callable[[Model, Terms], Price | None] = lambda model, terms: model.price
    count_cache_reads: bool = True
    # It is told why a call on a model is charged as an estimate.
    doubt: Callable[[str, str], None] = lambda model, why: None
    # It is told of a call that is charged at a provisional price.
    provisional: Callable[[Model], None] = lambda model: None

    def counted(self, tokens: int, units: Units) -> int:
        return tokens if self.count_cache_reads else max(0, tokens - units["cache_read_tokens"])


def charges_for(
    models: Sequence[Model], estimates: Sequence[Estimate], used: Sequence[Usage], guessed: bool, pricing: Pricing
) -> tuple[Charge, ...]:
    """`used` begins with the first model's. With `guessed`, all of it is an estimate too."""
    if len(models) == len(used) == 1:
        return (_charge(models[0], estimates[0], used[0], guessed, pricing, 1),)
    admitted = {model.name: (model, estimate) for model, estimate in zip(models, estimates, strict=True)}
    first, *others = used
    pairs = [(models[0], estimates[0], first)]
    for usage in others:
        if usage.model in admitted:
            pairs.append((*admitted[usage.model], usage))
            continue
        # The call's reservation bounds a guess, but is no stand-in for a price that is missing.
        model, most = Model(usage.model, provider=models[0].provider), estimates[0] if guessed else Estimate()
        if usage.micro_usd is None and not pricing.price_of(model, usage.terms):
            most = most._replace(micro_usd=0)
        pairs.append((model, most, usage))
    if first.units is None and None in (first.micro_usd, first.tokens):
        # What the gateway left out is charged as it was reserved.
        unnamed = list(zip(models, estimates, strict=True))[1:]
        unnamed = [(model, most) for model, most in unnamed if all(model.name != usage.model for usage in others)]
        left_out = Usage("", None if first.micro_usd is None else 0, None if first.tokens is None else 0)
        pairs += [(model, most, left_out) for model, most in unnamed if not model.fallback]
        if first.micro_usd is None:
            alternatives = [(models[0], estimates[0]), *(pair for pair in unnamed if pair[0].fallback)]
            pairs[0] = (*max(alternatives, key=lambda pair: pair[1].micro_usd), first)
    charges = [charge for pair in pairs if any((charge := _charge(*pair, guessed, pricing, 0)).spend)]
    main = charges[0] if charges else Charge(models[0].name, Spend(), first.terms.provider or models[0].provider)
    return main._replace(spend=main.spend._replace(requests=1)), *charges[1:]


def _charge(model: Model, most: Estimate, usage: Usage, guessed: bool, pricing: Pricing, requests: int) -> Charge:
    if usage.units and max(usage.units.values()) > _MOST_OF_A_UNIT:
        pricing.doubt(model.name, f"no call uses {max(usage.units.values()):,} of anything")
        usage = usage._replace(units=None, stated_usd=None)
    units, tokens = usage.units or _NOTHING, usage.tokens
    if tokens is None and usage.units is not None:
        tokens = units.tokens
    micro_usd, estimated_micro_usd, unpriced = _money(model, most, usage, guessed, pricing)
    counted = None if tokens is None else pricing.counted(tokens, units)
    known = pricing.counted(usage.reported.tokens, usage.reported) if usage.reported else 0
    counted, estimated_tokens = _real_or_estimated(counted, known, most.counted, guessed)
    spend = Spend(
        requests,
        units.fresh_input,
        units.get("cache_read_tokens", 0),
        units.get("cache_write_tokens", 0),
        units.get("output_tokens", 0),
        most.tokens if tokens is None else tokens,
        micro_usd,
        estimated_micro_usd,
        estimated_tokens,
        counted,
        unpriced,
    )
    return Charge(model.name, spend, usage.terms.provider or model.provider)


def _money(model: Model, most: Estimate, usage: Usage, guessed: bool, pricing: Pricing) -> tuple[int, int, int]:
    """What is charged, how much of that is estimated, and 1 if nobody knows what the call cost."""
    reserved, units, stated = most.micro_usd, usage.units, usage.stated_usd
    if usage.micro_usd is not None:
        return *_real_or_estimated(usage.micro_usd, 0, reserved, guessed), 0
    if units is None and stated is None:
        return reserved, reserved, int(model.unpriced and not reserved)
    if (model.free and not model.price) or not (stated or units is None or any(units.values())):
        return 0, 0, 0
    if not (price := pricing.price_of(model, usage.terms)):
        return reserved, reserved, int(not reserved)
    cost = None if units is None else _cost(price, units, usage.tier, most.tier)
    doubtful = price.basis in _DOUBTFUL
    if stated is not None and price.yields_to_stated:
        # An answer of many calls, such as a batch's, may cost more than any one call does.
        if 0 <= stated <= max(_MOST_STATED_USD, 10 * (cost or 0) / MILLION):
            return ceil(round(stated * MILLION, 6)), 0, 0
        pricing.doubt(model.name, f"the provider states a cost of {stated} dollars")
        doubtful = True
    if units is None or cost is None:
        return reserved, reserved, 0
    if (cost > _MOST_MICRO_USD and cost > reserved) or (not cost and price.misses(units)):
        pricing.doubt(model.name, f"its usage comes to {cost // MILLION:,} dollars" if cost else _OTHER_UNITS)
        return reserved, reserved, int(not reserved)
    if price.basis is _PROVISIONAL:
        pricing.provisional(model._replace(provider=usage.terms.provider or model.provider))
    known = min(cost, _cost(price, usage.reported, usage.tier, most.tier)) if usage.reported else 0
    micro_usd, estimated = _real_or_estimated(cost, known, reserved, guessed)
    return micro_usd, micro_usd if doubtful else estimated, 0


def _cost(price: Price, units: Units, served_tier: str, asked_tier: str) -> int:
    if served_tier or not asked_tier:
        return price.cost(units, served_tier)
    # A tier that only the request claims never lowers a price.
    return max(price.cost(units), price.cost(units, asked_tier))


def _real_or_estimated(amount: int | None, known: int, reserved: int, guessed: bool) -> tuple[int, int]:
    """What is charged, and how much of that is estimated. Only what is known can pass the reservation."""
    if amount is None:
        return reserved, reserved
    if not guessed:
        return amount, 0
    charged = max(known, min(amount, reserved))
    return charged, charged - known
