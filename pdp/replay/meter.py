"""The counters of a whole fleet, in one place.

Which counters a call takes from, what it reserves and what it is charged all come from `core.metering`. Only the
leases are left out: they let sidecars share a limit, and renewing them would be most of a replay's work.

A call that the log refused and the new policies allow is *supposed*. It never ran, so its cost is unknown, and
it is often a retry of one that did run. So it takes only from rates, and only at the expense of other such calls.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from cachetools import FIFOCache

from pdp.core.counters import Unit, Window
from pdp.core.metering.calls import Key, Request, Usage, share_of
from pdp.core.metering.charges import Charge, Pricing, charges_for
from pdp.core.metering.claims import Claim, Plan, plan_for, widened
from pdp.core.metering.ledger import DEEPEST_DEBT_MINUTES
from pdp.core.metering.tickets import CORRECTABLE_SECONDS, MAX_OPEN_TICKETS, OPEN_SECONDS
from pdp.core.periods import day_of, period_of
from pdp.core.snapshot import Snapshot

_NOTHING_KNOWN = (Usage(),)


@dataclass(slots=True)
class Tally:
    """Of a budget, a quota or a concurrency limit."""

    used: int = 0
    held: int = 0


@dataclass(slots=True)
class Bucket:
    """Of a rate. It holds a minute's worth."""

    level: float = float("inf")
    updated_at: float = 0
    # What supposed calls took, which is the last to be refilled.
    supposed: float = 0

    def refill(self, value: int, now: float) -> None:
        level = max(-value * DEEPEST_DEBT_MINUTES, self.level) + (now - self.updated_at) * value / 60
        if level > value:
            level, self.supposed = value, self.supposed and max(0, self.supposed - (level - value))
        self.level, self.updated_at = level, now


Gauges = list[tuple[Claim, Tally | Bucket]]


@dataclass(slots=True)
class Call:
    opened_at: float
    request: Request
    takes: list[tuple[Claim, Tally | Bucket, int]]
    # None while it is open.
    charges: tuple[Charge, ...] | None = None


