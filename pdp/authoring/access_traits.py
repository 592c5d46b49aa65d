"""Model access for many callers at once.

For one model, four facts about a caller's rules decide the answer. Each holds if it holds for any of the caller's
subjects, so each is computed for thousands of callers as one set of bits.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from pdp.authoring.allow_lists import common, entries
from pdp.authoring.name_sets import Pair, bits_of, members
from pdp.core.rules import EVERYONE, Subject
from pdp.core.snapshot import Snapshot

# The facts, in the order of Traits.
ALLOW_LIST, REFUSED, DEFAULT_LIST, DEFAULT_REFUSED = 1, 2, 4, 8


class Traits(NamedTuple):
    """The callers, or the groups, of which each fact is true."""

    allow_list: int = 0
    refused: int = 0
    default_list: int = 0
    default_refused: int = 0

    def joined(self, other: "Traits") -> "Traits":
        return Traits._make(map(or_, self, other))


def ways_to(allowed: bool, snapshot: Snapshot) -> list[tuple[int, int]]:
    """`core.access.allows` as a table. Each row is the facts that must hold, and those that must not."""
    open_door = snapshot.deployment.allow_ungoverned
    if allowed:
        return [(ALLOW_LIST, REFUSED), (0 if open_door else DEFAULT_LIST, REFUSED | DEFAULT_REFUSED)]
    return [(REFUSED, 0), (DEFAULT_REFUSED, ALLOW_LIST), *([] if open_door else [(0, ALLOW_LIST | DEFAULT_LIST)])]


class _Lists:
    """Finds the callers whose list covers a model."""

    def __init__(self) -> None:
        # A set is kept as its lowest member and the bits from there, as most have one member among thousands.
        self._holders: dict[str, list[tuple[int, int]]] = {}
        self._prefix_lengths: set[int] = set()
        self._under = cache(self._holding)

    def add(self, listed: Iterable[str], indexes: Sequence[int]) -> None:
        holders = indexes[0], bits_of(index - indexes[0] for index in indexes)
        for entry in listed:
            self._holders.setdefault(entry, []).append(holders)
            if entry.endswith("*"):
                self._prefix_lengths.add(len(entry) - 1)

    def covering(self, model: str) -> int:
        bits = self._holding(model) if model in self._holders and not model.endswith("*") else 0
        for length in self._prefix_lengths:
            if (pattern := model[:length] + "*") in self._holders:
                bits |= self._under(pattern)
        return bits

    def _holding(self, entry: str) -> int:
        return reduce(or_, (bits << lowest for lowest, bits in self._holders[entry]))


class Layer:
    """The rules of one subject for each caller, such as the caller's team."""

    def __init__(self, snapshot: Snapshot, subjects: Sequence[Subject | None]) -> None:
        self._aliases = snapshot.aliases
        indexes_of = defaultdict(list)
        for index, subject in enumerate(subjects):
            if subject is not None:
                indexes_of[subject].append(index)
        suspended = map(Subject, snapshot.suspended)
        self._suspended = bits_of(index for team in suspended for index in indexes_of.get(team, ()))
        self._kinds = []
        for default in (False, True):
            listed, allowing, denying = list[int](), _Lists(), _Lists()
            for subject, indexes in indexes_of.items():
                rules = [rule for rule in snapshot.access.get(subject, ()) if rule.default == default]
                if allows := [rule.allow for rule in rules if rule.allow]:
                    listed += indexes
                    allowing.add(entries(common(allows)), indexes)
                if denied := {entry for rule in rules if rule.deny for entry in entries(rule.deny)}:
                    denying.add(denied, indexes)
            self._kinds.append((bits_of(listed), allowing, denying))

    def traits(self, model: str) -> Traits:
        model = self._aliases.get(model, model)
        (listed, refused), (by_default, refused_by_default) = (
            (listed, listed & ~allowing.covering(model) | denying.covering(model))
            for listed, allowing, denying in self._kinds
        )
        return Traits(listed, refused | self._suspended, by_default, refused_by_default)


class Listing:
    """Passes the traits of everyone, and of groups, on to the callers that the config lists in them."""

    def __init__(self, snapshot: Snapshot, groups: Sequence[Subject], callers: Sequence[Pair]) -> None:
        listed: dict[Subject, list[int]] = defaultdict(list)
        for index, caller in enumerate(callers):
            for group in (EVERYONE, *snapshot.groups.of(*caller)):
                listed[group].append(index)
        sets = [bits_of(listed.get(group, ())) for group in groups]
        self._in_any = cache(lambda chosen: reduce(or_, members(chosen, sets), 0))

    def traits(self, of_groups: Traits) -> Traits:
        return Traits._make(map(self._in_any, of_groups))
