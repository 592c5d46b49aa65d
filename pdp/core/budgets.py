"""Budgets and quotas in use, and where they are heading."""

from collections.abc import Set
from datetime import date, timedelta, tzinfo
from functools import lru_cache
from math import inf
from typing import NamedTuple

from pdp.core.access import Caller, caller_in
from pdp.core.bounds import Bound, bounds_for, limited_as
from pdp.core.counters import Counter
from pdp.core.limits import Limit
from pdp.core.metering.ledger import SECONDS_A_DAY, Balance
from pdp.core.periods import Period, day_of, midnight
from pdp.core.rules import INT64_MAX, Subject
from pdp.core.snapshot import Snapshot

# Before today, the days whose spend sets a forecast's pace.
_PACE_DAYS = 7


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
        return (self.balance.spent + self.balance.forfeited) / self.limit.value if self.limit.value else 1


class LimitsInForce:
    """The limit on a counter, without a call to say who the caller is."""

    def __init__(self, snapshot: Snapshot, asserted_groups: Set[str]) -> None:
        self.snapshot = snapshot
        self.asserted_groups = asserted_groups
        limited = {subject.group for subject in snapshot.limit_rules if subject.group}
        # A user's counter does not show that a gateway, or the team of a call, put the user in a group.
        of_teams = {name for name, group in snapshot.groups.declared.items() if group.teams}
        self._unseen_groups = sorted(limited & {*asserted_groups, *of_teams})
        self._found: dict[object, dict[int | None, Bound | None]] = {}

    def on(self, counter: Counter, last_metered: int) -> Bound | None:
        """A user's limit may come from a group that only a call reveals. The value last metered tells which."""
        snapshot, (team, user, group, models, tags, _) = self.snapshot, counter.scope
        # Most users have no rule of their own, and so share one answer.
        ruled = self._ruled(counter) if user in snapshot.user_names else None
        likeness = ruled, team, user and True, group, models, tags, *counter[1:]
        if (bounds := self._found.get(likeness)) is None:
            caller = caller_in(counter.scope)
            bounds = self._found[likeness] = {None: (own := self._bound(caller, counter))}
            unseen = self._unseen_groups if (team is None or user == "") and user is not None and not tags else ()
            for bound in own, *(self._bound(caller._replace(groups=(each,)), counter) for each in unseen):
                bounds.setdefault(bound.limit.value if bound and bound.limit else 0, bound)
        return bounds.get(last_metered, bounds[None])

    def _ruled(self, counter: Counter) -> tuple[Subject, ...]:
        snapshot = self.snapshot
        subjects, _ = limited_as(snapshot, caller_in(counter.scope))
        return tuple(each for each in subjects if each in snapshot.limit_rules or each in snapshot.override_rules)

    def _bound(self, caller: Caller, counter: Counter) -> Bound | None:
        return next((bound for bound in bounds_for(self.snapshot, caller, None) if bound.counter == counter), None)


class Forecast(NamedTuple):
    daily_pace: int
    # None if it lasts the period.
    runs_out_on: date | None
    # The spend at the period's end, if nothing blocks it.
    projected: int
    # When an override ends, if the limit that returns then will have nothing left.
    blocked_again_at: float | None = None


class OverrideEnd(NamedTuple):
    at: float
    # What is left now of the limit that returns then.
    remaining: int


def daily_pace(spent: int, recent: int, first_used: date, now: float, zone: tzinfo) -> float:
    """`recent` was used since `pace_start`, and `spent` in the period. A newcomer's pace is over its own days."""
    return recent / _days_since(None if spent > recent else first_used, now, zone)


@lru_cache(64)  # A list of budgets asks the same for thousands.
def _days_since(day: date | None, now: float, zone: tzinfo) -> float:
    return max(1, (now - midnight(day or pace_start(day_of(now, zone)), zone)) / SECONDS_A_DAY)


def pace_start(today: date) -> date:
    return today - timedelta(_PACE_DAYS)


def forecast(
    spent: int,
    remaining: int,
    pace: float,
    ends_at: float,
    now: float,
    zone: tzinfo,
    end: OverrideEnd | None = None,
) -> Forecast:
    if now >= ends_at:
        return Forecast(0, None, spent)
    runs_out_at, blocked_again_at = _gone_at(remaining, pace, now), None
    if end and end.at < min(runs_out_at, ends_at):
        runs_out_at = max(end.at, _gone_at(end.remaining, pace, now))
        blocked_again_at = end.at if runs_out_at == end.at else None
    coming = round(max(0, pace) * (ends_at - now) / SECONDS_A_DAY)
    runs_out_on = day_of(runs_out_at, zone) if runs_out_at < ends_at else None
    return Forecast(min(INT64_MAX, round(pace)), runs_out_on, min(INT64_MAX, spent + coming), blocked_again_at)


def _gone_at(left: int, pace: float, now: float) -> float:
    return now if left <= 0 else now + left / pace * SECONDS_A_DAY if pace > 0 else inf
