"""What a call probably cost, when nobody said. Most calls cost a small share of what they reserve."""

from collections.abc import Sequence
from math import ceil

from pdp.core.metering.calls import Estimate, Tab, Usage
from pdp.core.metering.charges import Charge, Pricing, charges_for

_MAX_REMEMBERED = 50_000
# Each call fades the earlier ones by this much, so that about the last fifty count.
_KEPT = 0.98
_NOTHING_KNOWN = (Usage(),)


class LikelyShares:
    """For each team and model, the recent ratio of cost to reservation. With no history it is 1."""

    def __init__(self) -> None:
        # Money charged and reserved, then tokens charged and reserved.
        self._sums: dict[tuple[str, str], tuple[float, float, float, float]] = {}

    def learn(self, tab: Tab, estimates: Sequence[Estimate], charges: Sequence[Charge]) -> None:
        """From a call that ran on one model and reported its usage."""
        most, spend = estimates[0], charges[0].spend
        if len(charges) > 1 or spend.estimated_micro_usd or not (spend.micro_usd or spend.counted_tokens):
            return
        key = tab.team, tab.models[0].name
        if key not in self._sums and len(self._sums) >= _MAX_REMEMBERED:
            self._sums.clear()
        money, reserved_money, tokens, reserved_tokens = self._sums.get(key, (0, 0, 0, 0))
        self._sums[key] = (
            money * _KEPT + spend.micro_usd,
            reserved_money * _KEPT + most.micro_usd,
            tokens * _KEPT + spend.counted_tokens,
            reserved_tokens * _KEPT + most.counted,
        )

    def of(self, tab: Tab) -> tuple[float, float]:
        """The likely share of money, and of tokens."""
        money, reserved_money, tokens, reserved_tokens = self._sums.get(
            (tab.team, tab.models[0].name), (0, 0, 0, 0)
        )
        return _share(money, reserved_money), _share(tokens, reserved_tokens)

    def charges(self, tab: Tab, estimates: Sequence[Estimate], known: Estimate | None = None) -> tuple[Charge, ...]:
        """Of a call that was never settled. `known` is what the provider had reported of its first model."""
        money, tokens = self.of(tab)
        likely = [
            each._replace(
                micro_usd=ceil(each.micro_usd * money),
                tokens=ceil(each.tokens * tokens),
                counted=ceil(each.counted * tokens),
            )
            for each in estimates
        ]
        if not known:
            return charges_for(tab.models, likely, _NOTHING_KNOWN, False, Pricing())
        likely[0] = likely[0].at_least(known)
        # The first model has run, so no fallback has.
        models, amounts = zip(
            *(pair for pair in zip(tab.models, likely, strict=True) if not pair[0].fallback), strict=True
        )
        first, *others = charges_for(models, amounts, _NOTHING_KNOWN, False, Pricing())
        spend = first.spend._replace(
            estimated_micro_usd=max(0, first.spend.estimated_micro_usd - known.micro_usd),
            estimated_tokens=max(0, first.spend.estimated_tokens - known.counted),
        )
        return first._replace(spend=spend), *others


def _share(charged: float, reserved: float) -> float:
    return min(1, charged / reserved) if charged and reserved else 1
