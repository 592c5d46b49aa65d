"""WhyService. `pdp why` and the admin API both answer from here.

What a reader may see is decided on the judge's data, before any sentence is made.
"""

from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from pdp.core import access
from pdp.core.counters import Counter, Unit, dollars
from pdp.core.errors import Invalid
from pdp.core.metering import wording
from pdp.core.metering.admission import Admission, NoPrice, NoRoom, Withheld
from pdp.core.names import quoted
from pdp.core.overrides import Override
from pdp.core.remedies import Step, remedies, suspensions_of
from pdp.core.snapshot import Snapshot
from pdp.core.trial import Trial, concerning
from pdp.engine import meter_wire, wire
from pdp.engine.metering import Metering
from pdp.engine.methods import blocks
from pdp.live import acquaintance
from pdp.live.standing import standing
from pdp.live.state import State
from pdp.v1 import decision_pb2, meter_pb2
from pdp.v1 import reports_pb2 as pb

# Stands for a person whom the reader may not know of, so that the answer cannot depend on who that is.
_NEWCOMER = "(someone new)"
_MOST_TEAMS = 20

# Whether the reader sees a team. None is what spans teams.
Sees = Callable[[str | None], bool]


class Explained(NamedTuple):
    response: pb.ExplainCallerResponse
    trial: Trial
    # With no model in the question: the limits that refuse only some models.
    refusing_some: dict[Counter, Admission]
    database_answers: bool


class Why:
    def __init__(self, state: State, metering: Metering) -> None:
        self._state = state
        self._metering = metering

    @blocks
    def Explain(self, request: pb.ExplainCallerRequest) -> pb.ExplainCallerResponse:
        return self.explain(request, lambda _: True).response

    def explain(self, request: pb.ExplainCallerRequest, sees: Sees) -> Explained:
        if request.caller.key or request.caller.team_id:
            raise Invalid("name the caller by its team, user and groups, not by a key or a team's id")
        state = self._state
        caller = wire.caller_of(state.holder.snapshot, request.caller)
        known = acquaintance.of(state, caller, sees)
        teams = known.teams[:_MOST_TEAMS] if request.any_team and not caller.team else []
        user = (
            request.caller.user if sees(None) or teams or caller.team in known.teams else caller.user and _NEWCOMER
        )
        answers = [
            self._in_team(request, team, user, sees, known.failure) for team in teams or [request.caller.team]
        ]
        found = next((each for each in answers if not each.response.admission.allowed), answers[0])
        response = found.response
        response.other_teams.extend(each.response.team for each in answers if each is not found)
        response.unknown_team, response.unknown_user = known.unknown_team, known.unknown_user
        response.doubts.extend(acquaintance.doubts(state.holder.snapshot, request.caller, caller, known))
        response.doubts.extend(
            acquaintance.left_out(state.holder.keys, found.trial.snapshot, found.trial.request.caller)
        )
        if user == _NEWCOMER:
            response.doubts.append("This is the answer for someone who is new to the team.")
        return found

    def _in_team(
        self, request: pb.ExplainCallerRequest, team: str, user: str, sees: Sees, failure: str
    ) -> Explained:
        state, question = self._state, _question(request, team, user)
        snapshot, files, stored = state.holder.basis()
        asked, zone = self._metering.question(snapshot, question), snapshot.deployment.timezone
        whole, figures, outage = standing(state.meter, state.database, snapshot, asked, request.credential, failure)
        readings = state.readings.of(request.credential)
        trial = Trial(
            snapshot, files, concerning(stored, asked.caller), asked, figures, readings, state.meter.now()
        )
        admission, some = _cut(whole, sees), _refusing_some(trial, sees) if whole.allowed else {}
        response = pb.ExplainCallerResponse(
            admission=meter_wire.admit_response(admission._replace(limits=()), snapshot),
            answer=_answer(trial, admission, _most(whole, bool(request.model)), list(some)),
            access=access_message(snapshot, asked.caller, asked.models[0].restricted, traced=True)
            if asked.models
            else None,
            limits=[pb.Budget(standing=meter_wire.standing_message(each)) for each in admission.listed_limits],
            team=asked.caller.team,
            notes=_notes(trial, whole, sees),
        )
        for counter, refusal in some.items():
            response.notes.append(f"Blocked on {', '.join(counter.scope.models)}: {wording.refusal(refusal, zone)}")
        if outage:
            response.admission.warnings.append(outage)
            response.notes.append("`pdp status` shows why the database fails. No remedy can be tried without it.")
        elif not whole.allowed:
            found = remedies(trial, lambda counter: sees(counter.scope.team) and counter.scope.user != _NEWCOMER)
            response.remedies.extend(map(_remedy, found))
        return Explained(response, trial, some, not outage)


