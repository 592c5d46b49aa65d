"""Which counters a call takes from. This is the one place where a call's keys are made."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from math import inf
from typing import Any

from pdp.core.access import Caller
from pdp.core.bounds import Bound, bounds_for
from pdp.core.counters import Counter, Scope, Unit, Window
from pdp.core.limits import Limit
from pdp.core.metering.admission import Admission
from pdp.core.metering.batches import UsageKey
from pdp.core.metering.calls import RATE_SHARE, Estimate, Key, MeteredAs, Model, Tab, Usage, reservation, share_of
from pdp.core.metering.charges import Charge
from pdp.core.metering.ledger import starts_from_records
from pdp.core.periods import day_of, midnight, period_of
from pdp.core.snapshot import Snapshot

UNMETERED = (MeteredAs.TOKEN_COUNT, MeteredAs.LOOKUP)
_CACHED_PLANS = 16_384
_WINDOWS = (Window.MONTH, Window.WEEK, Window.DAY, Window.SESSION, Window.IN_FLIGHT, Window.MINUTE)
_ANY_MODEL = (Model(""),)


@dataclass(slots=True)
class Claim:
    """A counter that a call takes from, and the limit on it."""

    key: Key
    # The limit that is enforced. None where the call is only counted.
    limit: Limit | None
    # Of a budget or a quota: the smallest limit of all, which warns.
    warn: Limit | None
    is_rate: bool
    # Its place in `Estimate.shares`.
    share: int

    def amount(self, models: Sequence[Model], estimates: Sequence[Estimate]) -> int:
        amount = reservation(self.key.counter, models, estimates)
        if self.is_rate and self.limit and amount > self.limit.value:
            # The estimate is larger than the whole rate, so only the input must fit. The call draws at least half a
            # minute's worth for its output: drawing more would make it wait for a full bucket.
            inputs = [Estimate(counted=each.counted - each.output - each.context) for each in estimates]
            return max(reservation(self.key.counter, models, inputs), self.limit.value // 2)
        return amount


@dataclass(slots=True)
class Plan:
    """All that is the same for every call of one caller on the same models."""

    tab: Tab
    # In the order in which they are checked.
    claims: tuple[Claim, ...]
    kind: MeteredAs
    snapshot_id: str
    # A model that has no price, and the budget that therefore refuses it.
    unpriced: tuple[str, Claim] | None
    # Remembered from the first call: model access for a key with no allow-list, and each claim's gauge.
    access: Admission | None = None
    gauges: Sequence[Any] = ()
    gauges_of: object = None
    # Whether a call has been admitted by it, so that its models' names are not new.
    was_used: bool = False
    _with_turns: dict[tuple[Counter, ...], "Plan"] = field(default_factory=dict)
    # The smallest of its rates of tokens. An estimate that is larger draws less than it says.
    _least_rate: float = field(init=False)
    _shares: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        rates = [claim.limit.value for claim in self.claims if claim.limit and claim.share == RATE_SHARE]
        self._least_rate = min(rates, default=inf)
        self._shares = tuple(claim.share for claim in self.claims)

    def with_turns(self, counters: tuple[Counter, ...]) -> "Plan":
        """For a call that may pass the limits on these counters: it also takes the one turn that each has."""
        if counters not in self._with_turns:
            turns: dict[Key, Claim] = {}
            for claim in self.claims:
                if claim.limit and claim.key.counter in counters:
                    key = Key(claim.key.counter._replace(window=Window.IN_FLIGHT))
                    one = claim.limit._replace(value=1, grant=0)
                    turns[key] = Claim(key, one, None, False, share_of(key.counter))
            tab, claims = replace(self.tab, keys=(*self.tab.keys, *turns)), (*self.claims, *turns.values())
            self._with_turns[counters] = replace(self, tab=tab, claims=claims, gauges_of=None, _with_turns={})
        return self._with_turns[counters]

    def for_every_model(self) -> "Plan":
        """Without the limits that count only some models."""
        return replace(self, claims=tuple(claim for claim in self.claims if not claim.key.counter.scope.models))

    def amounts(self, estimates: Sequence[Estimate]) -> Iterable[int]:
        """What a call takes from each claim."""
        if len(estimates) == 1 and (shares := estimates[0].shares())[RATE_SHARE] <= self._least_rate:
            return map(shares.__getitem__, self._shares)
        # A question about every model is measured as a call on any one.
        return [claim.amount(self.tab.models or _ANY_MODEL, estimates) for claim in self.claims]


class Planner:
    """Finding a caller's counters costs more than the rest of Admit, so plans are kept for one snapshot and day."""

    def __init__(self) -> None:
        self._plans: OrderedDict[tuple[object, ...], Plan] = OrderedDict()
        self._under, self._day, self._begins, self._ends = (0, ""), date.min, 0.0, 0.0

    def plan(
        self, snapshot: Snapshot, caller: Caller, models: tuple[Model, ...], kind: MeteredAs, wall: float
    ) -> Plan:
        # Compare the object as well as its id: a rule that moves to another line leaves the id unchanged.
        if (under := (id(snapshot), snapshot.id)) != self._under or not self._begins <= wall < self._ends:
            zone = snapshot.deployment.timezone
            self._plans, self._under, self._day = OrderedDict(), under, day_of(wall, zone)
            self._begins, self._ends = midnight(self._day, zone), midnight(self._day + timedelta(1), zone)
        # All of the caller but its key's allow-list, which decides no counter.
        key = caller[:2], caller[3:], models, kind
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _CACHED_PLANS:
                self._plans.popitem(last=False)
            plan = self._plans[key] = plan_for(snapshot, caller, models, kind, self._day)
        return plan

    def plan_of(self, snapshot: Snapshot, tab: Tab, wall: float) -> Plan:
        """For a call that is open. It stays on the counters of the day of its admission."""
        plan = self.plan(snapshot, tab.caller, tab.models, tab.kind, wall)
        if plan.tab.day == tab.day:
            return plan
        return plan_for(snapshot, tab.caller, tab.models, tab.kind, date.fromisoformat(tab.day))

    def missed_by(self, entry: UsageKey, snapshot: Snapshot, wall: float) -> list[Key]:
        """The counters that cover this usage now, but did not when its call was admitted."""
        tab, model = entry.tab, snapshot.aliases.get(entry.model, entry.model)
        named = _named(snapshot, model, entry.provider)
        models = tab.models if any(each.name == model for each in tab.models) else (named,)
        plan = self.plan(snapshot, tab.caller, models, tab.kind, wall)
        if plan.tab is tab and model == entry.model:
            return []
        day, counted = date.fromisoformat(tab.day), entry.counted_on()
        covering = (
            Key(counter, period_of(counter.window, day).name)
            for counter, _ in plan.tab.keys
            if starts_from_records(counter) and counter.scope.covers_model(named.restricted)
        )
        return [key for key in covering if key not in counted]


