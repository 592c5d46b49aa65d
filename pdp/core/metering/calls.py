"""A call as the meter sees it: who makes it, on which models, and what it uses."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from pdp.core.access import Caller
from pdp.core.catalog import NO_ALIASES
from pdp.core.counters import Counter, Scope, Unit, Window
from pdp.core.errors import Invalid
from pdp.core.names import quoted, suggestion
from pdp.core.prices import NO_TERMS, Price, Terms
from pdp.core.rules import Subject
from pdp.units import UNITS, Units

# A billion dollars: far above any request, and far below what would overflow a counter.
MAX_AMOUNT = 10**15
MAX_MODELS_A_CALL = 32
# Agents ask for 64,000 output tokens and use a few hundred. Settle corrects what a rate drew.
RATE_OUTPUT_TOKENS = 4096
ANY_MONEY = Counter(Scope(), Unit.MICRO_USD, Window.MONTH)
# The places in `Estimate.shares`.
MONEY_SHARE, CALL_SHARE, RATE_SHARE, QUOTA_SHARE = range(4)


@dataclass(slots=True)
class Now:
    # The wall clock only picks periods; every age is measured on the monotonic one.
    wall: float
    monotonic: float


class MeteredAs(IntEnum):
    """Numbered as in the API."""

    FULL = 0
    MEDIA = 1
    TOKEN_COUNT = 2
    LOOKUP = 3
    # From a gateway that never sees the response, and so could not settle.
    RATES_ONLY = -1


class Key(NamedTuple):
    counter: Counter
    # As `periods.period_of` names it.
    period: str = ""


class Model(NamedTuple):
    """One of the models that a request names."""

    name: str
    # Only if the sidecar is to price the call.
    price: Price | None = None
    free: bool = False
    unpriced: bool = False
    # It runs in place of the first model, not beside it.
    fallback: bool = False
    provider: str = ""
    # As in `ResolvedModel`. It is kept, so that a call is charged on the counters that it reserved on.
    also: tuple[str, ...] = ()
    # The gateway gave some of those, so only its usage records can tell them later.
    is_stand_in: bool = False

    def at_price(self, price: Price | None) -> "Model":
        """As it is when the sidecar prices it."""
        name, _, _, unpriced, fallback, provider, also, is_stand_in = self
        return Model(
            name,
            price,
            price is not None and price.is_free,
            unpriced or not price,
            fallback,
            provider,
            also,
            is_stand_in,
        )

    @property
    def restricted(self) -> str:
        """The name as a deny or a limit must see it."""
        return NO_ALIASES.resolve(self.name, self.also) if self.also else self.name


class Estimate(NamedTuple):
    """The most that a call may use of one model."""

    micro_usd: int = 0
    tokens: int = 0
    # The tokens that quotas and rates count, and how many of those are output.
    counted: int = 0
    output: int = 0
    tier: str = ""
    # The part of `counted` that is context which the provider holds. A rate draws only the input that is sent.
    context: int = 0

    def at_least(self, other: "Estimate") -> "Estimate":
        micro_usd, tokens, counted = self[:3]
        if micro_usd >= other.micro_usd and tokens >= other.tokens and counted >= other.counted:
            return self
        return Estimate(
            max(micro_usd, other.micro_usd), max(tokens, other.tokens), max(counted, other.counted), *self[3:]
        )

    def shares(self) -> tuple[int, int, int, int]:
        """What it takes from each kind of counter, at the places that `share_of` gives."""
        micro_usd, _, counted, output, _, context = self
        uncounted = output - RATE_OUTPUT_TOKENS if output > RATE_OUTPUT_TOKENS else 0
        return micro_usd, 1, counted - uncounted - context, counted


class Usage(NamedTuple):
    """What a gateway says of one model. None is what it left out."""

    model: str = ""
    micro_usd: int | None = None
    tokens: int | None = None
    units: Units | None = None
    tier: str = ""
    # Of a guess: the part of `units` that is certain.
    reported: Units | None = None
    terms: Terms = NO_TERMS
    # What the provider says that it cost, which may be any number at all.
    stated_usd: float | None = None


class Sizing(NamedTuple):
    """How far a reservation may shrink to fit what is left. The sizes are in tokens."""

    # Each model's estimate, for a size of context that the provider holds, and of output.
    estimates: Callable[[int, int], tuple[Estimate, ...]]
    context: int
    output: int
    least_context: int
    least_output: int
    # The counters that were too low for all the context that there may be.
    alone_on: tuple[Counter, ...] = ()


@dataclass(frozen=True, slots=True)
class Outline:
    """What an Admit says of its models, less the amounts. It is the same on call after call."""

    kind: MeteredAs
    # As they are if the gateway gives their cost.
    models: tuple[Model, ...]
    # For each model: its name, its service tier and its terms.
    served: tuple[tuple[str, str, Terms], ...]


class Request(NamedTuple):
    caller: Caller
    # The requested model first, with aliases resolved, and an estimate for each.
    models: tuple[Model, ...]
    estimates: tuple[Estimate, ...]
    request_id: str = ""
    kind: MeteredAs = MeteredAs.FULL
    wants_limits: bool = False
    # In seconds. Zero is the longest.
    lapse_after: float = 0
    sizing: Sizing | None = None


@dataclass(eq=False, slots=True)
class Tab:
    """Who is charged, and on which counters. Calls that agree in all of it share one, found by identity."""

    day: str
    team: str
    user: str
    groups: tuple[str, ...]
    models: tuple[Model, ...]
    # All but rates, which Settle does not charge.
    keys: tuple[Key, ...]
    # For the usage records.
    key_id: str = ""
    tags: tuple[tuple[str, str], ...] = ()
    inexact: tuple[Subject, ...] = ()
    # Models that ran although Admit was not told of them.
    unforeseen: tuple[Model, ...] = ()
    session: str = ""
    # The groups that the config put the caller in then.
    listed_in: tuple[str, ...] = ()
    # Each key's place in `Estimate.shares`. None if a key may count only some of the call's models.
    _places: tuple[int, ...] | None = field(init=False, repr=False)
    # A call for images or audio does not.
    counts_tokens: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        counters = [key.counter for key in self.keys]
        is_plain = len(self.models) == 1 and all(
            counter.scope.covers_model(self.models[0].restricted) for counter in counters if counter.scope.models
        )
        self._places = tuple(map(share_of, counters)) if is_plain else None
        self.counts_tokens = Unit.TOKENS in [counter.unit for counter in counters]

    def reserved(self, estimates: Sequence[Estimate]) -> Iterable[int]:
        """What a call with these estimates has on each of the keys."""
        if self._places is None:
            return [reservation(key.counter, self.models, estimates) for key in self.keys]
        return map(estimates[0].shares().__getitem__, self._places)

    def restricted(self, name: str) -> str:
        """One of its models' names, as a limit must see it."""
        return next((model.restricted for model in (*self.models, *self.unforeseen) if model.name == name), name)

    @property
    def kind(self) -> MeteredAs:
        return MeteredAs.FULL if self.counts_tokens else MeteredAs.MEDIA

    @property
    def caller(self) -> Caller:
        return Caller(
            self.team, self.user, None, self.groups, frozenset(self.inexact), self.tags, self.key_id, self.session
        )


