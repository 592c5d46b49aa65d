"""All names of models, sorted into the few classes that the rules of two snapshots can tell apart.

Each entry of a list stands for a set of names. Names that are in the same sets get the same answers, so one example
of each class is asked.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Literal, NamedTuple

from pdp.authoring.example_names import examples
from pdp.core.catalog import Catalog, mark_of, stems_of
from pdp.core.snapshot import Snapshot
from pdp.core.spellings import parts_of


class NamedModel(NamedTuple):
    name: str
    # As in an `allow`, as in a `deny`, or as an alias, which is one name.
    covers: Literal["dated_versions", "any_spelling", "itself"]


# The entries that cover a class.
Signature = frozenset[NamedModel]


class Covering(NamedTuple):
    """The entries of one snapshot's lists that cover a name."""

    allowing: list[str]
    denying: list[str]


class Models(NamedTuple):
    """The names that each of `all_of` covers, less those that all the entries of one of `none_of` cover."""

    # The same in short: the first entry of `all_of`, and of each of `none_of`.
    pattern: str
    exceptions: list[str]
    all_of: list[NamedModel]
    none_of: list[list[NamedModel]]


class _Entries:
    """Finds the entries that cover a name, without trying each."""

    def __init__(self, entries: Iterable[NamedModel]) -> None:
        self._named: dict[tuple[str, str], list[NamedModel]] = defaultdict(list)
        self._prefixed: dict[tuple[str, str], list[NamedModel]] = defaultdict(list)
        for entry in entries:
            name, covers = entry
            if not name.endswith("*"):
                self._named[covers, mark_of(name) if covers == "any_spelling" else name].append(entry)
                continue
            for stem in set(stems_of(name[:-1])) if covers == "any_spelling" else [name[:-1]]:
                self._prefixed[covers, stem].append(entry)
        self._lengths = {len(stem) for _, stem in self._prefixed}

    def covering(self, name: str, catalog: Catalog) -> Signature:
        model = catalog.resolve(name)
        keys = [("itself", name), *product(["dated_versions"], model.granted_as)]
        found = [self._named.get(key, ()) for key in (*keys, *product(["any_spelling"], model.marks))]
        for covers, text in (("dated_versions", model), *product(["any_spelling"], model.stems)):
            found += [self._prefixed.get((covers, text[:length]), ()) for length in self._lengths]
        return frozenset().union(*found)


class SpellingClasses:
    def __init__(self, old: Snapshot, new: Snapshot) -> None:
        listed = [set(_listed(side)) for side in (old, new)]
        entries = {NamedModel("*", "dated_versions"), *listed[0], *listed[1]}
        # A name whose meaning changes is a class of its own. One that keeps it goes with its model.
        for name in old.catalog.changed_aliases(new.catalog):
            entries |= {NamedModel(name, "itself"), NamedModel(name, "any_spelling")}
        repriced = old.catalog.priced_as.items() ^ new.catalog.priced_as.items()
        entries |= {NamedModel(name, "any_spelling") for name, _ in repriced}
        # A rule that names a host also covers the names that go to it, so those must be told apart too.
        routed = {*old.catalog.routing.providers, *new.catalog.routing.providers}
        hosted = [name for name, covers in entries if covers == "any_spelling" and "/" in name]
        routed = {*routed, *(name.partition("/")[2] for name in hosted)} - {""} if routed and hosted else set()
        if old.catalog.routing.changed_entries(new.catalog.routing):
            entries |= {NamedModel(name, "any_spelling") for name in routed}
        shared = Catalog(
            dict(old.catalog.aliases.items() & new.catalog.aliases.items()),
            dict(old.catalog.priced_as.items() & new.catalog.priced_as.items()),
            routing=old.catalog.routing.shared_with(new.catalog.routing),
        )
        index, sides = (
            _Entries(entries),
            [(_Entries(each), side) for each, side in zip(listed, (old, new), strict=True)],
        )
        self.coverings: dict[Signature, list[Covering]] = {}
        self._under: dict[NamedModel, set[Signature]] = defaultdict(set)
        wide = {name for name, covers in entries if covers == "any_spelling"}
        for name in examples(
            {entry.name for entry in entries}, {*wide, *shared.aliases, *shared.priced_as, *routed}
        ):
            if (signature := index.covering(name, shared)) not in self.coverings:
                self.coverings[signature] = [_split(lists.covering(name, side.catalog)) for lists, side in sides]
                for entry in signature:
                    self._under[entry].add(signature)

    def described(self, classes: list[Signature], concerned: Callable[[Signature], bool]) -> list[Models]:
        """Sets that hold all of these classes, and no others but `concerned` ones."""
        told: set[Signature] = set()
        sets = []
        for top in sorted(classes, key=len):
            if top in told:
                continue
            inside, exceptions = self._within(top), []
            for other in sorted((each for each in inside if not concerned(each)), key=len):
                if other in inside:
                    exceptions.append(self._naming(other, top))
                    inside -= self._within(other)
            told |= inside
            all_of, none_of = self._naming(top, frozenset()), sorted(exceptions)
            sets.append(Models(all_of[0].name, [each[0].name for each in none_of], all_of, none_of))
        return sorted(sets)

    def _within(self, entries: Iterable[NamedModel]) -> set[Signature]:
        fewest, *others = sorted((self._under[entry] for entry in entries), key=len)
        return fewest.intersection(*others)

    def _naming(self, signature: Signature, given: Signature) -> list[NamedModel]:
        """Few entries that say, beside those that are given, as much as the whole signature. Models come first."""
        chosen: list[NamedModel] = []
        wanted = len(self._within(signature))
        for entry in sorted(signature - given, key=lambda each: (len(self._under[each]), -len(each.name), each)):
            chosen.append(entry)
            if len(self._within([*given, *chosen])) == wanted:
                break
        return sorted(chosen, key=lambda entry: (entry.name.endswith("*"), bool(parts_of(entry.name).host), entry))


def _listed(snapshot: Snapshot) -> Iterator[NamedModel]:
    rules = [rule for rules in snapshot.access.values() for rule in rules]
    for allow in {rule.allow for rule in rules if rule.allow}:
        yield from (NamedModel(name, "dated_versions") for name in allow.entries)
    for deny in {rule.deny for rule in rules if rule.deny}:
        yield from (NamedModel(name, "any_spelling") for name in deny.entries)


def _split(entries: Signature) -> Covering:
    allowing = [name for name, covers in entries if covers == "dated_versions"]
    return Covering(allowing, [name for name, covers in entries if covers == "any_spelling"])
