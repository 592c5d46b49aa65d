"""The counters of a whole fleet, in one place, for `pdp replay` and `pdp test`.

The judge, what a call reserves and what it is charged all come from `core.metering`. Only the leases are left
out: they let sidecars share a limit, and renewing them would be most of a replay's work.

A call that the log refused and the new policies allow is *supposed*. It never ran, so its cost is unknown, and
it is often a retry of one that did run. So it takes only from rates, and only at the expense of other such calls.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from math import ceil, inf

from cachetools import FIFOCache

from pdp.core.counters import Unit, Window
from pdp.core.limits import Limit
from pdp.core.metering.admission import Admission
from pdp.core.metering.calls import MONEY_SHARE, RATE_SHARE, Estimate, Key, Now, Request, Tab, Usage, share_of
from pdp.core.metering.charges import Charge, Pricing, charges_for
from pdp.core.metering.claims import Claim, Plan, plan_for, widened
from pdp.core.metering.fit import Figures, Fit, Tally
from pdp.core.metering.fitting import judge_to_fit
from pdp.core.metering.judge import Take
from pdp.core.metering.ledger import DEEPEST_DEBT_MINUTES
from pdp.core.metering.likely import LikelyShares
from pdp.core.metering.tickets import CORRECTABLE_SECONDS, MAX_OPEN_TICKETS, OPEN_SECONDS
from pdp.core.periods import day_of, period_of
from pdp.core.snapshot import Snapshot

# Looking a member up on its enum is slow enough to show in a replay.
_FITS = Fit.FITS


@dataclass(slots=True)
class Hindsight:
    """What the log says of the call that is being judged. Near the edge of a rate, it tips the answer."""

    was_allowed: bool = True
    # Whether the log had these very policies.
    unchanged: bool = False
    # The rules that the log shows refusing as rates.
    rates: set[str] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class RateTally(Tally):
    """A bucket that holds a minute's worth."""

    hindsight: Hindsight = field(default_factory=Hindsight)
    level: float = inf
    updated_at: float = 0
    # What supposed calls took, which is the last to be refilled.
    supposed: float = 0

    def refill(self, value: int, now: float) -> None:
        deepest = -value * DEEPEST_DEBT_MINUTES
        level = (self.level if self.level > deepest else deepest) + (now - self.updated_at) * value / 60
        if level > value:
            level, self.supposed = value, self.supposed and max(0, self.supposed - (level - value))
        self.level, self.updated_at = level, now

    def fit(self, limit: Limit, amount: int, now: float, cut_off: bool) -> Fit:
        return _FITS if amount <= self._left(limit, now) else Fit.EXCEEDS

    def figures_under(self, limit: Limit, now: float) -> Figures:
        return Figures(ceil(limit.value - self._left(limit, now)))

    def _left(self, limit: Limit, now: float) -> float:
        value, log = limit.value, self.hindsight
        self.refill(value, now)
        left = self.level if log.was_allowed else self.level - self.supposed
        if left < value and (log.unchanged or limit.source in log.rates):
            left += _leeway(self.counter.unit, value) * (1 if log.was_allowed else -1)
        return left if left < value else value


@dataclass(slots=True)
class ReplayedCall:
    opened_at: float
    request: Request
    # Without the turns that `takes` may have.
    plan: Plan
    takes: list[Take[Tally]]
    # What its provider has reported.
    known: Estimate | None = None
    # None while it is open.
    charges: tuple[Charge, ...] | None = None

    @property
    def lapses_at(self) -> float:
        return self.opened_at + (self.request.lapse_after or OPEN_SECONDS)


