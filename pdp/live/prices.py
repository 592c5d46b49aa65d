"""The price of a model: the config's, or else its provider's list price."""

from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from pdp import price_list
from pdp.core.prices import Price
from pdp.core.snapshot import Snapshot
from pdp.price_list import Quote


def awaited(snapshot: Snapshot, models: Iterable[str]) -> Future[Any] | None:
    """What `price_of` would block on for these models. A decision loop asks this first, and never waits itself."""
    for model in models:
        if not isinstance(snapshot.prices.get(model), Price):
            loading = price_list.loading()
            return None if loading.done() else loading
    return None


def price_of(snapshot: Snapshot, model: str, wall: float) -> Price | None:
    """For a resolved model."""
    given = snapshot.prices.get(model, model)
    if isinstance(given, Price):
        return given
    listed = price_list.quote(given, wall)
    return listed.price if listed else None


def quote_of(snapshot: Snapshot, model: str, wall: float) -> Quote | None:
    """The price, and where it came from."""
    given = snapshot.prices.get(model, model)
    if isinstance(given, Price):
        return Quote(given, "config")
    listed = price_list.quote(given, wall)
    if listed and given != model:
        return listed._replace(origin=f"{listed.origin}, by the config's pricedAs")
    return listed
