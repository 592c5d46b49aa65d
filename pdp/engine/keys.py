"""Callers that come as an API key, or with a team's id.

Before a method sees a request, its key is replaced by the caller that the key stands for. So nothing further in
knows of keys, and no secret can reach a log. A bad key is a denial and not an error, since a gateway may let a call
through when its question is not answered. A team's id is replaced in the same place, by the team that has it.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from pdp.core.errors import Invalid, PdpError, Unavailable
from pdp.core.keys import PREFIX, ApiKey, BadKey
from pdp.core.names import check_user
from pdp.engine import records
from pdp.engine.methods import Method, Waiting, then
from pdp.engine.recorder import Recorder
from pdp.live.state import State
from pdp.v1 import decision_pb2 as pb
from pdp.v1 import meter_pb2

_UNREAD = "API keys cannot be checked, because the database has not been read since this sidecar started."


class _Pending(Exception):
    """The key may be one that was made a moment ago, and the database is being read."""

    def __init__(self, read: Future[None]) -> None:
        self.read = read

    def then(self, method: Method, answer: Callable[[], Any]) -> Any:
        """The answer after the read, or a Future of it if the method has no thread to wait on."""
        if method.pace is Waiting.BLOCKS:
            self.read.result()
            return answer()
        return then(self.read, lambda _: answer())


class KeyChecker:
    def __init__(self, state: State, recorder: Recorder) -> None:
        self._holder = state.holder
        self._keeper = state.keys
        self._sightings = state.sightings
        self._time = state.clock.time
        self._zone = state.holder.snapshot.deployment.timezone
        self._recorder = recorder

    def caller_for(self, credentials: Sequence[str], user: str = "") -> pb.Caller | Future[pb.Caller]:
        """From every credential of an HTTP request, and the user that it names. Raises BadKey or Unavailable."""
        try:
            return self._best_of(credentials, user, may_wait=True)
        except _Pending as pending:
            return then(pending.read, lambda _: self._best_of(credentials, user, may_wait=False))

    def identify(self, caller: pb.Caller, may_wait: bool = False, only_asking: bool = False) -> None:
        """Replace the caller's key, or its team's id, by what it stands for."""
        if not (secret := caller.key):
            caller.team = self._sightings.team(caller.team_id, caller.team, remember=not only_asking)
            return
        # Most are a key alone, which their size tells sooner: any field takes two bytes more than its text.
        if caller.ByteSize() >= len(secret) + 4 and (
            caller.team or caller.team_id or caller.groups or caller.key_id or caller.HasField("key_allow")
        ):
            raise Invalid("caller.key gives the team, groups, key_allow and key_id, so leave those out")
        _fill(caller, self._checked(secret, may_wait))

    def taking_keys(self, method: Method) -> Method:
        """The same method, for requests whose callers may be keys."""
        fields, call = method.request.DESCRIPTOR.fields_by_name, method.call
        if "caller" in fields:

            def with_key(request: Any) -> Any:
                caller = request.caller
                return self._one(method, request, caller) if caller.key or caller.team_id else call(request)

        elif "questions" in fields or "question" in fields:

            def with_key(request: Any) -> Any:
                has_keys = any(map(_is_indirect, _questions(request)))
                return self._many(method, request) if has_keys else call(request)

        else:
            return method
        return replace(method, call=with_key)

    def _one(self, method: Method, request: Any, caller: pb.Caller, may_wait: bool = True) -> Any:
        try:
            self.identify(caller, may_wait, method.name in ("Standing", "Explain"))
        except (BadKey, Unavailable) as error:
            return self._denial(method.name, request, error)
        except _Pending as pending:
            return pending.then(method, partial(self._one, method, request, caller, False))
        return method.call(request)

    def _many(self, method: Method, request: Any, may_wait: bool = True) -> Any:
        """A question with a bad key is asked with no caller, which costs nothing, and its answer is replaced."""
        failures: dict[int, PdpError] = {}
        for index, question in enumerate(questions := _questions(request)):
            if _is_indirect(question):
                try:
                    self.identify(question.allows.caller, may_wait)
                except PdpError as error:
                    failures[index] = error
                except _Pending as pending:
                    return pending.then(method, partial(self._many, method, request, False))
        for index in failures:
            questions[index].allows.caller.Clear()
        response = method.call(request)
        answers = response.answers if isinstance(request, pb.DecideRequest) else [response.answer]
        for index, failure in failures.items():
            if isinstance(failure, Invalid):
                answers[index].error.message = str(failure)
            else:
                answers[index].allows.CopyFrom(self._denial("Allows", questions[index].allows, failure))
        return response

    def _checked(self, secret: str, may_wait: bool) -> ApiKey:
        keys, now = self._holder.keys, self._time()
        try:
            key = keys.check(secret, now, self._zone)
        except BadKey:
            if may_wait and keys.may_be_newer(secret, now) and (read := self._keeper.read_early()):
                raise _Pending(read) from None
            if keys.revision is None:
                raise Unavailable(_UNREAD) from None
            raise
        self._keeper.used[key.id] = now
        return key

    def _best_of(self, credentials: Sequence[str], user: str, may_wait: bool) -> pb.Caller:
        """An agent may send a provider's key that is left in its environment, beside ours."""
        if not (given := list(dict.fromkeys(filter(None, credentials)))):
            raise BadKey("key_unknown", "This gateway needs an API key, and the request has none.")
        good, faults = [], []
        for secret in [each for each in given if each.startswith(PREFIX)] or given[:1]:
            try:
                good.append(self._checked(secret, may_wait))
            except BadKey as fault:
                faults.append(fault)
        if not good:
            raise max(faults, key=lambda fault: fault.key is not None)
        if len({key._replace(id="", until=0, self_made=False) for key in good}) > 1:
            raise BadKey("key_unknown", f"The request has API keys for different callers: {_ids(good)}. Send one.")
        return _fill(pb.Caller(user=user), good[0])

    def _denial(self, method: str, request: Any, error: PdpError) -> Any:
        snapshot = self._holder.snapshot
        label, key = (error.reason, error.key) if isinstance(error, BadKey) else ("database_unavailable", None)
        reason = pb.Reason.Value(f"REASON_{label.upper()}")
        if method != "Standing":
            caller = pb.Caller(team=key.team, user=key.user, key_id=key.id) if key else pb.Caller()
            self._recorder.record(snapshot, records.of_caller(snapshot, method, False, label, caller))
        if method == "Allows":
            return pb.AllowsResponse(reason=reason, model=request.model, snapshot=snapshot.id)
        if method == "FilterModels":
            return pb.FilterModelsResponse(snapshot=snapshot.id)
        status = 401 if isinstance(error, BadKey) else 503
        refusal = meter_pb2.AdmitResponse(
            reason=reason, http_status=status, message=str(error), snapshot=snapshot.id
        )
        return refusal if method == "Admit" else meter_pb2.StandingResponse(admission=refusal, snapshot=snapshot.id)


def _fill(caller: pb.Caller, key: ApiKey) -> pb.Caller:
    """The user that a gateway gives is believed only for a key that acts for users."""
    key_id, team, user, groups, models, tags, acts_for_users, _, _, _ = key
    caller.user = check_user(caller.user, "the user") if acts_for_users and caller.user else user
    caller.key, caller.key_id, caller.team = "", key_id, team
    if groups:
        caller.groups.extend(groups)
    if tags:
        caller.tags.update(tags)
    if models is not None:
        caller.key_allow.SetInParent()
        caller.key_allow.models.extend(models)
    return caller


def _is_indirect(question: pb.Question) -> bool:
    caller = question.allows.caller
    return bool(caller.key or caller.team_id)


def _questions(request: Any) -> Sequence[pb.Question]:
    return request.questions if isinstance(request, pb.DecideRequest) else [request.question]


def _ids(keys: Sequence[ApiKey]) -> str:
    return " and ".join(key.id for key in keys)