def plan_for(snapshot: Snapshot, caller: Caller, models: tuple[Model, ...], kind: MeteredAs, day: date) -> Plan:
    """With no model, the plan has the limits on every model."""
    team = Scope(caller.team)
    always = Counter(team, Unit.MICRO_USD, Window.MONTH), Counter(team, Unit.TOKENS, Window.DAY)
    bounds: dict[Counter, Bound] = {}
    names: list[str | None] = [model.restricted for model in models]
    for name in names or [None]:
        bounds.update((bound.counter, bound) for bound in bounds_for(snapshot, caller, name))
    bounds |= {counter: Bound(counter, None, None) for counter in always if counter not in bounds}
    claims = [
        _claim(bound, models, day)
        for bound in sorted(bounds.values(), key=lambda bound: _rank(bound.counter))
        if _counts(kind, bound)
    ]
    keys = tuple(claim.key for claim in claims if not claim.is_rate)
    tab = Tab(
        day.isoformat(),
        caller.team,
        caller.user,
        tuple(caller.groups),
        models,
        keys,
        caller.key_id,
        caller.tags,
        inexact=tuple(caller.inexact),
        session=caller.session,
        listed_in=tuple(sorted(each.group for each in snapshot.groups.of(caller.team, caller.user))),
    )
    unpriced = (
        (model.name, claim)
        for model in models
        for claim in claims
        if model.unpriced and claim.limit and claim.key.counter.unit is Unit.MICRO_USD
        if claim.key.counter.scope.covers_model(model.restricted)
    )
    return Plan(tab, tuple(claims), kind, snapshot.id, next(unpriced, None))


def widened(snapshot: Snapshot, tab: Tab, charges: Sequence[Charge], used: Sequence[Usage]) -> Tab:
    """With the budgets and quotas on any model that ran although Admit was not told of it."""
    admitted = {model.name for model in tab.models}
    # The gateway may have a name of its own for it.
    really = {
        each.model: tuple(sorted({each.terms.listed_as, each.terms.answered_model} - {"", each.model}))
        for each in used
    }
    unforeseen = tuple(
        _named(snapshot, model, provider, really.get(model, ()))
        for model, _, provider in charges
        if model not in admitted
    )
    if not unforeseen:
        return tab
    plan = plan_for(snapshot, tab.caller, unforeseen, tab.kind, date.fromisoformat(tab.day))
    more = [
        key
        for key in plan.tab.keys
        if key.period
        and key not in tab.keys
        and not any(map(key.counter.scope.covers_model, map(tab.restricted, admitted)))
    ]
    renamed = [model for model in unforeseen if model.also and model not in tab.unforeseen]
    return replace(tab, keys=(*tab.keys, *more), unforeseen=(*tab.unforeseen, *renamed)) if more or renamed else tab


def is_turn(counter: Counter) -> bool:
    """Whether it counts the open calls that may pass a budget or quota. Concurrency is counted in requests."""
    return counter.window is Window.IN_FLIGHT and counter.unit is not Unit.REQUESTS


def _named(snapshot: Snapshot, name: str, provider: str = "", stands_for: tuple[str, ...] = ()) -> Model:
    also = snapshot.catalog.resolve(name, stands_for, provider).also
    return Model(name, provider=provider, also=also, is_stand_in=bool(stands_for))


def _claim(bound: Bound, models: Sequence[Model], day: date) -> Claim:
    counter = bound.counter
    key = Key(counter, period_of(counter.window, day).name)
    covered = [model for model in models if counter.scope.covers_model(model.restricted)]
    if counter.unit is Unit.MICRO_USD and covered and all(model.free for model in covered):
        return Claim(key, None, None, False, share_of(counter))
    warn = bound.warn if counter.window.adds_up else None
    return Claim(key, bound.limit, warn, counter.window is Window.MINUTE, share_of(counter))


def _counts(kind: MeteredAs, bound: Bound) -> bool:
    if kind in UNMETERED:
        return False
    if bound.counter.window is Window.MINUTE and bound.limit is None:
        return False  # A bucket is drawn from only under a limit.
    if kind is MeteredAs.RATES_ONLY:
        return bound.counter.window is Window.MINUTE
    return kind is not MeteredAs.MEDIA or bound.counter.unit is not Unit.TOKENS


def _rank(counter: Counter) -> tuple[int, int, int]:
    """What takes longest to clear comes first, so that it is the one that a refusal names."""
    if counter.window.adds_up:
        return 0, counter.unit is Unit.TOKENS, _WINDOWS.index(counter.window)
    return 1, _WINDOWS.index(counter.window), counter.unit is Unit.TOKENS
