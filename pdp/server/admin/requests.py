"""Asking for more budget, and answering."""

from functools import partial
from operator import itemgetter

from sqlalchemy import Connection

from pdp.core import asking
from pdp.core.asking import MOST_MICRO_USD, BudgetRequest, Grantable, RequestState
from pdp.core.bounds import bounds_for
from pdp.core.counters import Window, dollars
from pdp.core.errors import Forbidden, Invalid, NotFound, Stale
from pdp.core.names import check_comment, check_user
from pdp.core.overrides import Override
from pdp.core.periods import midnight, period_of
from pdp.core.roles import Actor, Person
from pdp.core.rules import Subject
from pdp.engine import wire
from pdp.server.admin.base import for_people, for_viewers, page_of
from pdp.server.admin.own import OwnCalls, person_of
from pdp.store import overrides, requests
from pdp.store.requests import RequestFilter
from pdp.v1 import self_service_pb2 as pb


class RequestCalls(OwnCalls):
    @for_people
    def AskForMore(self, request: pb.AskForMoreRequest, actor: Actor) -> pb.AskForMoreResponse:
        draft = self._request_of(request, person_of(actor))

        def add(connection: Connection) -> BudgetRequest:
            added = requests.add(connection, actor.subject, draft)
            self._watch.tell(connection, added.team, added.alert(self._sign_ins.console_url))
            return added

        added = self._database.write(add, serializable=True)
        self._watch.wake_outboxes()
        return pb.AskForMoreResponse(request=_message(added))

    @for_people
    @for_viewers
    def ListRequests(self, request: pb.ListRequestsRequest, actor: Actor) -> pb.ListRequestsResponse:
        wanted = RequestFilter(
            teams=None if actor.sees(None) else actor.teams,
            reader=actor.person.user if actor.person else "",
            user=request.user and check_user(request.user, "user"),
            only_open=not request.ended,
        )
        found, token = self._database.read(partial(requests.listing, wanted=wanted, page=page_of(request.page)))
        return pb.ListRequestsResponse(requests=map(_message, found), next_page_token=token)

    @for_people
    @for_viewers
    def GetRequest(self, request: pb.GetRequestRequest, actor: Actor) -> pb.GetRequestResponse:
        def read(connection: Connection) -> pb.GetRequestResponse:
            asked = _visible(connection, request.id, actor)
            if asked.state is not RequestState.OPEN:
                return pb.GetRequestResponse(request=_message(asked))
            most, obstacle, limit = self._grantable(connection, asked, actor)
            return pb.GetRequestResponse(
                request=_message(asked),
                may_decline=actor.manages(asked.team, asked.user),
                most_micro_usd=most,
                obstacle=obstacle if most < asked.micro_usd else "",
                limit_micro_usd=limit,
            )

        return self._database.read(read)

    @for_people
    def AnswerRequest(self, request: pb.AnswerRequestRequest, actor: Actor) -> pb.AnswerRequestResponse:
        comment = check_comment(request.comment)
        if request.HasField("micro_usd") and not request.approve:
            raise Invalid("an amount goes only with an approval")

        def answer(connection: Connection) -> tuple[BudgetRequest, Override | None]:
            asked = _visible(connection, request.id, actor)
            if not actor.manages(asked.team, asked.user):
                raise Forbidden("only a lead of the person's team, or an admin, can answer it")
            if asked.state is not RequestState.OPEN:
                raise Stale(
                    f"request {asked.id} is {asked.state} already"
                    + f", by {asked.answered_by}" * bool(asked.answered_by)
                )
            if not request.approve:
                state = RequestState.WITHDRAWN if actor.is_user(asked.user) else RequestState.DECLINED
                return requests.answer(
                    connection, actor.subject, asked._replace(state=state, comment=comment)
                ), None
            amount = _checked(request.micro_usd) if request.HasField("micro_usd") else asked.micro_usd
            override = self._raise(connection, asked, amount, actor)
            approved = asked._replace(
                state=RequestState.APPROVED,
                comment=comment,
                granted_micro_usd=amount,
                by_lead=not actor.super_admin,
                override_id=override.id,
            )
            return requests.answer(connection, actor.subject, approved), override

        # Serializable, so that two servers cannot both answer one request, add to one budget or use one allowance.
        with self._resolver.writing() as stored:
            answered, added = self._database.write(answer, serializable=True)
            if added:
                self._resolver.put_in_force(overrides=(*stored.overrides, added))
        return pb.AnswerRequestResponse(
            request=_message(answered),
            limit_micro_usd=added.value if added else 0,
            propagation_bound_seconds=self._resolver.ttl,
        )

    def _request_of(self, request: pb.AskForMoreRequest, person: Person) -> BudgetRequest:
        amount, reason = _checked(request.micro_usd), asking.check_reason(request.reason)
        snapshot, named = self._state.holder.snapshot, asking.limit_in(request.limit)
        blocking = [
            (limit.value, counter, sent)
            for sent in self._callers_of(person, named)
            for counter, limit, _ in bounds_for(snapshot, wire.caller_of(snapshot, sent), None)
            if limit and limit.blocks and asking.can_be_raised(counter) and asking.limit_query(counter) == named
        ]
        if not blocking:
            raise NotFound("that is not a budget that blocks your calls")
        # An approval sets the budget for all of the person's keys, so it must start from the largest.
        _, counter, sent = max(blocking, key=itemgetter(0))
        caller, scope = wire.caller_of(snapshot, sent), counter.scope
        groups = tuple(each for each in sent.groups if any(snapshot.groups.meant_by([each])))
        until = period_of(counter.window, self._today).ends_at(snapshot.deployment.timezone)
        draft = BudgetRequest(person.user, caller.team, groups, counter, amount, reason, until)
        limits = {asking.standing_limit(snapshot, each, counter) for each in (caller, draft.caller(snapshot))}
        if len(limits) > 1 or Subject(scope.team or "", scope.user or "", scope.group) in caller.inexact:
            raise Invalid("an approval could not raise it: your sign-in spells a name unlike the rules")
        return draft

    def _grantable(self, connection: Connection, asked: BudgetRequest, actor: Actor) -> Grantable:
        """By the database's overrides, which may be newer than this server's."""
        snapshot = self._state.holder.snapshot
        began = midnight(period_of(Window.MONTH, self._today).first_day, snapshot.deployment.timezone)
        in_force, _ = overrides.read_all(connection)
        earlier = requests.approved(connection, asked.user, began)
        return asking.grantable(snapshot, asked, actor, in_force.values(), earlier, began)

    def _raise(self, connection: Connection, asked: BudgetRequest, amount: int, actor: Actor) -> Override:
        most, obstacle, limit = self._grantable(connection, asked, actor)
        if amount > most:
            raise Forbidden(obstacle)
        scope, unit, window = asked.counter
        why = f"Request {asked.id} by {asked.user}: {asked.reason}"
        raised = Override(scope, asked.until, unit, window, limit + amount, comment=why)
        return overrides.add(connection, actor.subject, raised)


def _checked(micro_usd: int) -> int:
    if not 0 < micro_usd <= MOST_MICRO_USD:
        raise Invalid(f"the amount must be above $0 and at most {dollars(MOST_MICRO_USD)}")
    return micro_usd


def _visible(connection: Connection, request_id: int, actor: Actor) -> BudgetRequest:
    if (found := requests.find(connection, request_id)) is None or not found.is_seen_by(actor):
        raise NotFound(f"there is no request {request_id}" + " that you may see" * (not actor.sees(None)))
    return found


def _message(request: BudgetRequest) -> pb.BudgetRequest:
    return pb.BudgetRequest(
        id=request.id,
        user=request.user,
        team=request.team,
        description=request.description,
        micro_usd=request.micro_usd,
        reason=request.reason,
        created_at=wire.timestamp(request.created_at),
        until=wire.timestamp(request.until),
        state=pb.RequestState.Value(f"REQUEST_STATE_{request.state.name}"),
        answered_by=request.answered_by,
        answered_at=None if request.answered_at is None else wire.timestamp(request.answered_at),
        comment=request.comment,
        granted_micro_usd=request.granted_micro_usd,
        override_id=request.override_id,
    )
