"""Who gains and who loses which models, exactly, without visiting every team with every user.

For one model, a team or a user either has rules or not, and those either cover it or not, before and
after. So each falls into one of a few classes, held as a bit set, and the core is asked about one
member of each class. A user within a team that has rules for that very pair is classed on its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import Literal, NamedTuple, TypeVar

from pdp.authoring.allow_lists import Permitted, entries, subjects_of
from pdp.core.access import Caller, allows
from pdp.core.snapshot import Snapshot

Item = TypeVar("Item")
Pair = tuple[str, str]
NamesKind = Literal["only", "all_except", "unnamed_and"]

# Up to this many exceptions are easier to read than a description of the rest.
_FEW = 8
_BITS_TO_BYTES = bytes.maketrans(b"01", b"\0\1")


class Names(NamedTuple):
    """Teams or users. The unnamed have no modelAccess rule of their own, or suspension, on either side."""

    kind: NamesKind
    names: list[str]


class Models(NamedTuple):
    """A model or a prefix, less some of the models and prefixes under it."""

    pattern: str
    exceptions: list[str]


class AccessChange(NamedTuple):
    """It concerns each of `users` in each of `teams` but for `except_pairs`, and each of `pairs`."""

    widens: bool
    models: list[Models]
    teams: Names
    users: Names
    except_pairs: list[Pair]
    pairs: list[Pair]


class _Audience(NamedTuple):
    """An AccessChange's callers, as bit sets."""

    widens: bool
    teams: int = 0
    users: int = 0
    except_pairs: int = 0
    pairs: int = 0

    def includes(self, other: "_Audience") -> bool:
        beyond = other.teams & ~self.teams or other.users & ~self.users or other.pairs & ~self.pairs
        return self.widens == other.widens and not beyond and not self.except_pairs & ~other.except_pairs


def access_changes(old: Snapshot, new: Snapshot) -> list[AccessChange]:
    callers = _Callers(old, new)
    audiences = {model: list(callers.affected(model)) for model in _models_to_ask(old, new)}
    groups: dict[_Audience, list[str]] = defaultdict(list)
    for model, affected in audiences.items():
        for audience in affected:
            groups[audience].append(model)
    parents = {model: next((p for p in _patterns_over(model) if p in audiences), "") for model in audiences}
    children = defaultdict(list)
    for model, parent in parents.items():
        children[parent].append(model)

    def exceptions(pattern: str, audience: _Audience) -> Iterator[str]:
        for child in children.get(pattern, ()):
            if any(other.includes(audience) for other in audiences[child]):
                yield from exceptions(child, audience)
            else:
                yield child

    changes = []
    for audience, models in groups.items():
        tops = [model for model in models if audience not in audiences.get(parents[model], ())]
        changes.append(callers.named(audience, [Models(top, list(exceptions(top, audience))) for top in tops]))
    return changes


def changed_aliases(old: Snapshot, new: Snapshot) -> list[str]:
    return sorted({alias for alias, _ in set(old.aliases.items()) ^ set(new.aliases.items())})


def _models_to_ask(old: Snapshot, new: Snapshot) -> list[str]:
    """Any other name is an alias on both sides, or is answered as the longest of these patterns over it."""
    lists = {rule.allow for side in (old, new) for rules in side.access.values() for rule in rules if rule.allow}
    return sorted({"*", *changed_aliases(old, new), *(entry for allow in lists for entry in entries(allow))})


def _patterns_over(model: str) -> Iterator[str]:
    """Longest first."""
    longest = len(model) - 2 if model.endswith("*") else len(model)
    return (model[:length] + "*" for length in range(longest, -1, -1))


def _bits(indexes: Iterable[int]) -> int:
    return sum(1 << index for index in indexes)


def _members(bits: int, items: Sequence[Item]) -> list[Item]:
    return list(compress(items, bin(bits)[:1:-1].encode().translate(_BITS_TO_BYTES)))


class _Side:
    """Some callers under one snapshot."""

    def __init__(self, callers: Sequence[Pair], snapshot: Snapshot) -> None:
        self._aliases = snapshot.aliases
        self._allowing: dict[str, list[int]] = defaultdict(list)
        self._under = cache(lambda pattern: _bits(self._allowing[pattern]))
        permitted, ruled = Permitted(snapshot), []
        for index, caller in enumerate(callers):
            subjects = subjects_of(*caller)
            if any((*subject, "") in snapshot.access for subject in subjects):
                ruled.append(index)
            if caller[0] not in snapshot.suspended:
                for entry in set(entries(permitted.by(subjects))):
                    self._allowing[entry].append(index)
        self.ruled = _bits(ruled)
        self._lengths = {len(entry) - 1 for entry in self._allowing if entry.endswith("*")}

    def unopposed(self, model: str) -> int:
        """The callers whom no rule or suspension denies this model."""
        model = self._aliases.get(model, model)
        bits = 0 if model.endswith("*") else _bits(self._allowing.get(model, ()))
        for length in self._lengths:
            if (pattern := model[:length] + "*") in self._allowing:
                bits |= self._under(pattern)
        return bits


