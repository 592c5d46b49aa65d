"""One holder's meter. The caller supplies the lock, the time and the database."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from math import inf

from pdp.core.access import Reason
from pdp.core.errors import NotFound
from pdp.core.limits import Limit
from pdp.core.metering import model_names
from pdp.core.metering.admission import Admission, LimitState, NoRoom, Overload, overloaded, refused
from pdp.core.metering.books import Books
from pdp.core.metering.calls import RATE_SHARE, Key, MeteredAs, Now, Request
from pdp.core.metering.claims import Plan, Planner
from pdp.core.metering.fitting import judge_to_fit, reserved_by
from pdp.core.metering.judge import judge_access, limits_of
from pdp.core.metering.ledger import Grants, Renewal
from pdp.core.metering.open_calls import OpenCalls, Take
from pdp.core.metering.shares import OVERDUE_SECONDS, Shares
from pdp.core.metering.tickets import MAX_OPEN_TICKETS
from pdp.core.sessions import SessionName
from pdp.core.snapshot import Snapshot

MAX_COUNTERS = 200_000
MAX_UNREPORTED = 200_000
MAX_WAITERS = 4096
# How long a request waits for calls in flight to end, before it is told that they hold the rest.
PATIENCE_SECONDS = 0.5
_LOOK_AGAIN_SECONDS = 0.05
# On the threaded listener each holds a thread, and other callers need some too.
_MOST_PATIENT = 64
_NEW_NAMES = "new model names a day from one caller"
# Looking a member up on its enum is slow enough to show in Admit.
_RATES_ONLY = MeteredAs.RATES_ONLY
_SPENT = (Reason.BUDGET_EXCEEDED, Reason.QUOTA_EXCEEDED)


@dataclass(eq=False)
class Waiter:
    """An Admit or an Extend that is not decided yet."""

    asked: Request
    # The request as it was asked, or with its estimate shrunk to fit.
    request: Request
    cap: Admission | None
    # The ticket to change, if this is an Extend.
    ticket: str
    asked_at: float
    # The counters to ask the database about.
    short: Sequence[Take] = ()
    # What it is told unless calls in flight end soon.
    held: Admission | None = None
    outcome: Admission | NotFound | None = None


class Meter:
    def __init__(self, books: Books, ticket_capacity: int = MAX_OPEN_TICKETS) -> None:
        self.books = books
        self.planner = Planner()
        self.shares = Shares(books, self.planner)
        self.calls = OpenCalls(books, self.shares, ticket_capacity)
        # For alerts: the budgets and quotas that have refused a call, with its amount.
        self.spent: dict[Key, int] = {}
        self._waiters: list[Waiter] = []
        self._model_names = model_names.ModelNames()
        self._closed = False
        self._snapshot_id = ""
        self._look_again_at = inf

    @property
    def due_at(self) -> float:
        short = (claim.key for waiter in self._waiters for claim, _, _ in waiter.short)
        return min(self._look_again_at, self.shares.due_at(short))

    @property
    def is_settled_up(self) -> bool:
        """Whether the database knows all usage, and no lease waits to be renewed or returned."""
        books = self.books
        return not (books.unsent or books.sent or books.parked or self.shares.schedule.asking)

    def admit(self, snapshot: Snapshot, request: Request, cap: Admission | None, now: Now) -> Admission | Waiter:
        """`cap` is the refusal, if the request's credential is at a usage cap."""
        if snapshot.id != self._snapshot_id:
            self._follow(snapshot, now)
        outcome, judged = self._admit(snapshot, request, cap, now, self.shares.cut_off)
        if isinstance(outcome, Admission) and outcome.allowed:
            return outcome
        if (caller := request.caller).session and len(self.shares.sessions_seen) < MAX_COUNTERS:
            self.shares.sessions_seen.add(SessionName(caller.team, caller.user, caller.session))
        return self._answer_or_wait(Waiter(request, judged, cap, "", now.monotonic), outcome, snapshot, now)

    def change(self, snapshot: Snapshot, ticket_id: str, request: Request, now: Now) -> Admission | Waiter:
        """Make the request's estimates an open call's reservation, on all of its counters or on none."""
        self._follow(snapshot, now)
        for waiter in self._waiters:
            if waiter.ticket == ticket_id:  # An earlier Extend must not undo this one later.
                waiter.asked = waiter.request = request
        outcome, judged = self._change(snapshot, ticket_id, request, now, self.shares.cut_off)
        if isinstance(outcome, Admission) and outcome.allowed:
            return outcome
        return self._answer_or_wait(Waiter(request, judged, None, ticket_id, now.monotonic), outcome, snapshot, now)

    def earlier(self, request: Request) -> str | None:
        """The ticket of the same request, while it is open."""
        caller, model = request.caller, request.models[0].name if request.models else ""
        return self.books.by_request.get((caller.team, caller.user, model, request.request_id))

    def give_up(self, overdue: Sequence[Waiter], snapshot: Snapshot, now: Now) -> None:
        """Decide these without the database, and all others too if it is the database that does not answer."""
        self.shares.cut_off |= now.monotonic - self.shares.sent_at >= OVERDUE_SECONDS
        self._decide_waiters(snapshot, now, set(overdue))

    def take_over(self, now: Now) -> None:
        """For books that another process kept."""
        self.shares.take_over(now.monotonic)
        for ticket_id in list(self.books.so_far):
            self.calls.lapse(ticket_id, now.monotonic)

    def inherit(self, leased: Sequence[Key], now: Now) -> None:
        """The database has confirmed the take-over, and these are the leases that go with it."""
        for key in leased:
            self.shares.account(key, now.monotonic).inherit()
        del self.books.generations[:-1]
        self.books.belong()
        self.shares.give_all_back(now.monotonic)

    def forget_balances(self, now: Now) -> None:
        """The ledger was corrected, so no lease says any more what is left."""
        metered = [account for account in self.shares.accounts.values() if account.limit]
        for account in metered:
            account.void()
        self.shares.schedule.ask([account.key for account in metered], now.monotonic)

    def close(self, snapshot: Snapshot, now: Now) -> None:
        """Charge open tickets their likely cost, and make the next renewals return every lease."""
        self._closed = True
        self._decide_waiters(snapshot, now)
        for ticket_id in list(self.books.tickets):
            self.calls.lapse(ticket_id, now.monotonic)
        self.shares.give_all_back(now.monotonic)

    def renewal(self, snapshot: Snapshot, now: Now) -> Renewal | None:
        """What to send now, if anything. Follow it with `renewed` or `failed` before asking again."""
        self.calls.expire(now.monotonic)
        self._follow(snapshot, now)
        self._decide_waiters(snapshot, now)
        waiting: dict[Key, list[int]] = {}
        for waiter in self._waiters:
            for claim, gauge, amount in waiter.short:
                assert claim.limit
                # Callers may have different limits on one counter. A lease under the smallest serves them all.
                if claim.key not in waiting or _looseness(claim.limit) < _looseness(gauge.limit):
                    gauge.ask_under(claim.limit)
                waiting.setdefault(claim.key, []).append(amount or 1)
        return self.shares.renewal(waiting, snapshot, now)

    def renewed(self, renewal: Renewal, grants: Grants, snapshot: Snapshot, now: Now) -> None:
        self.shares.renewed(renewal, grants, now.monotonic)
        self._decide_waiters(snapshot, now)
        self.shares.return_surplus(renewal, now.monotonic)

    def failed(self, renewal: Renewal, snapshot: Snapshot, now: Now) -> None:
        self.shares.failed(renewal, now.monotonic)
        self._decide_waiters(snapshot, now)

    def overload(self, plan: Plan) -> Admission | None:
        """The refusal, if this sidecar cannot keep the books of one more call."""
        books, shares = self.books, self.shares
        if self._closed:
            return overloaded()
        if len(books.tickets) >= self.calls.capacity and plan.kind is not _RATES_ONLY:
            return overloaded(self.calls.capacity, "open tickets")
        if len(books.unsent) + len(books.parked) >= MAX_UNREPORTED and plan.kind is not _RATES_ONLY:
            return overloaded(MAX_UNREPORTED, "unreported usage records")
        if not (plan.was_used or plan.kind is _RATES_ONLY or self._model_names.has_room_for(plan.tab)):
            return refused(Reason.QUOTA_EXCEEDED, Overload(model_names.MAX_NEW_NAMES_A_DAY, _NEW_NAMES))
        if len(shares.accounts) + len(shares.slices) >= MAX_COUNTERS:
            limited = [claim.key for claim in plan.claims if claim.limit]
            if any(key not in shares.accounts and key not in shares.slices for key in limited):
                return overloaded(MAX_COUNTERS, "active counters")
        return None

    def _follow(self, snapshot: Snapshot, now: Now) -> None:
        if snapshot.id != self._snapshot_id:
            self._snapshot_id = snapshot.id
            self.calls.follow(snapshot, self.planner, now)

    def _admit(
        self, snapshot: Snapshot, request: Request, cap: Admission | None, now: Now, cut_off: bool
    ) -> tuple[Admission | list[Take], Request]:
        """The answer or what must be topped up first, and the request as judged. A refusal takes nothing."""
        moment = now.monotonic
        whole = self.planner.plan(snapshot, request.caller, request.models, request.kind, now.wall)
        admission, takes, request, plan = self._judge(
            snapshot, request, whole, now, cap or self.overload(whole), cut_off
        )
        if request.request_id and plan.claims and (ticket_id := self.earlier(request)):
            estimates = self.books.tickets[ticket_id].estimates
            admission = _repeated(snapshot, request, admission)._replace(ticket=ticket_id, estimates=estimates)
        elif isinstance(admission, list):
            return admission, request
        elif not admission.allowed:
            self._note_refusal(admission, takes, moment)
        elif takes:
            ticket_id, estimates = self._take(request, plan, takes, moment), request.estimates
            limits = self._limits(snapshot, whole, moment) if request.wants_limits else ()
            return Admission(True, admission.reason, ticket_id, estimates, admission.warnings, limits), request
        if request.wants_limits and (admission.allowed or admission.refusing_limit):
            admission = admission._replace(limits=self._limits(snapshot, whole, moment))
        return admission, request

    def _limits(self, snapshot: Snapshot, plan: Plan, now: float) -> tuple[LimitState, ...]:
        return limits_of(plan, lambda claim: self.shares.remembered(claim, now), snapshot.deployment.timezone)

    def _change(
        self, snapshot: Snapshot, ticket_id: str, request: Request, now: Now, cut_off: bool
    ) -> tuple[Admission | list[Take], Request]:
        ticket = self.calls.open_ticket(ticket_id)
        plan, reserved = (
            self.planner.plan_of(snapshot, ticket.tab, now.wall),
            reserved_by(ticket.tab, ticket.estimates),
        )
        admission, takes, request, plan = self._judge(snapshot, request, plan, now, None, cut_off, reserved)
        if isinstance(admission, list):
            return admission, request
        if admission.allowed:
            self.calls.change(ticket_id, plan, request.estimates, now.monotonic)
        else:
            self._note_refusal(admission, takes, now.monotonic)
        return admission._replace(ticket=ticket_id, estimates=self.books.tickets[ticket_id].estimates), request

    def _judge(
        self,
        snapshot: Snapshot,
        request: Request,
        plan: Plan,
        now: Now,
        obstacle: Admission | None,
        cut_off: bool,
        reserved: dict[Key, int] | None = None,
    ) -> tuple[Admission | list[Take], list[Take], Request, Plan]:
        """By this sidecar's leases, which then know that they are in use."""
        shares, moment = self.shares, now.monotonic
        doubts_forfeits = moment < shares.forfeits_doubted_until
        judged = judge_to_fit(
            snapshot, request, plan, shares.gauges, now, obstacle, cut_off, doubts_forfeits, reserved
        )
        for claim, gauge, _ in judged[1]:
            if claim.limit:
                gauge.use(claim.limit, plan, moment)
        return judged

    def _take(self, request: Request, plan: Plan, takes: list[Take], now: float) -> str:
        """Gives the ticket, if the call is to be settled."""
        if not plan.was_used:
            plan.was_used = True
            self._model_names.note(plan.tab)
        drawn = []
        for take in takes:
            claim, gauge, amount = take
            if (delay := gauge.take(amount, now)) is not None:
                self.shares.schedule.ask([claim.key], now + delay)
            if claim.share == RATE_SHARE:
                drawn.append(take)
        return "" if plan.kind is _RATES_ONLY else self.calls.open(request, plan.tab, drawn, now)

    def _note_refusal(self, refusal: Admission, takes: list[Take], now: float) -> None:
        if not isinstance(cause := refusal.cause, NoRoom):
            return
        key = next(claim.key for claim, _, _ in takes if claim.key.counter == cause.state.counter)
        if refusal.reason is Reason.DATABASE_UNAVAILABLE:
            self.shares.schedule.ask([key], now)
        elif refusal.reason in _SPENT and not key.counter.scope.session and len(self.spent) < MAX_COUNTERS:
            self.spent[key] = cause.amount

    def _answer_or_wait(
        self, waiter: Waiter, outcome: Admission | list[Take], snapshot: Snapshot, now: Now
    ) -> Admission | Waiter:
        self._note(waiter, outcome, now, patient=len(self._waiters) < _MOST_PATIENT)
        if waiter.outcome is None and len(self._waiters) >= MAX_WAITERS:
            self._decide(waiter, snapshot, now, overdue=True)
        if isinstance(waiter.outcome, Admission):
            return waiter.outcome
        self._waiters.append(waiter)
        return waiter

    def _decide_waiters(self, snapshot: Snapshot, now: Now, overdue: Container[Waiter] = ()) -> None:
        self._look_again_at = inf
        for waiter in self._waiters:
            self._decide(waiter, snapshot, now, waiter in overdue)
        self._waiters = [waiter for waiter in self._waiters if waiter.outcome is None]

    def _decide(self, waiter: Waiter, snapshot: Snapshot, now: Now, overdue: bool) -> None:
        """One that is `overdue` is decided without the database."""
        if overdue and waiter.held:
            waiter.outcome = waiter.held
            return
        cut_off = overdue or self.shares.cut_off
        try:
            if waiter.ticket:
                outcome, waiter.request = self._change(snapshot, waiter.ticket, waiter.request, now, cut_off)
            else:
                outcome, waiter.request = self._admit(snapshot, waiter.request, waiter.cap, now, cut_off)
        except NotFound as ended:
            waiter.outcome = ended
        else:
            self._note(waiter, outcome, now, patient=not overdue)

    def _note(self, waiter: Waiter, outcome: Admission | list[Take], now: Now, patient: bool) -> None:
        patient = patient and not self._closed and now.monotonic < waiter.asked_at + PATIENCE_SECONDS
        if isinstance(outcome, list):
            waiter.short = outcome
        elif outcome.reason is Reason.LIMIT_HELD and patient:
            waiter.request, waiter.short, waiter.held = waiter.asked, (), outcome
            self._look_again_at = min(self._look_again_at, now.monotonic + _LOOK_AGAIN_SECONDS)
        else:
            waiter.outcome = outcome


def _repeated(snapshot: Snapshot, request: Request, admission: Admission | list[Take]) -> Admission:
    """A retry of a call that is still open is allowed, whatever a new call would be told."""
    if isinstance(admission, Admission) and admission.allowed:
        return admission
    access = judge_access(snapshot, request)
    return access if access.allowed else Admission(True, Reason.POLICY_ALLOWS)


def _looseness(limit: Limit | None) -> tuple[bool, float]:
    return (not limit.blocks, limit.value) if limit else (True, inf)
