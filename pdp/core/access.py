"""Allows: may this caller use this model?"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from pdp.core.errors import Invalid
from pdp.core.models import AllowList, check_entry, check_list_size
from pdp.core.names import check_name
from pdp.core.snapshot import ModelRule, Snapshot


class Reason(IntEnum):
    """Numbered as in the API."""

    POLICY_ALLOWS = 1
    NO_POLICY = 2
    KEY_DENIES = 3
    POLICY_DENIES = 4
    TEAM_SUSPENDED = 5
    USAGE_CAP = 6
    BUDGET_EXCEEDED = 7
    QUOTA_EXCEEDED = 8
    RATE_LIMITED = 9
    DATABASE_UNAVAILABLE = 10
    OVERLOADED = 11
    USER_SUSPENDED = 12
    CONCURRENCY_LIMITED = 13
    LIMIT_HELD = 14
    UNPRICED = 15


class Caller(NamedTuple):
    team: str
    user: str
    key_allow: AllowList | None = None


class Verdict(NamedTuple):
    allowed: bool
    reason: Reason
    model: str
    denied_by: str = ""


def identify(snapshot: Snapshot, team: str, user: str, key_allow: Sequence[str] | None = None) -> Caller:
    """Validate a request's caller."""
    if not (team or user):
        raise Invalid("caller needs a team, a user or both")
    key = None
    if key_allow is not None:
        check_list_size(len(key_allow), "caller.key_allow")
        key = AllowList.of([check_entry(entry, "caller.key_allow") for entry in key_allow], snapshot.aliases)
    return Caller(team and check_name(team, "caller.team"), user and check_name(user, "caller.user"), key)


def matching_rules(snapshot: Snapshot, caller: Caller) -> Sequence[ModelRule]:
    """The rules of the team, of the user, and of that user within that team, in name order."""
    team, user, _ = caller
    index = snapshot.access
    rules = index.get((team, ""), ())
    if user:
        personal = index.get(("", user), ()) + (index.get((team, user), ()) if team else ())
        if personal:
            return sorted(rules + personal)
    return rules


def allows(snapshot: Snapshot, caller: Caller, model: str) -> Verdict:
    model = check_name(model, "model")
    model = snapshot.aliases.get(model, model)
    if caller.team in snapshot.suspended:
        return Verdict(False, Reason.TEAM_SUSPENDED, model)
    if caller.key_allow is not None and not caller.key_allow.covers(model):
        return Verdict(False, Reason.KEY_DENIES, model)
    rules = matching_rules(snapshot, caller)
    if not rules:
        return Verdict(snapshot.deployment.allow_ungoverned, Reason.NO_POLICY, model)
    for rule in rules:
        if not rule.allow.covers(model):
            return Verdict(False, Reason.POLICY_DENIES, model, rule.id)
    return Verdict(True, Reason.POLICY_ALLOWS, model)


def denial_message(caller: Caller, verdict: Verdict) -> str:
    """The sentence that a refused client reads."""
    who = " in ".join(f"{kind} {name!r}" for kind, name in (("user", caller.user), ("team", caller.team)) if name)
    match verdict.reason:
        case Reason.TEAM_SUSPENDED:
            return f"Team {caller.team!r} is suspended."
        case Reason.KEY_DENIES:
            return f"This API key may not use model {verdict.model!r}."
        case Reason.NO_POLICY:
            return f"No policy gives {who} access to model {verdict.model!r}."
    return f"Rule {verdict.denied_by!r} does not let {who} use model {verdict.model!r}."
