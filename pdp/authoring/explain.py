"""What the files can add to a sidecar's answer."""

from typing import Any

from pdp.authoring.allow_lists import common, entries
from pdp.authoring.setup import Setup, read_documents
from pdp.core.access import Caller, allows, matching_rules
from pdp.core.limits import Limit, base_candidates, layer
from pdp.core.rules import location
from pdp.core.snapshot import Snapshot


def allow_lists(setup: Setup, caller: Caller) -> dict[str, list[str]]:
    """The lists of the rules that match, as written."""
    written = {(policy.name, rule.name): rule.allow for policy in setup.policies for rule in policy.access}
    return {rule.id: list(written[rule.policy, rule.name]) for rule in matching_rules(setup.snapshot, caller)}


def usable_models(snapshot: Snapshot, caller: Caller) -> list[str]:
    """Models and patterns."""
    lists = [
        *(rule.allow for rule in matching_rules(snapshot, caller) if rule.allow),
        *filter(None, [caller.key_allow]),
    ]
    return sorted({entry for entry in entries(common(lists)) if allows(snapshot, caller, entry).allowed})


def limit_origins(setup: Setup, team: str) -> dict[str, dict[str, Any]]:
    """For each limit, where it is written, and the base value that it replaces, if any."""
    places = {
        f"policy:{policy.name}/{rule.name}": location(policy.file, rule.line)
        for policy in setup.policies
        for rule in policy.limits
    }
    if (config_file := setup.settings.config_file) and team in setup.files.teams:
        places["config"] = location(config_file, read_documents(config_file)[0].line_of(("teams", team)))
    base = layer(base_candidates(entry, "config") if (entry := setup.files.teams.get(team)) else (), entry)
    origins = {}
    for name, limit in setup.snapshot.team_limits(team)._asdict().items():
        if isinstance(limit, Limit):
            replaced = getattr(base, name) if limit.source != "config" else None
            origins[name] = {"location": places[limit.source], "replaces": replaced and replaced.value}
    return origins
