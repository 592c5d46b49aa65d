"""What an edit would have done to the calls that were really made."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from datetime import date, timedelta
from functools import cache
from typing import NamedTuple

from pdp.authoring.diff import Diff
from pdp.core import access
from pdp.core.bounds import candidates_for, counter_for
from pdp.core.counters import Counter, Unit, Window, dollars
from pdp.core.limits import Limit, in_force, smallest, smallest_blocking
from pdp.core.names import person, quoted, suggestion
from pdp.core.people import KnownNames
from pdp.core.periods import Period, period_of
from pdp.core.snapshot import Snapshot
from pdp.core.tags import TAG_PREFIX

DAYS = 30
_STRANGERS_SHOWN = 5
# Finding the nearest name compares it with every known one.
_MAX_COMPARISONS = 100_000


class Used(NamedTuple):
    """A row of a usage report. None is what the row does not tell, and "" is no team or no user."""

    day: date | None
    team: str
    user: str | None
    model: str | None
    requests: int
    tokens: int
    cache_read_tokens: int
    micro_usd: int


class Loss(NamedTuple):
    team: str
    user: str
    model: str
    reason: str
    # POLICY/RULE, if a rule denies it.
    denied_by: str
    calls: int
    micro_usd: int


class UsageTrial(NamedTuple):
    """A changed budget or quota, tried on the usage of its counter."""

    counter: Counter
    value: int
    blocks: bool
    # In the fullest period.
    most_used: int
    fullest_period: str
    # One day for each period in which it would have run out.
    runs_out_on: list[date]


class Impact(NamedTuple):
    first_day: date | None
    last_day: date | None
    calls: int
    losses: list[Loss]
    budgets: list[UsageTrial]
    # What the records cannot show of this edit.
    notes: list[str]


def days_to_read(today: date) -> tuple[date, date]:
    """The first of the last 30 days, and an earlier day by which its week and its month have begun."""
    since = today - timedelta(DAYS - 1)
    return since, min(period_of(window, since).first_day for window in (Window.WEEK, Window.MONTH))


def impact_of(
    diff: Diff, old: Snapshot, new: Snapshot, records: Iterable[Used], since: date | None = None
) -> Impact:
    """Records before `since` only fill the budgets of the periods that reach past it."""
    lost: dict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0, 0])
    budgets = _Budgets(diff, old, new)
    days, calls, unexplained, unattributed = set[date](), 0, 0, 0
    teams, users = set[str](), set[str]()

    @cache
    def verdicts(team: str, user: str, model: str) -> list[access.Verdict]:
        return [access.allows(side, _caller(side, team, user), model) for side in (old, new)]

    for record in records:
        day, team, user, model, requests, _, _, micro_usd = record
        teams.add(team)
        users.add(user or "")
        if user is None or model is None:
            unattributed += micro_usd
            continue
        before, after = verdicts(team, user, model)
        is_lost = before.allowed and not after.allowed
        if day and not is_lost:
            budgets.add(team, user, after.model, day, record)
        if day and since and day < since:
            continue
        days.update(filter(None, [day]))
        calls += requests
        if is_lost:
            lost[team, user, model][0] += requests
            lost[team, user, model][1] += micro_usd
        elif not after.allowed:
            unexplained += requests
    losses = [
        Loss(*key, (verdict := verdicts(*key)[1]).reason.name.lower(), verdict.denied_by, count, micro_usd)
        for key, (count, micro_usd) in sorted(lost.items(), key=lambda item: (-item[1][1], -item[1][0], item[0]))
    ]
    first_day, trials = since or min(days, default=None), budgets.trials(since)
    notes = [*_blind_spots(diff, old, new), *_strangers(teams, users, old, new)]
    if budgets.measures and calls and not days:
        notes.append("The report has no days, so budgets and quotas are not tried. Add day to its --by.")
    elif (
        first_day
        and not since
        and any(period_of(m.window, first_day).first_day < first_day for m in budgets.measures)
    ):
        notes.append(f"The records begin on {first_day}. What was used earlier in that period is not counted.")
    if unattributed and budgets.measures:
        notes.append(
            f"Adjustments and other spend with no record, {dollars(unattributed)} in all, are not counted."
        )
    if unexplained:
        notes.append(
            f"Both sides deny {unexplained:,} of the calls, which are not counted as lost. "
            "They were made under other policies, or through a group that a gateway asserts."
        )
    return Impact(first_day, max(days, default=None), calls, losses, trials, notes)


def _caller(snapshot: Snapshot, team: str, user: str) -> access.Caller:
    return access.identify(snapshot, team, user) if team or user else access.Caller("", "")


def _strangers(teams: Set[str], users: Set[str], old: Snapshot, new: Snapshot) -> Iterator[str]:
    """The report's names that neither side knows. Most users have no rule, so only those near one are listed."""
    for kind, names, known in (
        ("team", teams, KnownNames(old.team_names, new.team_names)),
        ("user", users, KnownNames(old.user_names, new.user_names)),
    ):
        listed = list(known)
        unknown = sorted(name for name in names if name and known.spelling(person(name)) not in known)
        compared = unknown[: _MAX_COMPARISONS // max(1, len(listed))]
        nearest = {name: suggestion(name, listed, cutoff=0.9 if kind == "user" else 0.6) for name in compared}
        shown = [name for name in unknown if kind == "team" or nearest.get(name)]
        for name in shown[:_STRANGERS_SHOWN]:
            yield f"No policy or config entry names the report's {kind} {quoted(name)}{nearest.get(name) or '.'}"
        if len(shown) > _STRANGERS_SHOWN:
            yield f"Nor are {len(shown) - _STRANGERS_SHOWN:,} more of its {kind}s named."


def _blind_spots(diff: Diff, old: Snapshot, new: Snapshot) -> Iterator[str]:
    if any(change.measure.by_session for change in diff.limits):
        yield "Records do not name sessions. Try limits for each session with pdp replay."
    if any(not (change.measure.window.is_calendar or change.measure.by_session) for change in diff.limits):
        yield "Records are by the day, so they cannot show rates or calls at once. Try those with pdp replay."
    asserted = set[str]().union(*(change.groups for change in diff.limits))
    for change in diff.access:
        asserted.update(*change.if_groups, change.unless_groups)
    by_tag = {name for name in asserted if name.startswith(TAG_PREFIX)}
    if by_tag or any(change.measure.tags for change in diff.limits):
        yield "These rows are not split by tag. Try rules on tags with pdp replay."
    if asserted - by_tag:
        yield "Records do not hold the groups that a gateway asserts, so only members listed in the config count."
    if old.prices != new.prices:
        yield "Dollars are as they were charged, not at the new prices."


class _Budgets:
    """Daily use of each counter whose kind of limit changes for someone."""

    def __init__(self, diff: Diff, old: Snapshot, new: Snapshot) -> None:
        changed = {change.measure for change in diff.limits if change.move.new}
        self.measures = {
            measure
            for measure in changed
            if measure.window.is_calendar and not (measure.tags or measure.by_session)
        }
        self._sides = old, new
        self._daily: dict[Counter, dict[date, int]] = defaultdict(lambda: defaultdict(int))
        self._changed: set[tuple[Counter, int, bool]] = set()
        self._counters = cache(self._find_counters)

    def add(self, team: str, user: str, model: str, day: date, record: Used) -> None:
        cached = 0 if self._sides[1].deployment.count_cache_reads else record.cache_read_tokens
        for counter in self._counters(team, user, model):
            self._daily[counter][day] += (
                record.micro_usd if counter.unit is Unit.MICRO_USD else record.tokens - cached
            )

    def trials(self, since: date | None) -> list[UsageTrial]:
        """Those that run out come first, the soonest at the top. Then the fullest."""
        trials = []
        for counter, value, blocks in self._changed:
            totals: dict[Period, int] = defaultdict(int)
            spent_on: dict[Period, date] = {}
            for day, amount in sorted(self._daily[counter].items()):
                if (period := period_of(counter.window, day)).end_day > (since or date.min):
                    totals[period] += amount
                    if totals[period] >= max(value, 1):
                        spent_on.setdefault(period, day)
            if totals:
                fullest = max(totals, key=totals.__getitem__)
                trials.append(
                    UsageTrial(counter, value, blocks, totals[fullest], fullest.name, [*spent_on.values()])
                )
        return sorted(
            trials,
            key=lambda each: (each.runs_out_on[:1] or [date.max], -each.most_used / max(each.value, 1), str(each)),
        )

    def _find_counters(self, team: str, user: str, model: str) -> list[Counter]:
        if not self.measures:
            return []
        before, after = (candidates_for(side, _caller(side, team, user)) for side in self._sides)
        caller = _caller(self._sides[1], team, user)
        counters = []
        for measure in self.measures:
            counter = counter_for(measure, caller)
            # A group's pool counts its members only. Any other counter counts every call in its scope.
            if counter.scope.covers_model(model) and (measure in after or not measure.group):
                counters.append(counter)
                was, now = (_thresholds(in_force(side.get(measure, ()))) for side in (before, after))
                self._changed.update((counter, *limit) for limit in now - was)
        return list(dict.fromkeys(counters))


def _thresholds(limits: list[Limit]) -> set[tuple[int, bool]]:
    return {(limit.value, limit.blocks) for limit in (smallest(limits), smallest_blocking(limits)) if limit}