class PlainMeter:
    def __init__(self, snapshot: Snapshot, pricing: Pricing) -> None:
        self.now, self.day = 0.0, date.min
        self.hindsight = Hindsight()
        self._snapshot = snapshot
        self.pricing = pricing
        self._likely = LikelyShares()
        self._tallies: dict[Key, Tally] = {}
        # By the digests of their tickets.
        self.open: dict[str, ReplayedCall] = {}
        self._lapsed: OrderedDict[str, ReplayedCall] = OrderedDict()
        self._correctable: FIFOCache[str, ReplayedCall] = FIFOCache(MAX_OPEN_TICKETS)
        # The next whole second, and a time before which no ticket lapses.
        self._ticks_at, self._lapses_at = 1, inf

    def advance(self, wall: float) -> None:
        """To the second, tickets lapse as they do in a sidecar."""
        if wall > self.now:
            self.now = wall
        if wall < self._ticks_at:
            return
        self._ticks_at = int(wall) + 1
        if wall >= self._lapses_at:
            for ticket in [ticket for ticket, call in self.open.items() if call.lapses_at <= wall]:
                call = self._lapsed[ticket] = self.open.pop(ticket)
                self._book(call, self._likely.charges(call.plan.tab, call.request.estimates, call.known))
            self._lapses_at = min((call.lapses_at for call in self.open.values()), default=inf)
        too_old = wall - OPEN_SECONDS - CORRECTABLE_SECONDS
        while self._lapsed and next(iter(self._lapsed.values())).opened_at <= too_old:
            self._lapsed.popitem(last=False)
        if (day := day_of(wall, self._snapshot.deployment.timezone)) != self.day:
            self.day, current = day, {period_of(window, day).name for window in Window}
            for key in [key for key in self._tallies if key.period not in current]:
                del self._tallies[key]

    def plan(self, request: Request) -> Plan:
        """Good for today, for any call of this caller on these models."""
        return plan_for(self._snapshot, request.caller, request.models, request.kind, self.day)

    def admit(self, request: Request, plan: Plan, ticket: str) -> Admission:
        """With no ticket, the call is never settled, so it takes only from rates."""
        now = Now(self.now, self.now)
        admission, takes, request, _ = judge_to_fit(self._snapshot, request, plan, self._gauges_of, now)
        assert isinstance(admission, Admission)
        if not admission.allowed:
            return admission
        for claim, gauge, amount in takes:
            if not isinstance(gauge, RateTally):
                _hold(claim, gauge, amount if ticket else 0)
            elif self.hindsight.was_allowed:
                gauge.level -= amount
            else:
                gauge.supposed += amount
        if ticket:
            call = self.open[ticket] = ReplayedCall(self.now, request, plan, takes)
            if call.lapses_at < self._lapses_at:
                self._lapses_at = call.lapses_at
        return admission

    def extend(self, ticket: str) -> bool:
        """Whether the call is open."""
        if call := self.open.get(ticket):
            call.opened_at = self.now
        return call is not None

    def change(self, ticket: str, request: Request, known: Estimate | None) -> Admission:
        call, now = self.open[ticket], Now(self.now, self.now)
        if known:
            call.known, (first, *others) = known, call.request.estimates
            self._rebook(call, [claim for claim, _, _ in call.takes], (first.at_least(known), *others))
        reserved = {claim.key: amount for claim, _, amount in call.takes}
        admission, _, request, plan = judge_to_fit(
            self._snapshot, request, call.plan, self._gauges_of, now, reserved=reserved
        )
        assert isinstance(admission, Admission)
        if admission.allowed:
            self._rebook(call, plan.claims, request.estimates)
        return admission

    def settle(self, ticket: str, used: Sequence[Usage], guessed: bool, reference: str) -> None:
        if call := self.open.pop(ticket, None) or self._lapsed.pop(ticket, None):
            charges = charges_for(call.request.models, call.request.estimates, used, guessed, self.pricing)
            if not guessed:
                self._likely.learn(call.plan.tab, call.request.estimates, charges)
            self._book(call, charges, used, corrects_rates=True)
            if reference:
                self._correctable[reference] = call

    def correct(self, reference: str, used: Sequence[Usage]) -> None:
        if call := self._correctable.pop(reference, None):
            self._book(
                call, charges_for(call.request.models, call.request.estimates, used, False, self.pricing), used
            )

    def _tally(self, key: Key) -> Tally:
        if key not in self._tallies:
            is_rate = key.counter.window is Window.MINUTE
            self._tallies[key] = RateTally(key.counter, hindsight=self.hindsight) if is_rate else Tally(key.counter)
        return self._tallies[key]

    def _gauges_of(self, plan: Plan, now: float) -> Sequence[Tally]:
        if plan.gauges_of is not self:
            plan.gauges, plan.gauges_of = [self._tally(claim.key) for claim in plan.claims], self
        return plan.gauges

    def _rebook(self, call: ReplayedCall, claims: Sequence[Claim], estimates: tuple[Estimate, ...]) -> None:
        takes = [(claim, self._tally(claim.key), claim.amount(call.request.models, estimates)) for claim in claims]
        for sign, which in (-1, call.takes), (1, takes):
            for claim, gauge, amount in which:
                if isinstance(gauge, RateTally):
                    gauge.level -= sign * amount
                else:
                    _hold(claim, gauge, sign * amount)
        call.takes, call.request = takes, call.request._replace(estimates=estimates, sizing=None)

    def _book(
        self,
        call: ReplayedCall,
        charges: tuple[Charge, ...],
        used: Sequence[Usage] = (),
        corrects_rates: bool = False,
    ) -> None:
        """In place of the reservation, or of an earlier charge."""
        earlier, call.charges, tab = call.charges, charges, call.plan.tab
        if len(charges) > 1 or charges[0].model != call.request.models[0].name:
            tab = widened(self._snapshot, tab, (*charges, *(earlier or ())), used)
            for key in set(tab.keys) - {claim.key for claim, _, _ in call.takes}:
                call.takes.append((Claim(key, None, None, False, share_of(key.counter)), self._tally(key), 0))
        if earlier is not None:
            for claim, gauge, _ in call.takes:
                if claim.key.period:
                    gauge.used += _on(claim, tab, charges) - _on(claim, tab, earlier)
            return
        for claim, gauge, amount in call.takes:
            if claim.key.period:
                gauge.held -= amount
                gauge.used += _on(claim, tab, charges)
            elif not claim.is_rate:
                gauge.used -= amount
            elif claim.share == RATE_SHARE and corrects_rates and claim.limit and isinstance(gauge, RateTally):
                gauge.refill(claim.limit.value, self.now)
                gauge.level += amount - _on(claim, tab, charges)


def _hold(claim: Claim, tally: Tally, amount: int) -> None:
    """What is in flight has no period, and is used only while it is held."""
    if claim.key.period:
        tally.held += amount
    else:
        tally.used += amount


def _on(claim: Claim, tab: Tab, charges: tuple[Charge, ...]) -> int:
    scope, total = claim.key.counter.scope, 0
    for model, spend, _ in charges:
        if not scope.models or scope.covers_model(tab.restricted(model)):
            total += spend.micro_usd if claim.share == MONEY_SHARE else spend.counted_tokens
    return total


def _leeway(unit: Unit, value: int) -> float:
    """This near the edge of a rate that the log had too, its answer stands: a sidecar could have given either.

    A sidecar draws up to a second's worth ahead, may keep two seconds' worth of refunded tokens, and refuses on
    its own for a tenth of a second after finding the bucket empty.
    """
    return value // (30 if unit is Unit.TOKENS else 60) + value / 500
