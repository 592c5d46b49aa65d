"""Why a caller is blocked."""

from functools import partial

from pdp.core import access
from pdp.core.bounds import bounds_for
from pdp.core.reports import Query, days_asked
from pdp.core.roles import Actor
from pdp.core.snapshot import Snapshot
from pdp.engine import meter_wire, wire
from pdp.engine.why import access_message
from pdp.server.admin.base import AdminCalls, for_viewers
from pdp.server.admin.budgets import add_forecasts
from pdp.store import reports
from pdp.v1 import reports_pb2 as pb
from pdp.v1.decision_pb2 import Reason


class WhyCalls(AdminCalls):
    @for_viewers
    def ExplainCaller(self, request: pb.ExplainCallerRequest, actor: Actor) -> pb.ExplainCallerResponse:
        if request.caller.team or not request.any_team:
            actor.must_see(wire.caller_of(self._state.holder.snapshot, request.caller).team)
        response, trial, refusing_some, database_answers = self._engine.why.explain(request, actor.sees)
        actor.must_see(response.team)
        snapshot, caller = trial.snapshot, trial.request.caller
        lists = (each for rule in access.rules_about(snapshot, caller) for each in (rule.allow, rule.deny) if each)
        models = {*snapshot.aliases.values(), *snapshot.prices}.union(*(each.models for each in lists))
        if database_answers:
            self._add_forecasts(response, snapshot, caller)
            models.update(self._models_used(caller))
        for model in sorted(models - {""}):
            response.models.append(answer := access_message(snapshot, caller, model))
            for counter, refusal in refusing_some.items():
                if answer.allowed and counter.scope.covers_model(snapshot.catalog.resolve(model)):
                    response.models[-1].allowed, response.models[-1].reason = (
                        False,
                        Reason.ValueType(refusal.reason),
                    )
        return response

    def _add_forecasts(self, response: pb.ExplainCallerResponse, snapshot: Snapshot, caller: access.Caller) -> None:
        add_forecasts(self._budgets, self._database, response.limits, self._now, self._today)
        warning = {bound.counter: bound.warn.value for bound in bounds_for(snapshot, caller, None) if bound.warn}
        for each in response.limits:
            if (soft := warning.get(meter_wire.counter_of(each.standing), 0)) < each.standing.value:
                each.warns_at = soft

    def _models_used(self, caller: access.Caller) -> list[str]:
        user = None if caller.team else caller.user
        query = Query(("model",), *days_asked("", "", "", self._today), frozenset([caller.team]), user)
        return [row.model for row in self._database.read(partial(reports.recorded, query=query))]
