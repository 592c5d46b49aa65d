"""The ledger's balances, set against the limits that are in force now."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta
from functools import lru_cache, partial

from pdp.core.access import Caller
from pdp.core.bounds import Bound, bounds_for
from pdp.core.budgets import Budget
from pdp.core.counters import Counter, Scope, Unit, Window
from pdp.core.limits import Limit
from pdp.core.metering.calls import Key
from pdp.core.metering.ledger import SECONDS_A_DAY, Balance
from pdp.core.periods import day_of, midnight, period_named, period_of
from pdp.core.reports import Query, Row
from pdp.core.snapshot import Snapshot
from pdp.live.holder import Holder
from pdp.store import reports
from pdp.store.database import Database

# A scope's team and user.
_Whose = tuple[str | None, str | None]

_PACE_DAYS = 7
_CACHED_COUNTERS = 200_000
_period_named = lru_cache(maxsize=64)(period_named)


def periods_of(day: date) -> list[str]:
    return [period_of(window, day).name for window in Window if window.is_calendar]


class Budgets:
    def __init__(self, holder: Holder, database: Database) -> None:
        self._holder = holder
        self._database = database
        self._cache: tuple[str, Callable[[Counter], Bound | None]] | None = None

    def of(self, balances: Mapping[Key, Balance], today: date) -> list[Budget]:
        """Those that have a limit. A period that has ended keeps the limit that it was last metered under."""
        bound_of, budgets = self._bounds(), []
        for (counter, name), balance in balances.items():
            if not counter.window.is_calendar:
                continue
            period = _period_named(counter.window, name)
            bound = bound_of(counter) if period.end_day > today else Bound(counter, None, None)
            if bound and bound.limit:
                soft = bound.warn.value if bound.warn and bound.warn.value < bound.limit.value else 0
                budgets.append(Budget(counter, period, balance, bound.limit, soft))
            elif bound and balance.limit:  # Also where it comes from a group that only the gateway knows of.
                budgets.append(Budget(counter, period, balance, Limit(balance.limit, balance.blocks, "", False)))
        return budgets

    def paces(self, spent: Mapping[Counter, int], now: float) -> dict[Counter, float]:
        """What each counter used a day, over today and the week before it, or since records began."""
        deployment = self._holder.snapshot.deployment
        today = day_of(now, deployment.timezone)

        def days_since(day: date) -> float:
            return max(1, (now - midnight(day, deployment.timezone)) / SECONDS_A_DAY)

        first_recorded, _ = self._database.read(reports.recorded_days)
        first = min(today, max(first_recorded, today - timedelta(_PACE_DAYS)))
        scopes = [counter.scope for counter in spent if not counter.scope.group]
        rows = {
            **self._rows_by_scope([scope for scope in scopes if scope.user is None], first, today),
            **self._rows_by_scope([scope for scope in scopes if scope.user is not None], first, today),
        }
        paces, days = {}, days_since(first)
        for counter, so_far in spent.items():
            scope = counter.scope
            if scope.group:  # Records do not say who was in a group.
                paces[counter] = so_far / days_since(period_of(counter.window, today).first_day)
            else:
                counted = (row for row in rows.get((scope.team, scope.user), ()) if scope.covers_model(row.model))
                paces[counter] = _amount(counted, counter.unit, deployment.count_cache_reads) / days
        return paces

    def _rows_by_scope(self, scopes: Sequence[Scope], first: date, last: date) -> dict[_Whose, list[Row]]:
        """Reads no finer, and no more, than these scopes need. All or none of them name a user."""
        if not scopes:
            return {}
        teams, users = {scope.team for scope in scopes}, {scope.user for scope in scopes}
        by = ("team",) + ("user",) * (None not in users) + ("model",) * any(scope.models for scope in scopes)
        team = _only(teams)
        query = Query(by, first, last, None if team is None else frozenset([team]), _only(users))
        found: dict[_Whose, list[Row]] = defaultdict(list)
        for row in self._database.read(partial(reports.recorded, query=query)):
            user = None if None in users else row.user
            found[row.team, user].append(row)
            if None in teams:
                found[None, user].append(row)
        return found

    def _bounds(self) -> Callable[[Counter], Bound | None]:
        snapshot, cache = self._holder.snapshot, self._cache
        if cache is None or cache[0] != snapshot.id:
            cache = self._cache = snapshot.id, lru_cache(_CACHED_COUNTERS)(partial(_bound_of, snapshot))
        return cache[1]


def _bound_of(snapshot: Snapshot, counter: Counter) -> Bound | None:
    team, user, group, _ = counter.scope
    caller = Caller(team or "", user or "", groups=(group,) if group else ())
    return next((bound for bound in bounds_for(snapshot, caller, None) if bound.counter == counter), None)


def _only(names: Collection[str | None]) -> str | None:
    return next(iter(names)) if len(names) == 1 else None


def _amount(rows: Iterable[Row], unit: Unit, count_cache_reads: bool) -> int:
    if unit is Unit.MICRO_USD:
        return sum(row.micro_usd for row in rows)
    return sum(row.tokens - (0 if count_cache_reads else row.cache_read_tokens) for row in rows)
