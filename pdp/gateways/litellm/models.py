"""What LiteLLM's config and price list say of a model: its providers, its prices and its credentials."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from pdp.client import ModelUsage
from pdp.formats.charges import ModelShare
from pdp.gateways.litellm.proxy import router
from pdp.gateways.litellm.side_calls import SideCalls
from pdp.v1.meter_pb2 import Price, PriceRates

# By LiteLLM's key for the price of one.
_UNITS = {
    "input_cost_per_token": "input_tokens",
    "output_cost_per_token": "output_tokens",
    "cache_read_input_token_cost": "cache_read_tokens",
    "cache_creation_input_token_cost": "cache_write_tokens",
    "cache_creation_input_token_cost_above_1hr": "cache_write_1h_tokens",
    "cache_read_input_audio_token_cost": "cache_audio_read_tokens",
    "output_cost_per_reasoning_token": "output_reasoning_tokens",
    **{
        f"{way}_cost_per_{kind}_token": f"{way}_{kind}_tokens"
        for way in ("input", "output")
        for kind in ("audio", "image", "video")
    },
    "input_cost_per_character": "input_characters",
    "input_cost_per_second": "input_audio_seconds",
    "input_cost_per_query": "rerank_searches",
    "input_cost_per_request": "requests",
}
_RATE_KEY = re.compile(rf"({'|'.join(_UNITS)})(?:_above_(\d+)k_tokens)?(?:_([a-z]+))?")
_USUAL_PIXELS = 1024 * 1024
# LiteLLM takes a millisecond to look a price up, and its models can change while it runs.
_FRESH_SECONDS = 10

# The service tier, the input tokens above which it applies, the unit, and dollars for one.
_Rate = tuple[str, int, str, float]


class Deployments(NamedTuple):
    """Those that serve one model."""

    # The provider, region and price, as Admit and Settle take them, by deployment id. Under "", the dearest of all.
    terms: Mapping[str, dict[str, Any]]
    # One for each deployment, empty where it has none.
    credentials: frozenset[str]
    # The model stands for another, which is known only once the router has chosen.
    indirect: bool
    # The providers' names for it.
    stands_for: tuple[str, ...]


def deployments_of(name: str, team_id: str | None) -> Deployments:
    """A team may have deployments of its own."""
    return _deployments_of(name, team_id, time.monotonic() // _FRESH_SECONDS)


def standing_for(names: Iterable[str], team_id: str | None) -> dict[str, tuple[str, ...]]:
    """As the client takes it, so that a deny or a limit binds a model under any name that LiteLLM gives it."""
    return {name: others for name in names if router() and (others := deployments_of(name, team_id).stands_for)}


def arguments_for(shares: Sequence[ModelShare], team_id: str | None, deployment: str = "") -> dict[str, Any]:
    """An estimate or a settlement, as the client takes it."""

    def of(share: ModelShare) -> dict[str, Any]:
        terms = deployments_of(share.model, team_id).terms
        return share.usage() | share.terms() | terms.get(deployment, terms[""])

    others = [ModelUsage(share.model, fallback=share.fallback, **of(share)) for share in shares[1:]]
    return of(shares[0]) | {"other_models": others}


def usages_of(side_calls: SideCalls, team_id: str | None) -> list[ModelUsage]:
    usages = []
    for (model, deployment, provider, answered), share in side_calls.shares():
        terms = deployments_of(model, team_id).terms.get(deployment) if deployment else None
        usages.append(
            ModelUsage(model, answered_model=answered, **share.usage(), **terms or {"provider": provider})
        )
    return usages


def amounts_of(shares: Sequence[ModelShare]) -> dict[str, Any]:
    """A new estimate for an open call, whose prices are those that it was admitted at."""
    others = [ModelUsage(share.model, fallback=share.fallback, **share.usage()) for share in shares[1:]]
    return shares[0].usage() | {"other_models": others}


def credential_of(deployment: Mapping[str, Any]) -> str:
    return str((deployment.get("model_info") or {}).get("pdp_credential") or "")


@lru_cache(maxsize=1024)
def _deployments_of(name: str, team_id: str | None, _period: float) -> Deployments:
    deployments = router().get_model_list(model_name=name, team_id=team_id) or []
    infos = {each["model_info"]["id"]: _info(each) for each in deployments}
    return Deployments(
        {"": _terms(name, [*infos.values()])} | {key: _terms(name, [info]) for key, info in infos.items()},
        frozenset(map(credential_of, deployments)),
        any(each["litellm_params"]["model"].startswith("auto_router/") for each in deployments)
        or (not deployments and router().has_model_id(name)),
        tuple(
            sorted(
                {
                    other
                    for each in deployments
                    for other in _names_of(each, infos[each["model_info"]["id"]].provider)
                }
                - {name}
            )
        ),
    )


def _names_of(deployment: Mapping[str, Any], provider: str) -> Iterator[str]:
    """On Azure the model is a deployment's own name, and only `base_model` says what runs there."""
    own = {**deployment["model_info"], **deployment["litellm_params"]}
    for name in filter(None, (own["model"], own.get("base_model"))):
        if not name.startswith("auto_router/"):
            yield name
            # Admit names no provider for a model that several serve, and a rule on azure/gpt-5 must still bind.
            if provider and not name.startswith(f"{provider}/"):
                yield f"{provider}/{name}"


