"""Who is calling: from the route, a verified token's claims or a trusted header, in that order."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from google.protobuf.struct_pb2 import Struct, Value

from pdp.config.entries import Envoy
from pdp.core.errors import Invalid
from pdp.core.names import check_name, check_user, quoted
from pdp.core.snapshot import Snapshot
from pdp.core.tags import TagRules
from pdp.formats.sessions import session_in
from pdp.formats.tags import TAGS_HEADER, client_tags
from pdp.server.envoy.contract import JWT_FILTER, TOKEN_FAULT
from pdp.server.envoy.request import BadRequest
from pdp.v1.decision_pb2 import Caller

# In which a front end names the user that it calls for.
USER_HEADERS = ("x-pdp-user", "x-openwebui-user-email")
# Envoy passes a claim's number as a double, in which larger ones run together.
_EXACT_NUMBERS = 2**53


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
    if users:
        _check_escapes_no_rule(users[0], sources, settings, snapshot)
    if several := len(teams) > 1:
        teams = _known_teams(teams, snapshot)
        if len(teams) > 1:
            raise Invalid(f"the token names two teams, {quoted(teams[0])} and {quoted(teams[1])}, and needs one")
    acts_for_users = sources.route.get("actsForUsers") == "true"
    if not teams and (settings.require_team or acts_for_users or not users):
        raise Invalid("the caller has no team" + (" that a policy or the config names" if several else ""))
    user = (acts_for_users and acted_for(sources.headers)) or (users[0] if users else "")
    return Caller(
        team=check_name(teams[0], "the team") if teams else "",
        user=user and check_user(user, "the user"),
        groups=_groups(sources, settings, snapshot),
    )


def tagged(caller: Caller, sources: Sources, rules: TagRules) -> Caller:
    """With the tags and the session that the token and the client give. A key's own tags come first."""
    for name, claim in rules.claims.items():
        if name not in caller.tags and (values := _claimed(sources, claim)):
            if len(values) > 1:
                raise Invalid(f"the token's {claim} claim has several values, and tag {name} takes one")
            caller.tags[name] = _as_name(values[0], claim).strip()
    try:
        if header := sources.headers.get(TAGS_HEADER):
            caller.client_tags.update(client_tags(header.encode(errors="surrogateescape")))
        caller.session = session_in(sources.headers)
    except ValueError as error:
        raise BadRequest(str(error)) from None
    return caller


def acted_for(headers: Mapping[str, str]) -> str:
    """The user that a front end names. Believe it only of a caller that acts for users."""
    return next(filter(None, (_one(headers, name) for name in USER_HEADERS)), "")


def _check_escapes_no_rule(user: str, sources: Sources, settings: Envoy, snapshot: Snapshot) -> None:
    """Most issuers put an opaque id in `sub`, while rules and suspensions name people by their addresses."""
    known = snapshot.user_names
    for claim, payload in product(settings.address_claims, _payloads(sources)):
        for value in _values_at(payload, claim):
            if (name := known.spelling(value.string_value)) in known and name != known.spelling(user):
                raise Invalid(
                    f"rules name {quoted(name)}, which is this token's {claim} claim, but the gateway reads the "
                    f"user from {settings.user_claim}; set envoy.userClaim to the claim that is meant"
                )


def _names(kind: str, sources: Sources, claim: str, header: str) -> list[str]:
    if name := sources.route.get(kind):
        return [name]
    if names := _claimed(sources, claim):
        return [_as_name(name, claim) for name in names]
    return [name] if header and (name := _one(sources.headers, header)) else []


def _one(headers: Mapping[str, str], header: str) -> str:
    if "," in (name := headers.get(header.lower(), "")):
        raise Invalid(f"the {header} header is repeated, or has a comma")
    return name


def _known_teams(teams: list[str], snapshot: Snapshot) -> list[str]:
    """One for each team that the rules know, by its exact name if that is among them."""
    known = snapshot.team_names
    meant = {known.spelling(team): team for team in teams}
    return sorted(name if name in teams else sent for name, sent in meant.items() if name in known)


def _groups(sources: Sources, settings: Envoy, snapshot: Snapshot) -> list[str]:
    claim, groups = settings.groups_claim, []
    for group in _claimed(sources, claim):
        # A number that is too large to read matters only if it may be a declared group.
        if isinstance(group, str) or any(
            name.isdecimal() and float(name) == group for name in snapshot.groups.declared
        ):
            groups.append(_as_name(group, claim))
    if not groups and settings.groups_header:
        listed = sources.headers.get(settings.groups_header.lower(), "").split(",")
        # What is not text cannot be declared, nor be put in a message.
        groups = [name for name in map(str.strip, listed) if name and name.isprintable()]
    if not groups and claim and snapshot.has_group_rules and _is_left_out(sources, claim):
        raise Invalid(
            f"the token leaves out its {claim} claim, as Entra does for a person with too many groups, so the "
            "groups' rules cannot be applied; have it send only the groups that are assigned to the application"
        )
    return groups


def _is_left_out(sources: Sources, claim: str) -> bool:
    for payload in _payloads(sources):
        elsewhere = any(claim in names.struct_value.fields for names in _values_at(payload, "_claim_names"))
        flagged = any(flag.bool_value or flag.string_value == "true" for flag in _values_at(payload, "hasgroups"))
        if (elsewhere or (flagged and claim == "groups")) and not any(_values_at(payload, claim)):
            return True
    return False


def _payloads(sources: Sources) -> list[Value]:
    """Each verified token's is under a key that Envoy's configuration chooses."""
    reports = sources.metadata[JWT_FILTER].fields.items() if JWT_FILTER in sources.metadata else ()
    return [payload for place, payload in reports if not place.startswith(TOKEN_FAULT)]


def _claimed(sources: Sources, claim: str) -> list[str | float]:
    """A number is a name too. One that is too large to read stays a number."""
    readings = set()
    for payload in _payloads(sources) if claim else ():
        for value in _values_at(payload, claim):
            items: Any = value.list_value.values if value.HasField("list_value") else [value]
            readings.add(tuple(dict.fromkeys(filter(None, (_item(item, claim) for item in items)))))
    if len(readings) > 1:
        raise Invalid(f"the {claim} claim must be one string or list, and the verified tokens give two")
    return list(readings.pop()) if readings else []


def _item(item: Value, claim: str) -> str | float:
    match item.WhichOneof("kind"):
        case "string_value" | "null_value":
            return item.string_value
        case "number_value":
            return repr(number).removesuffix(".0") if abs(number := item.number_value) < _EXACT_NUMBERS else number
    raise Invalid(f"the token's {claim} claim must be a string, a number, or a list of them")


def _as_name(claimed: str | float, claim: str) -> str:
    if isinstance(claimed, str):
        return claimed
    raise Invalid(f"the token's {claim} claim has a number too large to be read exactly; have it sent as a string")


def _values_at(value: Value, path: str) -> Iterator[Value]:
    """A dot leads into an object, unless it is part of the claim's name, as in https://example.com/team."""
    fields = value.struct_value.fields
    if path in fields:
        yield fields[path]
        return
    for index, character in enumerate(path):
        if character == "." and path[:index] in fields:
            yield from _values_at(fields[path[:index]], path[index + 1 :])
