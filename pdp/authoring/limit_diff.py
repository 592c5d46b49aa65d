"""Whose limits move, counter by counter.

On one kind of counter, teams about which the same is written before and after fare alike, and so do users. The core
resolves each combination once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from pdp.authoring.limit_names import reading_order
from pdp.authoring.name_sets import NOBODY, Names, Pair
from pdp.core.groups import Group
from pdp.core.limits import Candidate, Limit, Rank, in_force, smallest, smallest_blocking
from pdp.core.measures import TEAM_BUDGET, Measure
from pdp.core.rules import EVERYONE, Subject
from pdp.core.snapshot import Snapshot


class Bound(NamedTuple):
    """What a limit does, wherever it comes from."""

    value: int
    blocks: bool
    fails_closed: bool


class Move(NamedTuple):
    widens: bool
    # It is of the smallest limit that blocks, on a counter where a smaller one only warns.
    hard_cap: bool
    old: Bound | None
    new: Bound | None


class LimitChange(NamedTuple):
    """Its callers are read as an AccessChange's."""

    move: Move
    measure: Measure
    teams: Names
    users: Names
    except_pairs: list[Pair]
    pairs: list[Pair]
    # Only for members of all of these, whom the config lists on both sides or the gateway asserts.
    groups: tuple[str, ...] = ()


_Written = frozenset[tuple[Bound, Rank]]
_NOTHING: _Written = frozenset()


class _Said(NamedTuple):
    """What is written about some callers on one counter."""

    old: _Written = _NOTHING
    new: _Written = _NOTHING
    # Groups that list them on both sides, and whose own limits changed.
    through: frozenset[str] = frozenset()

    def joined(self, other: "_Said") -> "_Said":
        return _Said(self.old | other.old, self.new | other.new, self.through | other.through)


def limit_changes(old: Snapshot, new: Snapshot) -> list[LimitChange]:
    before, after = _by_measure(old), _by_measure(new)
    changes: list[LimitChange] = []
    for measure in sorted({*before, *after}, key=reading_order):
        was, now = before.get(measure, {}), after.get(measure, {})
        said = {subject: _Said(was.get(subject, _NOTHING), now.get(subject, _NOTHING)) for subject in {*was, *now}}
        groups = [subject.group for subject in said if subject.group]
        if was != now or any(old.groups.declared.get(each) != new.groups.declared.get(each) for each in groups):
            changes += _Counter(measure, said, old, new).changes()
    return changes


def limited(snapshot: Snapshot) -> set[Subject]:
    """The subjects for which the files may set a limit."""
    return {*snapshot.limit_rules, *map(Subject, snapshot.config_teams)}


def _by_measure(snapshot: Snapshot) -> dict[Measure, dict[Subject, _Written]]:
    written: dict[Measure, dict[Subject, set[tuple[Bound, Rank]]]] = defaultdict(lambda: defaultdict(set))
    for subject in limited(snapshot):
        for measure, limit, rank in snapshot.candidates([subject]):
            written[measure][subject].add((_bound(limit), rank))
    return {measure: {who: frozenset(said) for who, said in each.items()} for measure, each in written.items()}


