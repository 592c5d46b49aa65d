"""pdp explain"""

import os
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Exit, Option

from pdp.cli.findings import FINDINGS, UNANSWERED, PolicyPaths, needing_valid_files, progress, warn
from pdp.cli.output import print_json, print_table
from pdp.cli.remote import Remote, with_remote
from pdp.core import access
from pdp.core.errors import Invalid, PdpError
from pdp.core.rules import location
from pdp.v1 import decision_pb2 as pb

if TYPE_CHECKING:
    from pdp.authoring.setup import Setup

# Asked in place of a model, to learn which rules match the caller.
_ANY_MODEL = "*"
_LIMIT_FIELDS = {
    "rpm": "rpm",
    "tpm": "tpm",
    "tokens_per_day": "tokens_per_day",
    "budget": "budget_micro_usd",
    "hard_cap": "hard_cap_micro_usd",
}


@dataclass
class _Source(Remote):
    server: Annotated[
        str | None, Option(metavar="ADDRESS", help="Ask this sidecar, not the files: HOST:PORT or unix:PATH.")
    ] = None


class _Explanation(NamedTuple):
    answer: pb.AllowsResponse
    limits: pb.TeamLimitsResponse | None
    # The rest only the files can tell. By rule:
    allow_lists: dict[str, list[str]]
    # What those lists allow together.
    models: list[str] | None
    # By the name of the limit.
    origins: dict[str, dict[str, Any]]


@with_remote
def explain(
    source: _Source,
    paths: PolicyPaths = None,
    team: Annotated[str, Option(metavar="NAME", help="The caller's team.", show_default=False)] = "",
    user: Annotated[str, Option(metavar="NAME", help="The caller's user.", show_default=False)] = "",
    model: Annotated[str | None, Option(metavar="NAME", help="A model or an alias.")] = None,
    key_allow: Annotated[
        list[str] | None,
        Option(metavar="MODEL", help="An entry of the API key's allow-list; '' for none. Repeatable."),
    ] = None,
) -> None:
    """Show a decision, its rules and the team's limits. Exits 1 if the model is denied."""
    if not (team or user):
        raise Invalid("give --team, --user or both")
    if source.server and paths:
        raise Invalid("give either --server or policy paths, not both")
    if not source.server and (source.tls_ca or source.tls_cert or source.tls_key or source.tls_server_name):
        raise Invalid("the --tls options need --server")
    key = list(filter(None, key_allow)) if key_allow else None
    question = team, user, key, _ANY_MODEL if model is None else model
    found = _from_server(source, *question) if source.server else _from_files(_load(source, paths or []), *question)
    if source.as_json:
        rules = [
            {"rule": rule.rule, "location": rule.location, "allow": found.allow_lists.get(rule.rule)}
            for rule in found.answer.trace
        ]
        answers = {"allows": found.answer if model else None, "team_limits": found.limits}
        print_json({**answers, "rules": rules, "models": found.models, "limit_origins": found.origins})
    else:
        _print_access(access.Caller(team, user), model, found)
        _print_limits(team, found)
    if model and not found.answer.allowed:
        raise Exit(FINDINGS)


def _load(source: _Source, paths: list[str]) -> "Setup":
    from pdp.authoring.setup import inputs_of, load

    inputs = inputs_of(paths, source.config)
    with needing_valid_files(source.as_json, inputs.config_file), progress() as show:
        setup = load(inputs, os.environ, show)
    warn(setup.warnings)
    return setup


def _from_server(remote: Remote, team: str, user: str, key: list[str] | None, model: str) -> _Explanation:
    caller = pb.Caller(team=team, user=user, key_allow=None if key is None else pb.ModelList(models=key))
    try:
        answer = remote.call("Allows", pb.AllowsRequest(caller=caller, model=model, explain=True))
        limits = remote.call("TeamLimits", pb.TeamLimitsRequest(team=team)) if team else None
    except (PdpError, OSError) as error:
        print(f"pdp: {error}", file=sys.stderr)
        raise Exit(UNANSWERED) from None
    return _Explanation(answer, limits, {}, None, {})


def _from_files(setup: "Setup", team: str, user: str, key: list[str] | None, model: str) -> _Explanation:
    from pdp.authoring.explain import allow_lists, limit_origins, usable_models
    from pdp.engine.wire import limits_message

    snapshot = setup.snapshot
    caller = access.identify(snapshot, team, user, key)
    allowed, reason, resolved, denied_by = access.allows(snapshot, caller, model)
    answer = pb.AllowsResponse(
        allowed=allowed,
        reason=pb.Reason.ValueType(reason),
        model=resolved,
        denied_by=denied_by,
        snapshot=snapshot.id,
    )
    for rule in access.matching_rules(snapshot, caller):
        answer.trace.add(rule=rule.id, allows=rule.permits(resolved), location=location(rule.file, rule.line))
    limits = limits_message(snapshot.team_limits(team), snapshot.id, database_read=False) if team else None
    origins = limit_origins(setup, caller.team) if team else {}
    return _Explanation(answer, limits, allow_lists(setup, caller), usable_models(snapshot, caller), origins)


def _print_access(caller: access.Caller, model: str | None, found: _Explanation) -> None:
    answer, reason = found.answer, access.Reason(found.answer.reason)
    who = " in ".join(f"{kind} {name!r}" for kind, name in (("user", caller.user), ("team", caller.team)) if name)
    if model and answer.allowed:
        print(f"ALLOWED: {who} may use model {answer.model!r}.")
    elif model or reason is access.Reason.TEAM_SUSPENDED:
        print(
            "DENIED:", access.denial_message(caller, access.Verdict(False, reason, answer.model, answer.denied_by))
        )
    elif found.models is not None:
        print(f"Models of {who}: {'any' if found.models == [_ANY_MODEL] else ', '.join(found.models) or 'none'}")
    else:
        print(f"Model rules of {who}:")
    if model and model != answer.model:
        print(f"{model!r} stands for {answer.model!r}.")
    if reason is access.Reason.NO_POLICY:
        print(f"No modelAccess rule matches, and ungoverned is {'allow' if answer.allowed else 'deny'}.")
    if answer.trace:
        print()
        columns = {
            "RULE": [rule.rule for rule in answer.trace],
            "ANSWER": ["allows" if rule.allows else "denies" for rule in answer.trace] if model else [],
            "ALLOW-LIST": [", ".join(entries) for entries in found.allow_lists.values()],
            "LOCATION": [rule.location for rule in answer.trace],
        }
        shown = {heading: cells for heading, cells in columns.items() if cells}
        print_table(list(shown), zip(*shown.values(), strict=True))


def _print_limits(team: str, found: _Explanation) -> None:
    from pdp.authoring.diff_report import LIMIT_LABELS, limit_amount

    if found.limits is None:
        return
    rows = []
    for name, field in _LIMIT_FIELDS.items():
        limit, origin = getattr(found.limits, field), found.origins.get(name, {})
        if limit.value:
            layer = limit.source + (f" at {origin['location']}" if origin else "")
            if origin.get("replaces"):
                layer += f", replacing the config's {limit_amount(name, origin['replaces'])}"
            effect = "blocks" if limit.on_exceeded == pb.ON_EXCEEDED_BLOCK else "warns"
            rows.append((LIMIT_LABELS[name], limit_amount(name, limit.value), effect, layer))
    print()
    print_table(["LIMIT", "VALUE", "PAST IT", "FROM"], rows, empty=f"Team {team!r} has no limits.")
    if found.limits.database_unread:
        print("\nThe database was not read. A record of the team there would replace its entry in the config.")
