"""Budgets and quotas in use, and where they are heading."""

from datetime import date, tzinfo
from typing import NamedTuple

from pdp.core.access import Caller, subjects_of
from pdp.core.bounds import Bound, bounds_for
from pdp.core.counters import Counter
from pdp.core.limits import Limit
from pdp.core.metering.ledger import SECONDS_A_DAY, Balance
from pdp.core.periods import Period, day_of
from pdp.core.rules import INT64_MAX
from pdp.core.snapshot import Snapshot

# Before today, the days whose spend sets a forecast's pace.
PACE_DAYS = 7


class Budget(NamedTuple):
    """A counter of money or tokens in one period, with its limit."""

    counter: Counter
    period: Period
    balance: Balance
    limit: Limit
    # A smaller value that only warns, or zero.
    warns_at: int = 0

    @property
    def remaining(self) -> int:
        return max(0, self.limit.value - self.balance.spent - self.balance.forfeited)

    @property
    def fullness(self) -> float:
        return (self.balance.spent + self.balance.forfeited) / self.limit.value


class LimitsInForce:
    """The limit on a counter, without a call to say who the caller is."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._limited_groups = sorted({group for _, _, group in snapshot.limit_rules if group})
        self._found: dict[object, list[Bound | None]] = {}

    def on(self, counter: Counter, last_metered: int) -> Bound | None:
        """A user's limit may come from a group that only a call reveals. The value last metered tells which."""
        snapshot, (team, user, group, models) = self.snapshot, counter.scope
        caller = Caller(team or "", user or "", groups=(group,) if group else ())
        # Most users have no rule of their own, and so share one answer.
        ruled = [
            s for s in subjects_of(snapshot, caller) if s in snapshot.limit_rules or s in snapshot.override_rules
        ]
        likeness = *ruled, team, user and True, group, models, *counter[1:]
        if (bounds := self._found.get(likeness)) is None:
            callers = [caller, *(caller._replace(groups=(each,)) for each in self._limited_groups if user)]
            bounds = self._found[likeness] = [
                next((bound for bound in bounds_for(snapshot, each, None) if bound.counter == counter), None)
                for each in callers
            ]
        return next(
            (each for each in bounds if each and each.limit and each.limit.value == last_metered), bounds[0]
        )


class Forecast(NamedTuple):
    daily_pace: int
    # None if it lasts the period.
    runs_out_on: date | None
    # The spend at the period's end, if nothing blocks it.
    projected: int


def forecast(spent: int, remaining: int, daily_pace: float, ends_at: float, now: float, zone: tzinfo) -> Forecast:
    if now >= ends_at:
        return Forecast(0, None, spent)
    coming = max(0, daily_pace) * (ends_at - now) / SECONDS_A_DAY
    runs_out_on = None
    if remaining <= 0:
        runs_out_on = day_of(now, zone)
    elif coming > remaining:
        runs_out_on = day_of(now + remaining / daily_pace * SECONDS_A_DAY, zone)
    return Forecast(min(INT64_MAX, round(daily_pace)), runs_out_on, min(INT64_MAX, spent + round(coming)))
