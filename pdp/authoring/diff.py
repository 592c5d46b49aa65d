"""Everything that an edit changes for callers."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from pdp.authoring.access_diff import AccessChange, access_changes
from pdp.authoring.limit_diff import LimitChange, limit_changes, limited
from pdp.authoring.setup import Setup, read_documents
from pdp.core.catalog import Catalog
from pdp.core.counters import Unit, dollars
from pdp.core.groups import Group
from pdp.core.limits import Team
from pdp.core.models import restriction_of
from pdp.core.people import KnownNames
from pdp.core.prices import Price
from pdp.core.snapshot import Snapshot
from pdp.live.prices import price_of

_COMPARED_SETTINGS = {
    "policies",
    "models",
    "teams",
    "groups",
    "tags",
    "ungoverned",
    "enforces",
    "timezone",
    "countCacheReads",
}
_MEMBERS_SHOWN = 8


class SettingChange(NamedTuple):
    widens: bool
    message: str


class Diff(NamedTuple):
    access: list[AccessChange]
    limits: list[LimitChange]
    settings: list[SettingChange]

    @property
    def widens(self) -> bool:
        moves = [change.move for change in self.limits]
        return any(change.widens for changes in (self.access, moves, self.settings) for change in changes)


def compare(old: Setup, new: Setup) -> Diff:
    """Widenings come first in each list."""
    before, after = old.snapshot, new.snapshot
    settings = [
        *_explanations(old, new),
        *_spellings(before, after),
        *_tags(before, after),
        *_team_ids(before, after),
        *_leads(before, after),
        *_aliases(before.catalog, after.catalog),
        *_counted_models(before, after),
        *_prices(before, after),
        *_settings(old, new),
    ]
    return Diff(
        sorted(access_changes(before, after), key=lambda change: not change.widens),
        sorted(limit_changes(before, after), key=lambda change: not change.move.widens),
        sorted(settings, key=lambda change: not change.widens),
    )


def _explanations(old: Setup, new: Setup) -> Iterator[SettingChange]:
    """These widen nothing in themselves: they are the cause of changes to access and limits."""
    before, after = old.snapshot, new.snapshot
    if (was := old.settings.config.ungoverned) != (now := new.settings.config.ungoverned):
        yield SettingChange(False, f"ungoverned goes from {was} to {now}")
    for team in sorted(before.suspended ^ after.suspended):
        yield SettingChange(False, f"team {team} is {'now' if team in after.suspended else 'no longer'} suspended")
    for name in sorted({*before.groups.declared, *after.groups.declared}):
        first, last = (side.groups.declared.get(name, Group()) for side in (before, after))
        for verb, one, other in (("now lists", last, first), ("no longer lists", first, last)):
            moved = [f"team {team}" for team in sorted(one.teams - other.teams)]
            moved += [f"user {user}" for user in sorted(one.users - other.users)]
            for start in range(0, len(moved), _MEMBERS_SHOWN):
                yield SettingChange(
                    False, f"group {name} {verb} {', '.join(moved[start : start + _MEMBERS_SHOWN])}"
                )


def _spellings(before: Snapshot, after: Snapshot) -> Iterator[SettingChange]:
    for kind, was, now in (
        ("team", before.team_names, after.team_names),
        ("user", before.user_names, after.user_names),
        ("group", KnownNames(before.groups.declared), KnownNames(after.groups.declared)),
    ):
        for name in sorted(name for name in was if name not in now and now.spelling(name) != name):
            respelled = f"{kind} {name} is now spelled {now.spelling(name)}"
            yield SettingChange(True, f"{respelled}; what was spent under the old spelling no longer counts")
        for name in now.spelled_in_two_ways:
            if (one := was.spelling(name)) != name:
                yield SettingChange(
                    True, f"{kind} {name} is no longer taken as {one}, nor is any other letter case"
                )


def _team_ids(before: Snapshot, after: Snapshot) -> Iterator[SettingChange]:
    """An id that joins a team gets that team's rules, and one that leaves it may have none."""
    was, now = before.team_ids.team_by_id, after.team_ids.team_by_id
    for id in sorted({*was, *now}):
        if was.get(id) != now.get(id):
            first, last = (f"team {side[id]}" if id in side else "no team" for side in (was, now))
            yield SettingChange(True, f"id {id} goes from {first} to {last}")


def _leads(before: Snapshot, after: Snapshot) -> Iterator[SettingChange]:
    """A lead sees the team's spend, and can raise its people's budgets."""
    for team in sorted({*before.config_teams, *after.config_teams}):
        was, now = (side.config_teams.get(team) or Team(team) for side in (before, after))
        for lead in sorted(set(was.leads) ^ set(now.leads)):
            joins = lead in now.leads
            yield SettingChange(joins, f"{lead} is {'now' if joins else 'no longer'} a lead of team {team}")
        if (first := was.leads_may_grant_micro_usd) != (last := now.leads_may_grant_micro_usd):
            move = f"goes from {dollars(first)} to {dollars(last)}"
            yield SettingChange(last > first, f"what leads of team {team} may grant {move}")


