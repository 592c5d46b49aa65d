"""Why a caller is blocked, and what would lift the block. `pdp why` and the admin API both answer from here."""

import shlex
from collections.abc import Iterator

from pdp.core.counters import dollars
from pdp.core.names import quoted
from pdp.engine.meter_wire import counter_of
from pdp.v1 import decision_pb2, meter_pb2
from pdp.v1.meter_pb2 import LimitStanding, StandingRequest, StandingResponse
from pdp.v1.reports_pb2 import Budget, ExplainCallerResponse, Remedy

_RATE_FLAGS = {meter_pb2.UNIT_REQUESTS: "--rpm", meter_pb2.UNIT_TOKENS: "--tpm"}
_GENERAL_REMEDIES = {
    decision_pb2.REASON_NO_POLICY: Remedy(text="Add a modelAccess rule that allows the model to this caller."),
    decision_pb2.REASON_KEY_DENIES: Remedy(text="Add the model to the API key's allow-list, in the gateway."),
    decision_pb2.REASON_UNPRICED: Remedy(text="Give the model a price under `models` in the config file."),
    decision_pb2.REASON_USAGE_CAP: Remedy(text="Wait for the window, or raise its cap:", command="pdp admin caps"),
    decision_pb2.REASON_DATABASE_UNAVAILABLE: Remedy(text="See why the database fails:", command="pdp status"),
    decision_pb2.REASON_LIMIT_HELD: Remedy(text="Wait a few seconds, for calls in flight to end."),
}


def explained(
    question: StandingRequest, standing: StandingResponse, access: decision_pb2.AllowsResponse
) -> ExplainCallerResponse:
    """`access` is the answer of Allows, with its trace, for the question's model or else for ANY_MODEL."""
    return ExplainCallerResponse(
        admission=standing.admission,
        answer=answer(question, standing),
        access=access if question.model else None,
        limits=[Budget(standing=limit) for limit in standing.limits],
        remedies=[] if standing.admission.allowed else _remedies(question, standing, access),
    )


def answer(question: StandingRequest, standing: StandingResponse) -> str:
    admission, caller = standing.admission, question.caller
    if not admission.allowed:
        return f"BLOCKED ({admission.http_status}): {admission.message}"
    names = ("user", caller.user), ("team", caller.team)
    who = " in ".join(f"{kind} {quoted(name)}" for kind, name in names if name)
    what = f"may use model {quoted(question.model)}" if question.model else "has room under every limit"
    # A hard cap with a little left still refuses real calls, since a gateway reserves their estimates.
    left = [each.remaining for each in standing.limits if _blocks(each) and each.unit == meter_pb2.UNIT_MICRO_USD]
    return f"ALLOWED: {who} {what}" + (f", for a call estimated at up to {dollars(min(left))}." if left else ".")


def _remedies(
    question: StandingRequest, standing: StandingResponse, access: decision_pb2.AllowsResponse
) -> Iterator[Remedy]:
    """For every obstacle, so that lifting the first does not only uncover the next."""
    admission = standing.admission
    if admission.reason in _GENERAL_REMEDIES:
        yield _GENERAL_REMEDIES[admission.reason]
    if access.reason in (decision_pb2.REASON_TEAM_SUSPENDED, decision_pb2.REASON_USER_SUSPENDED):
        lifting = _removal(access.denied_by) or _command("teams", "set", question.caller.team, "--no-suspended")
        yield Remedy(text="End the suspension:", command=lifting)
    for rule in access.trace if question.model else ():
        if not rule.allows:
            yield Remedy(text=f"Let rule {rule.rule} allow model {quoted(access.model)}, at {rule.location}.")
    refusing = {limit.description for limit in admission.limits}
    for limit in standing.limits:
        if _blocks(limit) and (limit.description in refusing or limit.remaining < _wanted(limit, question)):
            yield from _ways_past(limit, question.estimate)


def _wanted(limit: LimitStanding, question: StandingRequest) -> int:
    """What the call needs to be left. Even one with no estimate needs something."""
    if not limit.HasField("resets_at") or (limit.scope.models and not question.model):
        return 1
    return max(
        1, question.estimate.micro_usd if limit.unit == meter_pb2.UNIT_MICRO_USD else question.estimate.tokens
    )


def _ways_past(limit: LimitStanding, estimate: meter_pb2.Usage) -> Iterator[Remedy]:
    whose, money = _scope_flags(limit.scope), limit.unit == meter_pb2.UNIT_MICRO_USD
    # That command takes the team without a flag.
    adjusted = whose[1:] if limit.scope.team and whose else whose or ["--everyone"]
    for amount, kind, cause in (
        (limit.forfeited, "forfeited", "by a sidecar that stopped reporting"),
        (limit.estimated, "estimated", "for calls whose usage never arrived"),
    ):
        if amount:
            text = f"Release the {dollars(amount) if money else f'{amount:,} tokens'} {kind} {cause}:"
            yield Remedy(text=text, command=_command("usage", "adjust", *adjusted, f"--release-{kind}"))
    needed = limit.used + limit.forfeited + limit.held + (estimate.micro_usd if money else estimate.tokens)
    raised = max(limit.value, needed) * 5 // 4 + 1
    if whose and money:
        period, until = counter_of(limit).window.value, limit.resets_at.ToJsonString()
        flags = "--budget-usd", str(-(-raised // 10**6)), "--period", period, "--until", until
        text = f"Raise the {limit.description}, until it resets:"
        yield Remedy(text=text, command=_command("overrides", "add", *whose, *flags))
    elif whose and limit.window == meter_pb2.WINDOW_MINUTE:
        command = _command("overrides", "add", *whose, _RATE_FLAGS[limit.unit], str(raised), "--until", "2h")
        yield Remedy(text=f"Raise the {limit.description}, for two hours:", command=command)
    if removal := _removal(limit.source):
        yield Remedy(text=f"Remove the override that sets the {limit.description}:", command=removal)
    elif limit.source == "database":
        command = _command("teams", "set", limit.scope.team, "--help")
        yield Remedy(text=f"Change the {limit.description} for good, in the team's record:", command=command)
    else:
        place = f"at {limit.location}" if limit.location else "under `teams` in the config file"
        yield Remedy(text=f"Change the {limit.description} for good, {place}.")


def _scope_flags(scope: meter_pb2.Scope) -> list[str]:
    """Nothing for callers that have no team or no user, whom no flag names."""
    named = {field.name: value for field, value in scope.ListFields() if field.name != "models"}
    if "" in named.values():
        return []
    flags = [word for name, value in named.items() for word in (f"--{name}", value)] or ["--everyone"]
    return flags + [word for model in scope.models for word in ("--model", model)]


def _blocks(limit: LimitStanding) -> bool:
    return limit.on_exceeded == decision_pb2.ON_EXCEEDED_BLOCK


def _removal(source: str) -> str:
    kind, _, number = source.partition(":")
    return _command("overrides", "remove", number) if kind == "override" else ""


def _command(*words: str) -> str:
    return shlex.join(["pdp", "admin", *words])
