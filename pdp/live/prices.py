"""The price of a model on a provider: the config's, the gateway's, the list's, or a provisional one."""

from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pdp import price_list
from pdp.core.metering.calls import Model, Usage
from pdp.core.prices import MILLION, NO_TERMS, Basis, Price, Rates, Terms
from pdp.core.providers import STATE_THEIR_COST, Provider, is_well_known, provider_of
from pdp.core.snapshot import Snapshot
from pdp.core.spellings import REMEMBERED_NAMES, parts_of
from pdp.price_list import Quote, editions

# Dearer than most models, since it is only what a call reserves until the provider states its cost.
_FALLBACK = Quote(
    Price((Rates({"input_tokens": 15 * MILLION, "output_tokens": 75 * MILLION}),), basis=Basis.FALLBACK),
    "the fallback rate, until the provider states the cost",
)
_PICTURE_UNITS = frozenset(("output_images", "output_image_tokens"))


class PriceBook:
    """The prices under one snapshot. A model's name has its alias resolved."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._contracts = {provider_of(name).name: each for name, each in snapshot.deployment.contracts.items()}
        self._quote = lru_cache(REMEMBERED_NAMES)(self._look_up)
        self._served = lru_cache(REMEMBERED_NAMES)(self._as_served)
        self._loaded = False

    def awaited(self, model: str, terms: Terms) -> Future[Any] | None:
        """What `quote` would block on. A decision loop asks this first, and never waits itself."""
        if self._loaded or isinstance(self._configured(model), Price):
            return None
        if terms.price and terms.price.basis is Basis.GATEWAY and not self._configured(model):
            return None
        loading = editions.loading(self.snapshot.price_update)
        self._loaded = loading.done()
        return None if self._loaded else loading

    def quote(self, model: str, wall: float, terms: Terms = NO_TERMS) -> Quote | None:
        # Prices change by date and by time of day, always on the minute.
        return self._quote(model, wall // 60, terms)

    def price(self, model: str, wall: float, terms: Terms = NO_TERMS) -> Price | None:
        found = self._quote(model, wall // 60, terms)
        return found.price if found else None

    def reserving(self, estimate: Usage, wall: float) -> Price | None:
        """None too if the estimate is in other units than the model is sold by."""
        found = self._quote(estimate.model, wall // 60, estimate.terms)
        if not (found and (units := estimate.units)):
            return found.price if found else None
        price = found.price
        if (
            price.yields_to_stated
            and "output_images" in units
            and _PICTURE_UNITS.isdisjoint(price.standard[0].each)
        ):
            # A router's list has only the price of text, which is far below that of a picture.
            return replace(_FALLBACK.price, yields_to_stated=True)
        return None if price.misses(units) else price

    def as_served(self, model: Model, terms: Terms, wall: float) -> Price | None:
        """The price for a call that has ended. It is the one at Admit, unless something else served the call."""
        return model.price if model.price and terms is NO_TERMS else self._served(model, terms, wall // 60 * 60)

    def _as_served(self, model: Model, terms: Terms, wall: float) -> Price | None:
        admitted = model.price
        served = Terms(terms.provider or model.provider, price=terms.price, listed_as=terms.listed_as)
        name = self._answered(model.name, terms.answered_model)
        price = admitted
        if (
            not admitted
            or terms.price
            or terms.listed_as
            or name != model.name
            or served.provider != model.provider
        ):
            price = self.price(model.name, wall, served)
            if name != model.name and not (price and price.basis is Basis.GATEWAY):
                price = self._firm_price(name, model.name, wall, served) or price
            if admitted and (not price or self._is_as_admitted(price, model, served, wall)):
                price = admitted
        region = self._provider(served).region or terms.region or (admitted.region if admitted else "")
        return price.in_region(region) if price and region else price

    def _provider(self, terms: Terms) -> Provider:
        """One with a name of the operator's own is whoever its `url` says."""
        named = provider_of(terms.provider)
        if (contract := self._contracts.get(named.name)) and contract.host:
            _, kind, region = provider_of(contract.host)
            return Provider(named.name, named.kind if is_well_known(named) else kind, region)
        return named

    def _look_up(self, model: str, minute: float, terms: Terms) -> Quote | None:
        if terms.listed_as and not self._configured(model):
            terms, name = terms._replace(listed_as=""), self.snapshot.catalog.resolve(terms.listed_as)
            return self._look_up(name, minute, terms) or self._look_up(model, minute, terms)
        provider = self._provider(terms)
        states_cost = provider.kind in STATE_THEIR_COST
        if not (
            found := self._first_found(model, minute * 60, provider, terms.price) or (states_cost and _FALLBACK)
        ):
            return None
        price = found.price.in_region(provider.region or terms.region or parts_of(model).region)
        if price.basis is not Basis.CONFIG:
            price = replace(price, yields_to_stated=states_cost)
        if price.basis not in (Basis.CONFIG, Basis.GATEWAY) and (percent := self._discount(provider, found.seller)):
            price, found = price.less(percent), found._replace(origin=f"{found.origin}, less {percent:g}%")
        return found._replace(price=price_list.shared(price))

    def _first_found(self, model: str, wall: float, provider: Provider, gateways: Price | None) -> Quote | None:
        configured, update = self._configured(model), self.snapshot.price_update
        if isinstance(configured, Price):
            return Quote(configured, "config")
        if configured:
            # The operator has chosen this model's price, and by a prefix perhaps its provider's.
            kind = "" if parts_of(configured).host else provider.kind
            found = price_list.quote(configured, wall, kind, update)
            if kind and not (found and found.price.basis is Basis.LIST):
                found = price_list.quote(configured, wall, "", update) or found
            return found and found._replace(origin=f"{found.origin}, by the config's pricedAs")
        if gateways and gateways.basis is Basis.GATEWAY:
            return Quote(gateways, "the gateway")
        found = price_list.quote(model, wall, provider.kind, update)
        if gateways and not (found and found.price.basis is Basis.LIST):
            return Quote(gateways, "the gateway's price list")
        return found

    def _configured(self, model: str) -> Price | str | None:
        """The config's entry also holds for dated versions, for capitals, and with a hint such as [1m]."""
        prices, resolve = self.snapshot.prices, self.snapshot.catalog.resolve
        if not prices or model in prices:
            return prices.get(model)
        parts = parts_of(model)
        names = (*resolve(model).granted_as, *(() if parts.host else resolve(parts.served).granted_as))
        return next((prices[name] for name in names if name in prices), None)

    def _discount(self, provider: Provider, seller: str) -> float:
        if provider.name in self._contracts:
            return self._contracts[provider.name].discount_percent
        kind = provider.kind or seller
        return next(
            (each.discount_percent for name, each in self._contracts.items() if provider_of(name).kind == kind), 0
        )

    def _answered(self, asked: str, answered: str) -> str:
        """The name to price by. An answer often names the same model with less detail, such as no region."""
        if not answered or self._configured(asked):
            return asked
        ours, theirs = parts_of(asked), parts_of(answered)
        adds_version = (
            theirs.version and ours.version in ("", "latest") and not ours.variant and ours.host != "bedrock"
        )
        return self.snapshot.catalog.resolve(answered) if theirs.model != ours.model or adds_version else asked

    def _firm_price(self, answered: str, asked: str, wall: float, terms: Terms) -> Price | None:
        """A provisional price for the model that answered is no better than a real one for the model asked for."""
        host = "" if terms.provider else parts_of(asked).host
        price = self.price(
            f"{host}/{answered}" if host and not self._configured(answered) else answered, wall, terms
        )
        if price and price.basis in (Basis.PROVISIONAL, Basis.FALLBACK) and self.price(asked, wall, terms):
            return None
        return price

    def _is_as_admitted(self, price: Price, model: Model, served: Terms, wall: float) -> bool:
        if model.price and model.price.basis in (Basis.GATEWAY, Basis.GATEWAY_LIST):
            return not (served.price or served.listed_as)
        return price == self.price(model.name, wall, Terms(model.provider))


def quote_of(snapshot: Snapshot, model: str, wall: float) -> Quote | None:
    """For one question. A `PriceBook` remembers its answers."""
    return PriceBook(snapshot).quote(model, wall)


def price_of(snapshot: Snapshot, model: str, wall: float) -> Price | None:
    return PriceBook(snapshot).price(model, wall)