class _Counter:
    def __init__(self, measure: Measure, said: Mapping[Subject, _Said], old: Snapshot, new: Snapshot) -> None:
        self._measure = measure
        self._groups = {subject.group: said[subject] for subject in sorted(said) if subject.group}
        self._pairs = {(each.team, each.user): said[each] for each in sorted(said) if each.team and each.user}
        self._everyone = said.get(EVERYONE, _Said())
        # The empty name stands for all the unnamed and for none.
        self._teams = {"": _Said()} | {each.team: said[each] for each in said if each.team and not each.user}
        self._users = {"": _Said()} | {each.user: said[each] for each in said if each.user and not each.team}
        for group, own in self._groups.items():
            first, last = (side.groups.declared.get(group, Group()) for side in (old, new))
            for named, was, now in ((self._teams, first.teams, last.teams), (self._users, first.users, last.users)):
                for name in was | now:
                    through = [group] if name in was and name in now and own.old != own.new else []
                    limits = (own.old if name in was else _NOTHING), (own.new if name in now else _NOTHING)
                    named[name] = named.get(name, _Said()).joined(_Said(*limits, frozenset(through)))
        self._moves = cache(self._find_moves)

    def changes(self) -> Iterator[LimitChange]:
        team_classes, user_classes = _classes(self._teams), _classes(self._users)
        teams_of: dict[tuple[Move, tuple[str, ...], tuple[_Said, ...]], list[_Said]] = defaultdict(list)
        for team in team_classes:
            users_of = defaultdict(list)
            for user in user_classes:
                for found in self._moves(self._everyone.joined(team).joined(user)):
                    users_of[found].append(user)
            for found, users in users_of.items():
                teams_of[*found, tuple(users)].append(team)
        spared, apart = defaultdict(list), defaultdict(list)
        # Only a team's rules and a pair's own are about the counter of a user within a team.
        for pair, own in self._pairs.items():
            in_team = self._teams.get(pair[0], _Said())
            implied, actual = _moves(in_team), _moves(in_team.joined(own))
            for move in implied:
                if move not in actual:
                    spared[move].append(pair)
            for move in actual:
                if move not in implied:
                    apart[move].append(pair)
        for (move, groups, chosen), teams in teams_of.items():
            names = _names(teams, team_classes), _names(chosen, user_classes)
            yield LimitChange(move, self._measure, *names, spared[move], [], groups)
        for move, pairs in apart.items():
            yield LimitChange(move, self._measure, NOBODY, NOBODY, [], pairs)

    def _find_moves(self, said: _Said) -> list[tuple[Move, tuple[str, ...]]]:
        """With no group asserted, with each one, and with two where that shows what neither does alone.

        More are never needed: one group holds the limit that bound, and another displaces the default that would.
        """
        plain = _moves(said)
        causes: list[tuple[str, ...]] = [(group,) for group in sorted(said.through)] or [()]
        found = [(move, cause) for move in plain for cause in causes]
        alone = {group: _moves(said.joined(own)) for group, own in self._groups.items()}
        found += [(move, (group,)) for group, moves in alone.items() for move in moves if move not in plain]
        written = [each for part in (said, *self._groups.values()) for each in part.old | part.new]
        if any(rank is Rank.DEFAULT for _, rank in written):
            for both in combinations(self._groups, 2):
                seen = {move.widens for move in (*plain, *alone[both[0]], *alone[both[1]])}
                if True not in seen:
                    together = said.joined(self._groups[both[0]]).joined(self._groups[both[1]])
                    found += [(move, both) for move in _moves(together) if move.widens not in seen]
        return found


def _classes(named: Mapping[str, _Said]) -> dict[_Said, list[str]]:
    classes = defaultdict(list)
    for name in sorted(named):
        classes[named[name]].append(name)
    return classes


def _names(chosen: Sequence[_Said], classes: Mapping[_Said, list[str]]) -> Names:
    if _Said() in chosen:
        return Names("all_except", sorted(name for said in classes.keys() - chosen for name in classes[said]))
    return Names("only", sorted(name for said in chosen for name in classes[said]))


def _moves(said: _Said) -> list[Move]:
    if said.old == said.new:
        return []
    before, after = _binding(said.old), _binding(said.new)
    # Mostly the smallest limit tells all. Where that only warns, a larger one may be what blocks.
    cap_apart = any(cap and least and not least.blocks for least, cap in (before, after))
    return [
        Move(_loosens(old, new, judge_blocking=hard_cap or not cap_apart), hard_cap, old, new)
        for hard_cap, old, new in zip((False, True), before, after, strict=True)
        if old != new and (cap_apart or not hard_cap)
    ]


def _binding(written: Iterable[tuple[Bound, Rank]]) -> tuple[Bound | None, Bound | None]:
    """The smallest limit, and the smallest that blocks. They combine alike on any counter."""
    limits = in_force(
        [
            Candidate(TEAM_BUDGET, Limit(value, blocks, "", closed), rank)
            for (value, blocks, closed), rank in written
        ]
    )
    least, cap = smallest(limits), smallest_blocking(limits)
    return least and _bound(least), cap and _bound(cap)


def _bound(limit: Limit) -> Bound:
    return Bound(limit.value, limit.blocks, limit.fails_closed)


def _loosens(old: Bound | None, new: Bound | None, judge_blocking: bool) -> bool:
    """In any respect, even if it tightens in another."""
    if old is None or new is None:
        return new is None
    return (
        new.value > old.value or old.fails_closed > new.fails_closed or (judge_blocking and old.blocks > new.blocks)
    )