class _Axis:
    """Some callers under both snapshots."""

    def __init__(self, callers: Sequence[Pair], old: Snapshot, new: Snapshot) -> None:
        self.callers = callers
        self._old, self._new = _Side(callers, old), _Side(callers, new)

    def differs(self, model: str) -> bool:
        return self._old.ruled != self._new.ruled or self._old.unopposed(model) != self._new.unopposed(model)

    def classes(self, model: str) -> list[tuple[int, Pair]]:
        """The sets of callers that fare alike, each with one of its members."""
        classes = [(1 << len(self.callers)) - 1]
        for trait in (self._old.ruled, self._new.ruled, self._old.unopposed(model), self._new.unopposed(model)):
            classes = [part for bits in classes for part in (bits & trait, bits & ~trait) if part]
        return [(bits, self.callers[bits.bit_length() - 1]) for bits in classes]


class _Callers:
    def __init__(self, old: Snapshot, new: Snapshot) -> None:
        subjects = {(team, user) for team, user, _ in (*old.access, *new.access)}
        # The empty name comes first, and stands for all the unnamed and for none.
        self._teams = sorted({"", *old.suspended, *new.suspended, *(team for team, user in subjects if not user)})
        self._users = sorted({"", *(user for team, user in subjects if not team)})
        self._pairs = sorted(filter(all, subjects))
        self._team_index = {team: index for index, team in enumerate(self._teams)}
        self._user_index = {user: index for index, user in enumerate(self._users)}
        # Many changes concern the same thousands of teams.
        self._team_names = cache(lambda bits: _names(bits, self._teams))
        self._user_names = cache(lambda bits: _names(bits, self._users))
        self._whole = old, new
        self._pairless = _without_pairs(old), _without_pairs(new)
        self._by_team = _Axis([(team, "") for team in self._teams], *self._pairless)
        self._by_user = _Axis([("", user) for user in self._users], *self._pairless)
        self._by_pair = _Axis(self._pairs, *self._whole)
        self._by_pair_implied = _Axis(self._pairs, *self._pairless)
        self._default_moved = old.deployment.allow_ungoverned != new.deployment.allow_ungoverned

    def affected(self, model: str) -> Iterator[_Audience]:
        axes = self._by_team, self._by_user, self._by_pair
        if not (self._default_moved or any(axis.differs(model) for axis in axes)):
            return
        actual = _moved(self._by_pair.classes(model), model, *self._whole)
        implied = _moved(self._by_pair_implied.classes(model), model, *self._pairless)
        user_classes = self._by_user.classes(model)
        teams_of: dict[tuple[bool, int], int] = defaultdict(int)
        for teams, (team, _) in self._by_team.classes(model):
            in_team = [(users, (team, user)) for users, (_, user) in user_classes]
            for widens, users in _moved(in_team, model, *self._pairless).items():
                # Set apart, the unnamed get one line for all their models, not one for each set of companions.
                for part in (1, users ^ 1) if _names_kind(users, self._users) == "unnamed_and" else (users,):
                    if part:
                        teams_of[widens, part] |= teams
        for (widens, users), teams in teams_of.items():
            if spared := implied.get(widens, 0) & ~actual.get(widens, 0):
                spared = self._pairs_among(spared, teams, users)
            # If all of these are named, the pairs that are spared may be all that there are.
            if (teams | users) & 1 or spared.bit_count() < teams.bit_count() * users.bit_count():
                yield _Audience(widens, teams, users, spared)
        for widens, pairs in actual.items():
            if pairs := pairs & ~implied.get(widens, 0):
                yield _Audience(widens, pairs=pairs)

    def named(self, audience: _Audience, models: list[Models]) -> AccessChange:
        widens, teams, users, except_pairs, pairs = audience
        names = self._team_names(teams), self._user_names(users)
        return AccessChange(
            widens, models, *names, _members(except_pairs, self._pairs), _members(pairs, self._pairs)
        )

    def _pairs_among(self, pairs: int, teams: int, users: int) -> int:
        def inside(index: int) -> int:
            team, user = self._pairs[index]
            return teams >> self._team_index.get(team, 0) & users >> self._user_index.get(user, 0) & 1

        return _bits(filter(inside, _members(pairs, range(len(self._pairs)))))


def _without_pairs(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, access={key: rules for key, rules in snapshot.access.items() if not all(key[:2])})


def _moved(classes: Iterable[tuple[int, Pair]], model: str, old: Snapshot, new: Snapshot) -> dict[bool, int]:
    """The callers whose answer changes, by the new answer."""
    moved: dict[bool, int] = {}
    for bits, member in classes:
        caller = Caller(member[0], member[1])
        if (allowed := allows(new, caller, model).allowed) != allows(old, caller, model).allowed:
            moved[allowed] = moved.get(allowed, 0) | bits
    return moved


def _names_kind(bits: int, names: Sequence[str]) -> NamesKind:
    if not bits & 1:
        return "only"
    return "all_except" if len(names) - bits.bit_count() <= max(_FEW, bits.bit_count()) else "unnamed_and"


def _names(bits: int, names: Sequence[str]) -> Names:
    kind = _names_kind(bits, names)
    return Names(kind, _members(bits ^ ((1 << len(names)) - 1) if kind == "all_except" else bits & ~1, names))
