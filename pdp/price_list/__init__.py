"""Providers' list prices, from the data of genai-prices and a small table of our own."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from pdp.core.prices import Basis, Price, PriceUpdate, Rates
from pdp.core.providers import SELF_HOSTED, provider_of
from pdp.core.spellings import REMEMBERED_NAMES, parts_of
from pdp.price_list import entries
from pdp.price_list.additions import additions_for, with_addition
from pdp.price_list.conversion import price_in
from pdp.price_list.editions import Edition, is_in_use, loading
from pdp.price_list.entries import Listing
from pdp.units import Units

_TYPICAL_CALL = Units(input_tokens=10_000, output_tokens=1000)


class Quote(NamedTuple):
    price: Price
    # Such as "genai-prices 0.4.0, as openai's gpt-5".
    origin: str
    # The kind of provider whose price it is.
    seller: str = ""
    # When the data was installed or stored, if it is from the price list.
    since: float | None = None


class _Match(NamedTuple):
    edition: Edition
    listing: Listing
    basis: Basis


def quote(model: str, wall: float, provider: str = "", update: PriceUpdate | None = None) -> Quote | None:
    """`provider` is a kind of provider. With none, the name tells, or else the model's maker serves it.

    Waits for `editions.loading`.
    """
    return _quote_in(loading(update).result(), model, wall, provider)


def prepare(update: PriceUpdate | None) -> None:
    """Read an update before it is in force, so that no call waits for it. An idle list stays unread."""
    if is_in_use():
        loading(update).result()
        _matches.cache_clear()  # It would keep earlier updates in memory.


def _quote_in(editions: tuple[Edition, ...], model: str, wall: float, provider: str = "") -> Quote | None:
    moment, parts = datetime.fromtimestamp(wall, UTC), parts_of(model)
    kind = provider or parts.host
    found = [each for match in _matches(editions, model, provider) if (each := _quoted(match, model, kind, moment))]
    if found and found[0].price.basis is Basis.LIST:
        return found[0]
    for addition in additions_for(kind or "cohere", parts.model):
        if addition.stands_alone:
            return Quote(with_addition(Price((Rates({}),)), addition), addition.source, addition.providers)
    # That another model is free says nothing of this one.
    paid = [each for each in found if not each.price.is_free]
    return max(paid, key=lambda each: each.price.cost(_TYPICAL_CALL), default=None)


@lru_cache(REMEMBERED_NAMES)
def shared(price: Price) -> Price:
    """One object for equal prices, since the meter compares a call's price with those that it has planned for."""
    return price


@lru_cache(REMEMBERED_NAMES)
def _matches(editions: tuple[Edition, ...], model: str, provider: str) -> list[_Match]:
    """Those of the best kind that there is."""
    return next(filter(None, _by_preference(editions, model, provider)), [])


def _by_preference(editions: tuple[Edition, ...], model: str, provider: str) -> Iterator[list[_Match]]:
    parts = parts_of(model)
    kind = provider or parts.host
    makers = {edition: entries.makers_of(edition, parts) for edition in editions}
    sellers = {edition: entries.sellers_called(edition, kind) for edition in editions} if kind else makers
    for edition in editions:
        # Of a router's several sellers, nobody has said which serves the call.
        basis = Basis.PROVISIONAL if kind and len(sellers[edition]) > 1 else Basis.LIST
        find = entries.listed if kind else entries.made_by
        yield [_Match(edition, each, basis) for each in find(edition, sellers[edition], model)]
    # A name such as acme/gpt-5 may be anything, and a model on the operator's own machines has no maker's price.
    if kind in SELF_HOSTED or not (provider or any(sellers.values())):
        return
    for edition in editions if kind else ():
        listings = (
            *entries.namesakes(sellers[edition], model),
            *entries.made_by(edition, makers[edition], parts.model),
        )
        yield [_Match(edition, each, Basis.PROVISIONAL) for each in listings][:1]
    for among, name in (sellers, model), (makers, parts.model):
        for edition in editions:
            yield [_Match(edition, each, Basis.PROVISIONAL) for each in entries.siblings(among[edition], name)][:1]


def _quoted(match: _Match, model: str, kind: str, moment: datetime) -> Quote | None:
    edition, listing, basis = match
    seller = provider_of(listing.provider.id).kind
    # The list has one entry for both of Google's APIs.
    seller = kind if kind == "vertex_ai" else seller
    additions = additions_for(seller, parts_of(model).model)
    moment = min([moment, *(each.prices_of for each in additions if each.prices_of)])
    if not (price := price_in(listing, moment)):
        return None
    for addition in [] if price.is_free else additions:
        price = with_addition(price, addition)
    borrowed = "provisionally " * (basis is Basis.PROVISIONAL)
    origin = f"{edition.title}, {borrowed}as {listing.provider.id}'s {listing.model.id}"
    return Quote(replace(price, basis=basis), origin, seller, edition.since)