def _tags(before: Snapshot, after: Snapshot) -> Iterator[SettingChange]:
    """A call whose tag gets another value leaves the rules and the counters of the old one."""
    ruled = {name for side in (before, after) for subject in side.access for name, _ in subject.tags}
    for side in (before, after):
        ruled.update(*(each.measure.tags for rules in side.limit_rules.values() for each in rules))
    was, now = before.tags, after.tags
    for name in sorted(was.declared | now.declared):
        kept = name in was.declared and name in now.declared
        if not kept:
            yield SettingChange(False, f"tag {name} is {'now' if name in now.declared else 'no longer'} declared")
        elif (name in was.from_client) != (name in now.from_client):
            may = name in now.from_client
            yield SettingChange(name in ruled, f"clients may {'now' if may else 'no longer'} set tag {name}")
        if kept and (first := was.claims.get(name, "none")) != (last := now.claims.get(name, "none")):
            yield SettingChange(name in ruled, f"the claim of tag {name} goes from {first} to {last}")
        for team in sorted({*was.of_teams, *now.of_teams}):
            first, last = (side.of_teams.get(team, {}).get(name, "none") for side in (was, now))
            if first != last:
                yield SettingChange(
                    kept and name in ruled, f"tag {name} of team {team} goes from {first} to {last}"
                )


def _aliases(before: Catalog, after: Catalog) -> Iterator[SettingChange]:
    for alias in before.changed_aliases(after):
        was, now = before.unaliased(alias), after.unaliased(alias)
        if was == alias:
            yield SettingChange(False, f"{alias} becomes an alias of {now}")
        elif now == alias:
            yield SettingChange(False, f"{alias} is no longer an alias of {was}")
        else:
            move = f"alias {alias} moves from {was} to {now}"
            yield SettingChange(True, f"{move}, and with it every API key that lists it")


def _counted_models(before: Snapshot, after: Snapshot) -> Iterator[SettingChange]:
    """An alias, a pricedAs or a provider's list decides which limits count a name, though no limit is edited."""
    old, new = before.catalog, after.catalog
    names = {*old.changed_aliases(new), *(name for name, _ in old.priced_as.items() ^ new.priced_as.items())}
    names |= old.routing.changed_entries(new.routing)
    if not names:
        return
    lists = [{each.measure.models for each in side.candidates(limited(side))} for side in (before, after)]
    for models in sorted(lists[0] & lists[1] - {()}):
        for name in sorted(names):
            was, now = (restriction_of(models).covers(side.resolve(name)) for side in (old, new))
            if was != now:
                counts = "now counts" if now else "no longer counts"
                yield SettingChange(was, f"{name} {counts} toward the limits on {', '.join(models)}")


def _prices(before: Snapshot, after: Snapshot) -> Iterator[SettingChange]:
    """A budget buys more of a model that gets cheaper, and refuses one that has no price."""
    now, budgeted = time.time(), _limits(after, Unit.MICRO_USD)
    for model in sorted({*before.prices, *after.prices}):
        if before.prices.get(model) == after.prices.get(model):
            continue
        old, new = price_of(before, model, now), price_of(after, model, now)
        if old != new:
            was, becomes = (f"({'; '.join(price.lines())})" if price else "none" for price in (old, new))
            cheaper = new is not None and (old is None or _undercuts(new, old))
            yield SettingChange(budgeted and cheaper, f"the price of {model}, a million tokens: {was} -> {becomes}")


def _undercuts(new: Price, old: Price) -> bool:
    """For any unit, service tier, length of prompt or region."""
    for tier in {"", *(name for name, _ in (*old.tiers, *new.tiers))}:
        scales = [price.scale(tier) for price in (old, new)]
        for length in {rates.above for scale in scales for rates in scale}:
            was, now = ([rates for rates in scale if rates.above <= length][-1] for scale in scales)
            if any(now.of(unit) < was.of(unit) for unit in {*now.each, *was.each}):
                return True
    return any(dict(new.regions).get(region, 0) < percent for region, percent in old.regions)


def _settings(old: Setup, new: Setup) -> Iterator[SettingChange]:
    before, after = old.snapshot.deployment, new.snapshot.deployment
    for dimension in sorted(before.enforces ^ after.enforces):
        dropped = dimension in before.enforces
        yield SettingChange(dropped, f"{dimension} is {'no longer' if dropped else 'now'} in enforces")
    if before.count_cache_reads != after.count_cache_reads:
        widens = before.count_cache_reads and _limits(new.snapshot, Unit.TOKENS)
        counts = "now" if after.count_cache_reads else "no longer"
        yield SettingChange(widens, f"cache reads {counts} count toward tpm and token quotas")
    if before.timezone.key != after.timezone.key:
        yield SettingChange(False, f"days, weeks and months begin in {after.timezone}, not in {before.timezone}")
    # As written, since loading makes paths relative to each file. Values are not shown: they may be secret.
    written, rewritten = _written_settings(old), _written_settings(new)
    for name in sorted({*written, *rewritten} - _COMPARED_SETTINGS):
        if written.get(name) != rewritten.get(name):
            yield SettingChange(False, f"{name} changes; its effect is not judged here")


def _limits(snapshot: Snapshot, unit: Unit) -> bool:
    return any(each.measure.unit is unit and each.limits for each in snapshot.candidates(limited(snapshot)))


def _written_settings(setup: Setup) -> dict[str, object]:
    file = setup.settings.config_file
    return next((document.value for document in read_documents(file)), {}) if file else {}
