"""An explanation from a running sidecar."""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from pdp.authoring.diff_data import TEAM_LIMITS
from pdp.authoring.explain import ANY_MODEL, Binding, Explanation, WrittenRule
from pdp.core.limits import Limit
from pdp.v1 import decision_pb2 as pb


def from_server(call: Callable[[str, Message], Any], caller: pb.Caller, model: str | None) -> Explanation:
    answer = call(
        "Allows", pb.AllowsRequest(caller=caller, model=ANY_MODEL if model is None else model, explain=True)
    )
    team_limits = call("TeamLimits", pb.TeamLimitsRequest(team=caller.team)) if caller.team else None
    rules = [WrittenRule(rule.rule, rule.location) for rule in answer.trace]
    return Explanation(answer, team_limits, rules, _reported(team_limits) if team_limits else [])


def _reported(team_limits: pb.TeamLimitsResponse) -> list[Binding]:
    bindings = []
    for (measure, hard_cap), name in TEAM_LIMITS.items():
        limit = getattr(team_limits, f"{name}_micro_usd" if name in ("budget", "hard_cap") else name)
        if limit.value and not (hard_cap and limit == team_limits.budget_micro_usd):
            blocks = limit.on_exceeded == pb.ON_EXCEEDED_BLOCK
            bindings.append(Binding(measure, hard_cap, Limit(limit.value, blocks, limit.source, False)))
    return bindings
