"""Tags, such as a cost centre or a repository, by which spend is split and limited."""

import re
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from pdp.core.errors import Invalid
from pdp.core.names import check_name, quoted, suggestion

MAX_TAGS = 8
# Of one tag in one month, that only clients have given. Any more are counted together.
MAX_CLIENT_VALUES = 1000
OTHER = "(other)"
# How a rule's `per` and a report's columns name a tag.
TAG_PREFIX = "tag:"
TAG_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")
# A usage record keeps the gateway's `stands_for` among its tags, with tabs between the names. No tag has this name.
STANDS_FOR = "(stands for)"

# Names and values, sorted by name.
Tags = tuple[tuple[str, str], ...]


class TagRules(NamedTuple):
    """What the config says of tags."""

    declared: frozenset[str] = frozenset()
    # Those that a client may set.
    from_client: frozenset[str] = frozenset()
    # By tag, the token's claim that gives its value.
    claims: Mapping[str, str] = {}
    of_teams: Mapping[str, Mapping[str, str]] = {}

    def of(self, team: str, given: Mapping[str, str], from_client: Mapping[str, str]) -> Tags:
        """The gateway's word comes first, then the team's entry, and then the client's."""
        found = dict(self.of_teams.get(team, ()))
        for name in given:
            if name in self.declared and (value := given[name]):
                found[name] = check_name(value, f"the value of tag {name}")
        for name in from_client:
            if name in self.from_client and name not in found and (value := from_client[name]):
                found[name] = check_name(value, f"the value of tag {name}")
        return tuple(sorted(found.items()))


NO_TAGS = TagRules()


def check_tag_name(name: str, field: str = "") -> str:
    if not TAG_NAME.fullmatch(name):
        rule = "must be a letter and then up to 63 letters, digits and _ . -"
        raise Invalid(f"{field} {rule}, not {quoted(name)}".lstrip())
    return name


def check_declared(names: Iterable[str], declared: Set[str]) -> None:
    for name in names:
        if name not in declared:
            raise Invalid(f"the config declares no tag {quoted(name)}{suggestion(name, declared)}")


def check_tags(tags: Mapping[str, str], field: str) -> Tags:
    """An empty value stands for the calls that have none."""
    if len(tags) > MAX_TAGS:
        raise Invalid(f"{field} has more than the limit of {MAX_TAGS} tags")
    checked = ((check_tag_name(name, f"a name in {field}"), value) for name, value in tags.items())
    return tuple(sorted((name, value and check_name(value, f"the value of tag {name}")) for name, value in checked))


def read_pairs(pairs: Iterable[str], field: str) -> dict[str, str]:
    """From texts such as repo=shop."""
    tags: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = map(str.strip, pair.partition("="))
        if not (name and equals):
            raise Invalid(f"{field} takes NAME=VALUE, not {quoted(pair)}")
        if tags.setdefault(name, value) != value:
            raise Invalid(f"{field} gives tag {quoted(name)} two values")
    return tags


def values_of(names: Iterable[str], tags: Tags) -> Tags:
    """These tags of a call, each empty if the call does not have it."""
    given = dict(tags)
    return tuple((name, given.get(name, "")) for name in names)


def described(tags: Tags) -> list[str]:
    return [f"{name} {quoted(value)}" if value else f"no {name}" for name, value in tags]
