"""Budgets and quotas in use, and where they are heading."""

from datetime import date, tzinfo
from typing import NamedTuple

from pdp.core.counters import Counter
from pdp.core.limits import Limit
from pdp.core.metering.ledger import SECONDS_A_DAY, Balance
from pdp.core.periods import Period, day_of
from pdp.core.rules import INT64_MAX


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
