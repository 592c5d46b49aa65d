"""Who is calling: from the route, a verified token's claims or a trusted header, in that order."""

from collections.abc import Iterator, Mapping
from threading import Lock
from typing import Any, NamedTuple

from cachetools import LRUCache, cached
from google.protobuf.struct_pb2 import Struct, Value

from pdp.config.entries import Envoy
from pdp.core.errors import Invalid
from pdp.core.names import check_name, quoted
from pdp.core.snapshot import Snapshot
from pdp.v1.decision_pb2 import Caller

_JWT_FILTER = "envoy.filters.http.jwt_authn"


class Sources(NamedTuple):
    route: Mapping[str, str]
    # Envoy's filter_metadata.
    metadata: Mapping[str, Struct]
    headers: Mapping[str, str]


def caller_of(sources: Sources, settings: Envoy, snapshot: Snapshot) -> Caller:
    teams = _names("team", sources, settings.team_claim, settings.team_header)
    users = _names("user", sources, settings.user_claim, settings.user_header)
    if len(users) > 1:
        raise Invalid(f"the token's {settings.user_claim} claim must be one string")
    if several := len(teams) > 1:
        teams = sorted(_known_teams(snapshot).intersection(teams))
        if len(teams) > 1:
            raise Invalid(f"the token names two teams, {quoted(teams[0])} and {quoted(teams[1])}, and needs one")
    if not teams and (settings.require_team or not users):
        raise Invalid("the caller has no team" + (" that a policy or the config names" if several else ""))
    groups = _claimed(sources, settings.groups_claim)
    if not groups and settings.groups_header:
        listed = sources.headers.get(settings.groups_header.lower(), "").split(",")
        groups = list(filter(None, map(str.strip, listed)))
    return Caller(
        team=check_name(teams[0], "the team") if teams else "",
        user=check_name(users[0], "the user") if users else "",
        groups=[check_name(group, "a group") for group in groups],
    )


def _names(kind: str, sources: Sources, claim: str, header: str) -> list[str]:
    if name := sources.route.get(kind):
        return [name]
    if names := _claimed(sources, claim):
        return names
    name = sources.headers.get(header.lower(), "") if header else ""
    if "," in name:
        raise Invalid(f"the {header} header is repeated, or has a comma")
    return [name] if name else []


def _claimed(sources: Sources, claim: str) -> list[str]:
    """Each verified token's payload is under a key that Envoy's configuration chooses."""
    if not (claim and _JWT_FILTER in sources.metadata):
        return []
    readings = set()
    for payload in sources.metadata[_JWT_FILTER].fields.values():
        for value in _values_at(payload, claim):
            items: Any = value.list_value.values if value.HasField("list_value") else [value]
            if any(item.WhichOneof("kind") not in ("string_value", "null_value") for item in items):
                raise Invalid(f"the token's {claim} claim must be a string, or a list of strings")
            readings.add(tuple(dict.fromkeys(item.string_value for item in items if item.string_value)))
    if len(readings) > 1:
        raise Invalid(f"the {claim} claim must be one string or list, and the verified tokens give two")
    return list(readings.pop()) if readings else []


def _values_at(value: Value, path: str) -> Iterator[Value]:
    """A dot leads into an object, unless it is part of the claim's name, as in https://example.com/team."""
    fields = value.struct_value.fields
    if path in fields:
        yield fields[path]
        return
    for index, character in enumerate(path):
        if character == "." and path[:index] in fields:
            yield from _values_at(fields[path[:index]], path[index + 1 :])


@cached(LRUCache(1), key=lambda snapshot: snapshot.id, lock=Lock())
def _known_teams(snapshot: Snapshot) -> frozenset[str]:
    subjects = (*snapshot.access, *snapshot.limit_rules, *snapshot.override_rules, *snapshot.suspensions)
    in_groups = (team for group in snapshot.groups.declared.values() for team in group.teams)
    return frozenset((*snapshot.limits, *in_groups, *(subject.team for subject in subjects)))