def check_amount(value: int, field: str) -> int:
    if not 0 <= value <= MAX_AMOUNT:
        raise Invalid(f"{field} must be from 0 to {MAX_AMOUNT}, not {value}")
    return value


def usage_of(given: dict[str, Any], field: str, model: str, tier: str, terms: Terms) -> Usage:
    """From the fields of the API's Usage, which the decision log has too. It takes `given` apart."""
    others, stated = given.pop("units", None), given.pop("stated_usd", None)
    for name in given:
        if not 0 <= given[name] <= MAX_AMOUNT:
            check_amount(given[name], f"{field}.{name}")
    if others:
        for unit, count in (others := dict(others)).items():
            if unit not in UNITS:
                raise Invalid(f"{field}.units has no unit {quoted(unit)}{suggestion(unit, UNITS)}")
            check_amount(count, f"{field}.units.{unit}")
    micro_usd, tokens = given.pop("micro_usd", None), given.pop("tokens", None)
    units = Units.from_fields(others, **given) if given or others else None
    return Usage(model, micro_usd, tokens, units, tier, None, terms, None if stated is None else float(stated))


def estimate_of(usage: Usage, price: Price | None, count_cache_reads: bool) -> Estimate:
    _, micro_usd, tokens, units, tier, _, _, _ = usage
    if units is None:
        return Estimate(micro_usd or 0, tokens or 0, tokens or 0, 0, tier)
    if micro_usd is None:
        micro_usd = min(MAX_AMOUNT, price.dearest(units, tier)) if price else 0
    tokens = units.tokens if tokens is None else tokens
    counted = tokens if count_cache_reads else max(0, tokens - units["cache_read_tokens"])
    return Estimate(micro_usd, tokens, counted, min(counted, units["output_tokens"]), tier)


def reservation(counter: Counter, models: Sequence[Model], estimates: Sequence[Estimate]) -> int:
    """What a call takes from a counter. Of the first model and its fallbacks, only one runs."""
    place = share_of(counter)
    if len(models) == 1 and not counter.scope.models:
        return estimates[0].shares()[place]
    if counter.unit is Unit.REQUESTS or counter.window is Window.IN_FLIGHT:
        return 1
    dearest = beside = 0
    for model, estimate in zip(models, estimates, strict=True):
        if not counter.scope.covers_model(model.restricted):
            continue
        if model.fallback or model is models[0]:
            dearest = max(dearest, estimate.shares()[place])
        else:
            beside += estimate.shares()[place]
    return dearest + beside


def share_of(counter: Counter) -> int:
    return _share_of(counter.unit, counter.window)


@cache
def _share_of(unit: Unit, window: Window) -> int:
    match Unit.REQUESTS if window is Window.IN_FLIGHT else unit:
        case Unit.MICRO_USD:
            return MONEY_SHARE
        case Unit.REQUESTS:
            return CALL_SHARE
        case Unit.TOKENS:
            return RATE_SHARE if window is Window.MINUTE else QUOTA_SHARE
