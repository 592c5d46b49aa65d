"""The ledger's balances, set against the limits that are in force now."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

from pdp.core.budgets import Budget, Forecast, LimitsInForce, OverrideEnd, daily_pace, forecast, pace_start
from pdp.core.counters import Counter, Scope, Unit, Window
from pdp.core.limits import Limit
from pdp.core.metering.calls import Key
from pdp.core.metering.ledger import Balance, Counting
from pdp.core.periods import day_of, period_named, period_of
from pdp.core.reports import Query
from pdp.core.rules import INT64_MAX
from pdp.core.tags import STANDS_FOR, TAG_PREFIX, Tags
from pdp.live.state import State
from pdp.store import reports
from pdp.store.budgets import asserted_groups

# By a scope's team, user and tags: each model, with its provider, recorded tags, money, tokens and first day.
_Recent = dict[tuple[str | None, str | None, Tags], list[tuple[str, str, Tags, int, int, str]]]


def periods_of(day: date) -> list[str]:
    return [period_of(window, day).name for window in Window if window.is_calendar]


class Budgets:
    def __init__(self, state: State) -> None:
        self._holder = state.holder
        self._database = state.database
        self._asserted_here = state.asserted_groups
        self._limits: LimitsInForce | None = None

    def of(self, balances: Mapping[Key, Balance], today: date) -> list[Budget]:
        """Those that have a limit. A period that has ended keeps the limit that it was last metered under."""
        in_force, budgets = self._in_force(), []
        for (counter, name), balance in balances.items():
            if not counter.window.is_calendar:
                continue
            period = period_named(counter.window, name)
            if period.end_day <= today:
                if balance.limit:
                    limit = Limit(balance.limit, balance.blocks, "", False)
                    budgets.append(Budget(counter, period, balance, limit))
            elif (bound := in_force.on(counter, balance.limit)) and bound.limit:
                soft = bound.warn.value if bound.warn and bound.warn.value < bound.limit.value else 0
                budgets.append(Budget(counter, period, balance, bound.limit, soft))
        return budgets

    def forecasts(self, budgets: Sequence[Budget], now: float) -> list[Forecast]:
        """The one forecast that every page and command shows."""
        snapshot, zone = self._holder.snapshot, self._holder.snapshot.deployment.timezone
        ends = {period: period.ends_at(zone) for period in {each.period for each in budgets}}
        paces = self._paces({each.counter: each.balance.spent for each in budgets if ends[each.period] > now}, now)
        until = {override.source: override.until for override in self._holder.overrides}
        afterwards = LimitsInForce(replace(snapshot, override_rules={}), self._asserted_here)

        def override_end(budget: Budget) -> OverrideEnd | None:
            if budget.limit.source not in until:
                return None
            limit = bound.limit if (bound := afterwards.on(budget.counter, 0)) else None
            left = budget._replace(limit=limit).remaining if limit and limit.blocks else INT64_MAX
            return OverrideEnd(until[budget.limit.source], left)

        def of(budget: Budget) -> Forecast:
            pace, ends_at = paces.get(budget.counter, 0), ends[budget.period]
            return forecast(budget.balance.spent, budget.remaining, pace, ends_at, now, zone, override_end(budget))

        return list(map(of, budgets))

    def _paces(self, spent: Mapping[Counter, int], now: float) -> dict[Counter, float]:
        zone = self._holder.snapshot.deployment.timezone
        today = day_of(now, zone)
        alike: dict[object, list[Scope]] = defaultdict(list)
        for scope in (counter.scope for counter in spent if not counter.scope.group):
            alike[scope.user is None, *dict(scope.tags)].append(scope)
        recent: _Recent = {}
        for scopes in alike.values():
            recent |= self._recent(scopes, pace_start(today), today)
        paces, counting = {}, Counting.of(self._holder.snapshot)
        for counter, so_far in spent.items():
            scope, unit, window = counter
            # Records do not say who was in a group, so it goes at its average in the period.
            used, first = (so_far, period_of(window, today).first_day) if scope.group else (0, today)
            for model, provider, tags, micro_usd, tokens, day in (
                () if scope.group else recent.get((scope.team, scope.user, scope.tags), ())
            ):
                if counting.covers(scope, model, provider, tags):
                    used += micro_usd if unit is Unit.MICRO_USD else tokens
                    first = min(first, date.fromisoformat(day))
            paces[counter] = daily_pace(so_far, used, first, now, zone)
        return paces

    def _recent(self, scopes: Sequence[Scope], first: date, last: date) -> _Recent:
        """Reads no finer, and no more, than these scopes need. All name the same tags, and all or none a user."""
        found: _Recent = defaultdict(list)
        if not scopes:
            return found
        teams, users = {scope.team for scope in scopes}, {scope.user for scope in scopes}
        by_model = any(scope.models for scope in scopes)
        needed = {"team": teams != {None}, "user": users != {None}, "model": by_model, "provider": by_model}
        names, only_team = [*dict(scopes[0].tags), *[STANDS_FOR] * by_model], _only(teams)
        by = (*(name for name in needed if needed[name]), *(TAG_PREFIX + name for name in names))
        query = Query(by, first, last, None if only_team is None else frozenset([only_team]), _only(users))
        counts_reads = self._holder.snapshot.deployment.count_cache_reads
        for _, team, user, model, provider, _, values, micro_usd, tokens, reads, day in self._database.read(
            partial(reports.metered, query=query)
        ):
            recorded = tuple(zip(names, values.split("\n"), strict=False)) if names else ()
            use, user = (
                (model, provider, recorded, micro_usd, tokens if counts_reads else tokens - reads, day),
                user if needed["user"] else None,
            )
            tags = recorded[:-1] if by_model else recorded
            if needed["team"]:
                found[team, user, tags].append(use)
            if None in teams:
                found[None, user, tags].append(use)
        return found

    def _in_force(self) -> LimitsInForce:
        snapshot, limits = self._holder.snapshot, self._limits
        asserted = self._database.read(asserted_groups) | self._asserted_here
        if limits is None or limits.snapshot is not snapshot or limits.asserted_groups != asserted:
            limits = self._limits = LimitsInForce(snapshot, asserted)
        return limits


def _only(names: Collection[str | None]) -> str | None:
    return next(iter(names)) if len(names) == 1 else None