def access_message(
    snapshot: Snapshot, caller: access.Caller, model: str, traced: bool = False
) -> decision_pb2.AllowsResponse:
    """As Allows answers, but it is not a decision to count or log."""
    rules = access.matching_rules(snapshot, caller) if traced else ()
    return wire.allows_message(access.allows(snapshot, caller, model), snapshot.id, rules)


def _question(request: pb.ExplainCallerRequest, team: str, user: str) -> meter_pb2.StandingRequest:
    question = meter_pb2.StandingRequest(
        caller=request.caller,
        model=request.model,
        estimate=request.estimate,
        credential=request.credential,
        provider=request.provider,
    )
    question.caller.team, question.caller.user = team, user
    # With no cost given, the sidecar prices the call, as it does for Envoy: a model may be free, or have no price.
    if request.model and {field.name for field, _ in request.estimate.ListFields()} <= {"tokens"}:
        question.estimate.input_tokens = request.estimate.tokens
    return question


def _cut(admission: Admission, sees: Sees) -> Admission:
    """A limit that spans teams would give away what the others spend."""
    match cause := admission.cause:
        case NoRoom(state, _) if not sees(state.counter.scope.team):
            personal = (state.counter, state.limit.value) if state.counter.scope.user else None
            cause = Withheld(state.limit.admin_contact, state.resets_at, personal)
        case NoPrice(model, budget) if budget and not sees(budget.counter.scope.team):
            cause = NoPrice(model, None)
    return admission._replace(
        cause=cause,
        warnings=tuple(each for each in admission.warnings if sees(each.counter.scope.team)),
        limits=tuple(each for each in admission.limits if sees(each.counter.scope.team)),
    )


def _refusing_some(trial: Trial, sees: Sees) -> dict[Counter, Admission]:
    claims = () if trial.request.models else trial.plan.claims
    counters = [claim.key.counter for claim in claims if claim.limit and claim.key.counter.scope.models]
    judged = {counter: trial.admission_on(counter) for counter in counters}
    return {counter: _cut(admission, sees) for counter, admission in judged.items() if not admission.allowed}


def _most(admission: Admission, has_model: bool) -> int | None:
    """The dearest estimate that fits. It counts limits that the reader may not see, since those refuse too."""
    caps = (each for each in admission.limits if each.limit.blocks and each.counter.unit is Unit.MICRO_USD)
    return min((each.left for each in caps if has_model or not each.counter.scope.models), default=None)


def _answer(trial: Trial, admission: Admission, most: int | None, refusing_some: list[Counter]) -> str:
    if not admission.allowed:
        return (
            f"BLOCKED ({admission.http_status}): {wording.refusal(admission, trial.snapshot.deployment.timezone)}"
        )
    caller, models = trial.request.caller, trial.request.models
    what = f"may use model {quoted(models[0].name)}" if models else "has room under every limit"
    if blocked := sorted({model for counter in refusing_some for model in counter.scope.models}):
        what = f"is blocked on {', '.join(blocked)}, and has room on other models"
    # A hard cap with a little left still refuses real calls, since a gateway reserves their estimates.
    return f"ALLOWED: {caller} {what}" + (
        "." if most is None else f", for a call estimated at up to {dollars(most)}."
    )


def _notes(trial: Trial, admission: Admission, sees: Sees) -> Iterator[str]:
    """Who made each obstacle that an operator made, why, and until when."""

    def told(override: Override) -> str:
        zone = trial.snapshot.deployment.timezone
        lasts = "has no end" if override.until == inf else f"ends on {wording.moment(override.until, zone)}"
        reason = f": {override.comment}" if override.comment else "."
        made = f" It was set by {override.created_by}{reason}" if sees(override.scope.team) else ""
        return f"The {override} (override {override.id}) {lasts}.{made}"

    for suspension in suspensions_of(trial):
        place = "its record" if trial.request.caller.team in trial.stored.teams else "the config file"
        yield told(suspension) if suspension else f"The team is suspended in {place}, with no end."
    limit, override = admission.refusing_limit, trial.override_named(admission.denied_by)
    if limit and override and sees(limit.counter.scope.team):
        yield told(override)
    if admission.reason is access.Reason.UNPRICED:
        yield "A gateway that works out the cost itself is not refused. To ask as one, give the estimated cost."


def _remedy(steps: tuple[Step, ...]) -> pb.Remedy:
    first, *others = (pb.Remedy(text=text, command=command) for text, command in steps)
    first.then.extend(others)
    return first