class Meter:
    def __init__(self, snapshot: Snapshot, pricing: Pricing) -> None:
        self.now, self.day = 0.0, date.min
        # The rules that the log shows refusing as rates.
        self.rates_in_log: set[str] = set()
        self._snapshot = snapshot
        self._pricing = pricing
        self._tallies: defaultdict[Key, Tally] = defaultdict(Tally)
        self._buckets: defaultdict[Key, Bucket] = defaultdict(Bucket)
        # By the digests of their tickets, oldest first.
        self.open: OrderedDict[str, Call] = OrderedDict()
        self._lapsed: OrderedDict[str, Call] = OrderedDict()
        self._correctable: FIFOCache[str, Call] = FIFOCache(MAX_OPEN_TICKETS)

    def advance(self, wall: float) -> None:
        """To the second, tickets lapse as they do in a sidecar."""
        before, self.now = self.now, max(self.now, wall)
        if int(before) == int(self.now):
            return
        while self.open and next(iter(self.open.values())).opened_at <= wall - OPEN_SECONDS:
            ticket, call = self.open.popitem(last=False)
            self._charge(call, _NOTHING_KNOWN, guessed=False, corrects_rates=False)
            self._lapsed[ticket] = call
        too_old = wall - OPEN_SECONDS - CORRECTABLE_SECONDS
        while self._lapsed and next(iter(self._lapsed.values())).opened_at <= too_old:
            self._lapsed.popitem(last=False)
        if (day := day_of(wall, self._snapshot.deployment.timezone)) != self.day:
            self.day, current = day, {period_of(window, day).name for window in Window}
            for key in [key for key in self._tallies if key.period not in current]:
                del self._tallies[key]

    def gauges(self, plan: Plan) -> Gauges:
        return [(claim, (self._buckets if claim.is_rate else self._tallies)[claim.key]) for claim in plan.claims]

    def admit(
        self, request: Request, gauges: Gauges, ticket: str, was_allowed: bool, unchanged: bool
    ) -> tuple[str, str] | None:
        """The reason and the rule, if a limit refuses. `unchanged` says that the log had these very policies."""
        takes: list[tuple[Claim, Tally | Bucket, int]] = []
        for claim, gauge in gauges:
            takes.append((claim, gauge, amount := claim.amount(request)))
            if not (limit := claim.limit):
                continue
            # A request with no estimate still needs something left.
            needed, value = amount or 1, limit.value
            if isinstance(gauge, Tally):
                if limit.blocks and needed > value - gauge.used - gauge.held:
                    return _reason(claim.key, needed <= value - gauge.used), limit.source
                continue
            gauge.refill(value, self.now)
            left = gauge.level if was_allowed else gauge.level - gauge.supposed
            if left < value and (unchanged or limit.source in self.rates_in_log):
                left += _leeway(claim.key, value) * (1 if was_allowed else -1)
            if needed > left or needed > value:
                return "rate_limited", limit.source
        for _, gauge, amount in takes:
            if isinstance(gauge, Tally):
                gauge.held += amount if ticket else 0
            elif was_allowed:
                gauge.level -= amount
            else:
                gauge.supposed += amount
        if ticket:
            self.open[ticket] = Call(self.now, request, takes)
        return None

    def extend(self, ticket: str) -> None:
        if call := self.open.get(ticket):
            call.opened_at = self.now
            self.open.move_to_end(ticket)

    def settle(self, ticket: str, used: Sequence[Usage], guessed: bool, reference: str) -> None:
        if call := self.open.pop(ticket, None) or self._lapsed.pop(ticket, None):
            self._charge(call, used, guessed, corrects_rates=call.charges is None)
            if reference:
                self._correctable[reference] = call

    def correct(self, reference: str, used: Sequence[Usage]) -> None:
        if call := self._correctable.pop(reference, None):
            self._charge(call, used, guessed=False, corrects_rates=False)

    def _charge(self, call: Call, used: Sequence[Usage], guessed: bool, corrects_rates: bool) -> None:
        """In place of the reservation, or of an earlier charge."""
        earlier = call.charges
        call.charges = charges_for(call.request.models, call.request.estimates, used, guessed, self._pricing)
        if len(used) > 1:
            self._add_unforeseen(call, call.charges)
        for claim, gauge, amount in call.takes:
            if isinstance(gauge, Tally):
                gauge.held -= amount if earlier is None else 0
                if claim.key.period:
                    gauge.used += _on(claim.key, call.charges) - (_on(claim.key, earlier) if earlier else 0)
            elif corrects_rates and claim.limit and claim.key.counter.unit is Unit.TOKENS:
                gauge.refill(claim.limit.value, self.now)
                gauge.level += amount - _on(claim.key, call.charges)

    def _add_unforeseen(self, call: Call, charges: tuple[Charge, ...]) -> None:
        """The budgets and quotas on a model that ran although Admit was not told of it."""
        (caller, models, _, _, kind, _), snapshot = call.request, self._snapshot
        tab = plan_for(snapshot, caller, models, kind, day_of(call.opened_at, snapshot.deployment.timezone)).tab
        known = {*tab.keys, *(claim.key for claim, _, _ in call.takes)}
        for key in set(widened(snapshot, tab, charges).keys) - known:
            call.takes.append((Claim(key, None, None, False, share_of(key.counter)), self._tallies[key], 0))


def _on(key: Key, charges: tuple[Charge, ...]) -> int:
    counter, total = key.counter, 0
    for model, spend in charges:
        if not counter.scope.models or counter.scope.covers_model(model):
            total += spend.on(counter)[0]
    return total


def _leeway(key: Key, value: int) -> float:
    """This near the edge of a rate that the log had too, its answer stands: a sidecar could have given either.

    A sidecar draws up to a second's worth ahead, may keep two seconds' worth of refunded tokens, and refuses on
    its own for a tenth of a second after finding the bucket empty.
    """
    return value // (30 if key.counter.unit is Unit.TOKENS else 60) + value / 500


def _reason(key: Key, only_held: bool) -> str:
    if key.counter.window is Window.IN_FLIGHT:
        return "concurrency_limited"
    if only_held:
        return "limit_held"
    return "budget_exceeded" if key.counter.unit is Unit.MICRO_USD else "quota_exceeded"
