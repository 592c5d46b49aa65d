"""Everything that an edit changes for callers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pdp.authoring.access_diff import AccessChange, access_changes, changed_aliases
from pdp.authoring.setup import Setup, read_documents
from pdp.core.limits import UNGOVERNED, Limits
from pdp.core.snapshot import Snapshot

_COMPARED_SETTINGS = {"policies", "models", "teams", "ungoverned", "enforces"}


class Bound(NamedTuple):
    """What a limit does, wherever it comes from."""

    value: int
    blocks: bool
    fails_closed: bool


class LimitChange(NamedTuple):
    widens: bool
    # A field of Limits.
    limit: str
    old: Bound | None
    new: Bound | None
    teams: list[str]


class SettingChange(NamedTuple):
    widens: bool
    message: str


class Diff(NamedTuple):
    access: list[AccessChange]
    limits: list[LimitChange]
    settings: list[SettingChange]

    @property
    def widens(self) -> bool:
        return any(change.widens for changes in (self.access, self.limits, self.settings) for change in changes)


def compare(old: Setup, new: Setup) -> Diff:
    """Widenings come first in each list."""
    before, after = old.snapshot, new.snapshot
    return Diff(
        sorted(access_changes(before, after), key=lambda change: not change.widens),
        sorted(limit_changes(before, after), key=lambda change: not change.widens),
        sorted(_setting_changes(old, new), key=lambda change: not change.widens),
    )


def limit_changes(old: Snapshot, new: Snapshot) -> list[LimitChange]:
    teams = defaultdict(list)
    for team in sorted({*old.limits, *new.limits}):
        before, after = old.limits.get(team, UNGOVERNED), new.limits.get(team, UNGOVERNED)
        for move in _moves(before, after) if before != after else ():
            teams[move].append(team)
    return [LimitChange(*move, names) for move, names in teams.items()]


def _moves(before: Limits, after: Limits) -> Iterator[tuple[bool, str, Bound | None, Bound | None]]:
    # Mostly the budget tells all. Where a lower budget only warns, the hard cap is what blocks.
    cap_apart = any(side.hard_cap and side.budget and not side.budget.blocks for side in (before, after))
    for name in ("rpm", "tpm", "tokens_per_day", "budget", *(["hard_cap"] if cap_apart else [])):
        old, new = (
            limit and Bound(limit.value, limit.blocks, limit.fails_closed)
            for limit in (getattr(before, name), getattr(after, name))
        )
        if old != new:
            yield _loosens(old, new, judge_blocking=not (cap_apart and name == "budget")), name, old, new


def _loosens(old: Bound | None, new: Bound | None, judge_blocking: bool) -> bool:
    """In any respect, even if it tightens in another."""
    if old is None or new is None:
        return new is None
    return (
        new.value > old.value or old.fails_closed > new.fails_closed or (judge_blocking and old.blocks > new.blocks)
    )


def _setting_changes(old: Setup, new: Setup) -> Iterator[SettingChange]:
    """Of these, ungoverned and suspension widen nothing in themselves: they explain the changes of access."""
    before, after = old.snapshot, new.snapshot
    if (was := old.settings.config.ungoverned) != (now := new.settings.config.ungoverned):
        yield SettingChange(False, f"ungoverned goes from {was} to {now}")
    for team in sorted(before.suspended ^ after.suspended):
        yield SettingChange(False, f"team {team} is {'now' if team in after.suspended else 'no longer'} suspended")
    for alias in changed_aliases(before, after):
        if alias not in before.aliases:
            yield SettingChange(False, f"{alias} becomes an alias of {after.aliases[alias]}")
        elif alias not in after.aliases:
            yield SettingChange(False, f"{alias} is no longer an alias of {before.aliases[alias]}")
        else:
            move = f"alias {alias} moves from {before.aliases[alias]} to {after.aliases[alias]}"
            yield SettingChange(True, f"{move}, and with it every API key that lists it")
    for dimension in sorted(before.deployment.enforces ^ after.deployment.enforces):
        dropped = dimension in before.deployment.enforces
        yield SettingChange(dropped, f"{dimension} is {'no longer' if dropped else 'now'} in enforces")
    # As written, since loading makes paths relative to each file. Values are not shown: they may be secret.
    written, rewritten = _written_settings(old), _written_settings(new)
    for name in sorted({*written, *rewritten} - _COMPARED_SETTINGS):
        if written.get(name) != rewritten.get(name):
            yield SettingChange(False, f"{name} changes; its effect is not judged here")


def _written_settings(setup: Setup) -> dict[str, object]:
    file = setup.settings.config_file
    return next((document.value for document in read_documents(file)), {}) if file else {}
