"""What LiteLLM's config and price list say of a model: its prices, its size and its credentials."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from math import ceil
from typing import Any, NamedTuple

from pdp.formats.answers import Tokens
from pdp.gateways.litellm.proxy import router

# As Tokens begins.
_KINDS = (
    "input_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
    "output_cost_per_token",
)
_INPUT, _CACHE_READ, _CACHE_WRITE, _OUTPUT = _KINDS
_IMAGE_OUTPUT = "output_cost_per_image_token"
_RATE_KEY = re.compile(rf"({'|'.join(_KINDS)})(_above_1hr)?(?:_above_(\d+)k_tokens)?(?:_([a-z]+))?")
# LiteLLM takes a millisecond to look a price up, and its models can change while it runs.
_FRESH_SECONDS = 10


def micro_usd(dollars: float) -> int:
    """Rounded up, so that many small calls are not free, but only after dropping floating point's noise."""
    return ceil(round(dollars * 1e6, 6))


class _Rate(NamedTuple):
    """In order of precedence, within a kind."""

    # It applies to a prompt of more tokens than this.
    above: int
    tier: str
    dollars: float
    kind: str
    # For a cache that lasts an hour.
    long_lived: bool


class Price:
    """One deployment's. LiteLLM prices a finished call itself, so this is for the others, and for estimates."""

    def __init__(self, info: Mapping[str, Any]) -> None:
        if info.get("mode") == "image_generation" and info.get(_IMAGE_OUTPUT):
            info = {**info, _OUTPUT: info[_IMAGE_OUTPUT]}
        self._info = info
        self._rates = sorted(_rates_in(info, 0))
        for step in info.get("tiered_pricing") or ():
            self._rates = sorted([*self._rates, *_rates_in(step, int((step.get("range") or [0])[0]))])
        self.is_free = not any(rate.dollars for rate in self._rates) and not any(
            value for key, value in info.items() if "cost_per" in key
        )

    def cost(self, tokens: Tokens, tier: str) -> int:
        rates = {(rate.kind, rate.long_lived): rate.dollars for rate in self._applying(tokens, tier)}
        fresh = rates.get((_INPUT, False), 0)
        each = {kind: rates.get((kind, False), 0 if kind == _OUTPUT else fresh) for kind in _KINDS}
        dollars = sum(count * price for count, price in zip(tokens, each.values(), strict=False))
        dollars += tokens.cache_write_1h * rates.get((_CACHE_WRITE, True), each[_CACHE_WRITE])
        search = (self._info.get("search_context_cost_per_query") or {}).get("search_context_size_medium") or 0
        return micro_usd(dollars * self._factor(tier) + tokens.web_searches * search)

    def dearest(self, tokens: Tokens, tier: str, units: Mapping[str, float]) -> int:
        rates = [rate for rate in self._applying(tokens, tier) if tokens.cache_write_1h or not rate.long_lived]
        read = max((rate.dollars for rate in rates if rate.kind != _OUTPUT), default=0)
        written = max((rate.dollars for rate in rates if rate.kind == _OUTPUT), default=0)
        dollars = (tokens.all_input * read + tokens.output * written) * max(1, self._factor(tier))
        return micro_usd(dollars + sum(count * (self._info.get(key) or 0) for key, count in units.items()))

    def _applying(self, tokens: Tokens, tier: str) -> list[_Rate]:
        tiers, size = ("", tier or self._info.get("service_tier")), max(1, tokens.all_input)
        return [rate for rate in self._rates if rate.above < size and rate.tier in tiers]

    def _factor(self, tier: str) -> float:
        """Anthropic's fast mode multiplies every price."""
        return float((self._info.get("provider_specific_entry") or {}).get(tier, 1))


class Model(NamedTuple):
    # By deployment id. Empty unless LiteLLM has a price for every deployment; then the sidecar prices the model.
    prices: Mapping[str, Price]
    # One for each deployment, empty where it has none.
    credentials: frozenset[str]
    max_output: int | None
    # It stands for another model, which is known only once the router has chosen.
    indirect: bool

    @property
    def is_free(self) -> bool:
        return bool(self.prices) and all(price.is_free for price in self.prices.values())

    def cost(self, tokens: Tokens, tier: str, deployment: str = "") -> int | None:
        prices = [self.prices[deployment]] if deployment in self.prices else self.prices.values()
        return max((price.cost(tokens, tier) for price in prices), default=None)

    def dearest(self, tokens: Tokens, tier: str, units: Mapping[str, float]) -> int | None:
        return max((price.dearest(tokens, tier, units) for price in self.prices.values()), default=None)


def model_named(name: str, team_id: str | None) -> Model:
    """A team may have deployments of its own."""
    return _model_named(name, team_id, time.monotonic() // _FRESH_SECONDS)


def credential_of(deployment: Mapping[str, Any]) -> str:
    return str((deployment.get("model_info") or {}).get("pdp_credential") or "")


@lru_cache(maxsize=1024)
def _model_named(name: str, team_id: str | None, _period: float) -> Model:
    deployments = router().get_model_list(model_name=name, team_id=team_id) or []
    infos = {each["model_info"]["id"]: _priced_info(each) for each in deployments}
    known = {key: info for key, info in infos.items() if info}
    limits = [int((info or {}).get("max_output_tokens") or 0) for info in infos.values()]
    return Model(
        {key: Price(info) for key, info in known.items()} if len(known) == len(infos) else {},
        frozenset(map(credential_of, deployments)),
        max(limits) if limits and all(limits) else None,
        any(each["litellm_params"]["model"].startswith("auto_router/") for each in deployments)
        or (not deployments and router().has_model_id(name)),
    )


def _priced_info(deployment: Mapping[str, Any]) -> dict[str, Any] | None:
    """LiteLLM counts a model that it has no price for as free. A price of 0 in its config is a price."""
    own = {**deployment["model_info"], **deployment["litellm_params"]}
    info: dict[str, Any] = {}
    with suppress(Exception):  # What LiteLLM raises for a model that it does not know.
        info |= router().get_deployment_model_info(own["id"], own.get("base_model") or own["model"]) or {}
    given = {key: value for key, value in own.items() if "_cost" in key and isinstance(value, int | float)}
    info |= given | {"service_tier": own.get("service_tier")}
    return info if given or info.get("mode") == "moderation" or not Price(info).is_free else None


def _rates_in(prices: Mapping[str, Any], above: int) -> Iterator[_Rate]:
    for key, dollars in prices.items():
        if isinstance(dollars, int | float) and (match := _RATE_KEY.fullmatch(key)):
            kind, long_lived, thousands, tier = match.groups("")
            yield _Rate(1000 * int(thousands or 0) or above, tier, dollars, kind, bool(long_lived))