class _Deployment(NamedTuple):
    provider: str
    region: str
    # Empty if LiteLLM has no price.
    rates: list[_Rate]
    # The provider's name for the model. Empty if that is not known, or LiteLLM's config decides the price.
    listed_as: str


def _info(deployment: Mapping[str, Any]) -> _Deployment:
    own = {**deployment["model_info"], **deployment["litellm_params"]}
    model = own.get("base_model") or own["model"]
    info: dict[str, Any] = {}
    with suppress(Exception):  # What LiteLLM raises for a model that it does not know.
        info = router().get_deployment_model_info(own["id"], model) or {}
    given = {key: value for key, value in own.items() if "_cost" in key and isinstance(value, int | float)}
    rates = list(_rates(info | given, own.get("service_tier")))
    # LiteLLM counts a model that it has no price for as free. A price of 0 in its config is a price.
    if not (given or info.get("mode") == "moderation" or any(dollars for *_, dollars in rates)):
        rates = []
    prefix = own["model"].partition("/")[0] if "/" in own["model"] else info.get("litellm_provider")
    provider = own.get("pdp_provider") or own.get("custom_llm_provider") or prefix or ""
    is_unknown = provider.startswith("azure") and not (rates or own.get("base_model"))
    bare = (
        model
        if own.get("custom_llm_provider") and not model.startswith(f"{provider}/")
        else model.split("/", 1)[-1]
    )
    listed_as = "" if given or own.get("service_tier") or is_unknown else bare
    return _Deployment(provider, str(own.get("vertex_location") or ""), rates, listed_as)


def _rates(info: Mapping[str, Any], own_tier: str | None) -> Iterator[_Rate]:
    steps = [(int((step.get("range") or [0])[0]), step) for step in info.get("tiered_pricing") or ()]
    for start, prices in (0, info), *steps:
        for key, dollars in prices.items():
            if isinstance(dollars, int | float) and (match := _RATE_KEY.fullmatch(key)):
                kind, thousands, tier = match.groups("")
                above, unit = 1000 * int(thousands or 0) or start, _UNITS[kind]
                # LiteLLM gives some models a price by the character as well as their price by the token.
                if unit in ("input_characters", "input_audio_seconds") and info.get("input_cost_per_token"):
                    continue
                yield tier, above, unit, dollars
                if tier == own_tier:
                    yield "", above, unit, dollars
                # Anthropic's fast mode multiplies every price.
                if not tier and (factor := (info.get("provider_specific_entry") or {}).get("fast")):
                    yield "fast", above, unit, dollars * factor
    if search := (info.get("search_context_cost_per_query") or {}).get("search_context_size_medium"):
        yield "", 0, "web_searches", search
    if info.get("mode") == "image_generation" and not info.get("output_cost_per_image_token"):
        each = info.get("output_cost_per_image") or info.get("input_cost_per_image")
        yield "", 0, "output_images", each or _USUAL_PIXELS * (info.get("input_cost_per_pixel") or 0)


def _terms(name: str, deployments: Sequence[_Deployment]) -> dict[str, Any]:
    providers = {each.provider for each in deployments}
    terms: dict[str, Any] = {"provider": providers.pop() if len(providers) == 1 else ""}
    if len(regions := {each.region for each in deployments}) == 1 and any(regions):
        terms["region"] = regions.pop()
    names = {each.listed_as for each in deployments}
    listed_as, rates = names.pop() if len(names) == 1 else "", []
    if deployments and all(each.rates for each in deployments):
        rates = _dearest(rate for each in deployments for rate in each.rates)
    other_name = "" if listed_as == name else listed_as
    if rates or other_name:
        terms["price"] = Price(rates=rates, unless_listed=bool(listed_as), listed_as=other_name)
    return terms


def _dearest(rates: Iterable[_Rate]) -> list[PriceRates]:
    scales: dict[tuple[str, int], dict[str, float]] = defaultdict(dict, {("", 0): {}})
    for tier, above, unit, dollars in rates:
        scales[tier, above][unit] = max(dollars, scales[tier, above].get(unit, 0))
    return [
        PriceRates(service_tier=tier, above_input_tokens=above, usd_per_unit=each)
        for (tier, above), each in sorted(scales.items())
    ]
