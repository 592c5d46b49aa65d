"""One holder's meter. The caller supplies the lock, the time and the database."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import inf

from pdp.core.access import Reason
from pdp.core.counters import Unit
from pdp.core.limits import Limit
from pdp.core.metering import refusals
from pdp.core.metering.account import Account
from pdp.core.metering.admission import UNMETERED, Admission, screen_access, screen_further
from pdp.core.metering.books import Books
from pdp.core.metering.calls import Key, Kind, Now, Request
from pdp.core.metering.claims import Plan, Planner
from pdp.core.metering.fit import Fit
from pdp.core.metering.ledger import Grants, Renewal
from pdp.core.metering.open_calls import OpenCalls, Take
from pdp.core.metering.rates import Slice
from pdp.core.metering.shares import OVERDUE_SECONDS, Shares
from pdp.core.metering.tickets import MAX_OPEN_TICKETS
from pdp.core.snapshot import Snapshot
from pdp.core.tuples import maker

MAX_COUNTERS = 200_000
MAX_UNREPORTED = 200_000
MAX_WAITERS = 4096
# Looking a member up on its enum is slow enough to show in Admit.
_FITS, _TOKENS, _RATES_ONLY = Fit.FITS, Unit.TOKENS, Kind.RATES_ONLY
_admission = maker(Admission)


@dataclass(eq=False)
class Waiter:
    """A request that a renewal will decide."""

    request: Request
    cap: Admission | None
    # The counters that are too low for it.
    short: list[Take]
    outcome: Admission | None = None


class Meter:
    def __init__(self, books: Books, ticket_capacity: int = MAX_OPEN_TICKETS) -> None:
        self.books = books
        self.planner = Planner()
        self.shares = Shares(books, self.planner)
        self.calls = OpenCalls(books, self.shares, ticket_capacity)
        # The budgets and quotas that have refused a call, for alerts.
        self.spent: set[Key] = set()
        self._waiters: list[Waiter] = []
        self._closed = False

    @property
    def due_at(self) -> float:
        return self.shares.due_at(claim.key for waiter in self._waiters for claim, _, _ in waiter.short)

    @property
    def is_settled_up(self) -> bool:
        """Whether the database knows all usage, and no lease waits to be renewed or returned."""
        books = self.books
        return not (books.unsent or books.sent or books.parked or self.shares.schedule.asking)

    def admit(self, snapshot: Snapshot, request: Request, cap: Admission | None, now: Now) -> Admission | Waiter:
        """`cap` is the refusal, if the request's credential is at a usage cap."""
        outcome = self._decide(snapshot, request, cap, now, self.shares.cut_off)
        if isinstance(outcome, Admission):
            return outcome
        if len(self._waiters) >= MAX_WAITERS:
            return refusals.overloaded(f"is at its limit of {MAX_WAITERS:,} requests that wait for the database")
        self._waiters.append(Waiter(request, cap, outcome))
        return self._waiters[-1]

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
            self.shares.account(key, now.monotonic).holds = True
        del self.books.generations[:-1]
        self.books.belong()
        self.shares.give_all_back(now.monotonic)

    def forget_balances(self, now: Now) -> None:
        """The ledger was corrected, so no lease says any more what is left."""
        metered = [account for account in self.shares.accounts.values() if account.limit]
        for account in metered:
            account.valid_until = now.monotonic
        self.shares.schedule.ask([account.key for account in metered], now.monotonic)

    def close(self, snapshot: Snapshot, now: Now) -> None:
        """Charge open tickets at their estimates, and make the next renewals return every lease."""
        self._closed = True
        self._decide_waiters(snapshot, now)
        for ticket_id in list(self.books.tickets):
            self.calls.lapse(ticket_id, now.monotonic)
        self.shares.give_all_back(now.monotonic)

    def renewal(self, snapshot: Snapshot, now: Now) -> Renewal | None:
        """What to send now, if anything. Follow it with `renewed` or `failed` before asking again."""
        self.calls.expire(now.monotonic)
        self._decide_waiters(snapshot, now)
        waiting: dict[Key, list[int]] = {}
        for waiter in self._waiters:
            for claim, gauge, amount in waiter.short:
                assert claim.limit
                # Callers may have different limits on one counter. A lease under the smallest serves them all.
                if claim.key not in waiting or _looseness(claim.limit) < _looseness(gauge.limit):
                    gauge.limit = claim.limit
                waiting.setdefault(claim.key, []).append(amount or 1)
        return self.shares.renewal(waiting, snapshot, now)

    def renewed(self, renewal: Renewal, grants: Grants, snapshot: Snapshot, now: Now) -> None:
        self.shares.renewed(renewal, grants, now.monotonic)
        self._decide_waiters(snapshot, now)
        self.shares.return_surplus(renewal, now.monotonic)

    def failed(self, renewal: Renewal, snapshot: Snapshot, now: Now) -> None:
        self.shares.failed(renewal, now.monotonic)
        self._decide_waiters(snapshot, now)

    def _decide(
        self, snapshot: Snapshot, request: Request, cap: Admission | None, now: Now, cut_off: bool
    ) -> Admission | list[Take]:
        """The answer, or what must be topped up first. A refusal takes nothing."""
        caller, models, _, request_id, kind, _ = request
        if kind in UNMETERED:
            return screen_access(snapshot, request)
        plan = self.planner.plan(snapshot, caller, models, kind, now.wall)
        if caller.key_allow is not None:
            access = screen_access(snapshot, request)
        else:
            access = plan.access = plan.access or screen_access(snapshot, request)
        screened = screen_further(snapshot, request, access, cap)
        outcome: Admission | list[Take]
        if request_id and (ticket_id := self.earlier(request)):
            reason = access.reason if access.allowed else Reason.POLICY_ALLOWS
            outcome = Admission(True, reason, warnings=self._warnings(snapshot, plan, now), ticket=ticket_id)
        elif not screened.allowed:
            return screened
        else:
            outcome = self.cannot_meter(plan) or self._take(snapshot, request, screened, plan, now, cut_off)
        if request.wants_limits and isinstance(outcome, Admission):
            figures = partial(self.shares.remembered, now=now.monotonic)
            return refusals.with_limits(outcome, refusals.standings(plan, figures, snapshot.deployment.timezone))
        return outcome

    def cannot_meter(self, plan: Plan) -> Admission | None:
        books, shares = self.books, self.shares
        if plan.unpriced:
            return refusals.unpriced(*plan.unpriced)
        if self._closed:
            return refusals.overloaded("is stopping")
        if plan.kind is not _RATES_ONLY:
            if len(books.tickets) >= self.calls.capacity:
                return refusals.overloaded(f"is at its limit of {self.calls.capacity:,} open tickets")
            if len(books.unsent) + len(books.parked) >= MAX_UNREPORTED:
                return refusals.overloaded(f"is at its limit of {MAX_UNREPORTED:,} unreported usage records")
        if len(shares.accounts) + len(shares.slices) >= MAX_COUNTERS:
            limited = [claim.key for claim in plan.claims if claim.limit]
            if any(key not in shares.accounts and key not in shares.slices for key in limited):
                return refusals.overloaded(f"is at its limit of {MAX_COUNTERS:,} active counters")
        return None

    def _take(
        self, snapshot: Snapshot, request: Request, screened: Admission, plan: Plan, now: Now, cut_off: bool
    ) -> Admission | list[Take]:
        moment = now.monotonic
        amounts = request.estimates[0].shares() if len(request.models) == 1 else None
        takes: list[Take] = []
        drawn: list[Take] = []
        unfit: list[tuple[Fit, Take]] = []
        for claim, gauge in zip(plan.claims, self.shares.gauges(plan, moment)):  # noqa: B905
            key, limit, _, is_rate, share = claim
            if amounts is None or ((amount := amounts[share]) and limit and amount > limit.value):
                amount = claim.amount(request)
            takes.append(take := (claim, gauge, amount))
            if limit:
                gauge.limit, gauge.plan, gauge.active_at = limit, plan, moment
                # A request with no estimate still needs something left.
                if (fit := gauge.fit(limit, amount or 1, moment, cut_off)) is not _FITS:
                    unfit.append((fit, take))
                if is_rate and key.counter.unit is _TOKENS:
                    drawn.append(take)
        if unfit:
            return self._refuse_or_wait(snapshot, unfit, now)
        for claim, gauge, amount in takes:
            if (delay := gauge.take(amount, moment)) is not None:
                self.shares.schedule.ask([claim.key], moment + delay)
        ticket_id = "" if plan.kind is _RATES_ONLY else self.calls.open(request, plan.tab, drawn, moment)
        return _admission(
            (True, screened.reason, 0, "", None, self._warnings(snapshot, plan, now), ticket_id, "", ())
        )

    def _refuse_or_wait(
        self, snapshot: Snapshot, unfit: list[tuple[Fit, Take]], now: Now
    ) -> Admission | list[Take]:
        """A spent budget or quota is the one to report, so a lesser refusal waits to hear of it."""
        short = [take for fit, take in unfit if fit is Fit.NEEDS_TOP_UP]
        refusing = [(self._doubted(fit, take, now), take) for fit, take in unfit if fit is not Fit.NEEDS_TOP_UP]
        spent = [(fit, take) for fit, take in refusing if fit is Fit.EXCEEDS and take[0].key.period]
        if not spent and (unheard := [take for take in short if not refusing or take[0].key.period]):
            waits = not refusing or any(gauge.valid_until <= now.monotonic for _, gauge, _ in unheard)
            if waits:
                return unheard
        fit, (claim, gauge, amount) = (spent or refusing)[0]
        assert claim.limit
        if fit is Fit.UNKNOWN:
            self.shares.schedule.ask([claim.key], now.monotonic)
        refill = gauge.seconds_until(claim.limit, amount or 1, now.monotonic) if isinstance(gauge, Slice) else 0
        if spent and amount <= claim.limit.value and len(self.spent) < MAX_COUNTERS:
            self.spent.add(claim.key)
        zone = snapshot.deployment.timezone
        standing = refusals.standing_of(claim, claim.limit, self.shares.remembered(claim, now.monotonic), zone)
        return refusals.refusal(fit, standing, amount, now.wall, zone, refill)

    def _doubted(self, fit: Fit, take: Take, now: Now) -> Fit:
        """A client does not retry a 402, so none rests on a forfeit that is about to be renewed."""
        claim, gauge, amount = take
        if fit is Fit.EXCEEDS and isinstance(gauge, Account) and now.monotonic < self.shares.forfeits_doubted_until:
            return Fit.HELD if claim.limit and gauge.figures().used + (amount or 1) <= claim.limit.value else fit
        return fit

    def _warnings(self, snapshot: Snapshot, plan: Plan, now: Now) -> tuple[str, ...]:
        warnings: tuple[str, ...] = ()
        percent = snapshot.serving.budget_warn_percent
        for claim, gauge in zip(plan.claims, self.shares.gauges(plan, now.monotonic)):  # noqa: B905
            if type(gauge) is Account and (warn := claim.warn):
                used = gauge.balance.spent + gauge.unreported
                if used * 100 >= warn.value * percent:
                    warnings += tuple(filter(None, [refusals.warning(claim.key.counter, warn, used, percent)]))
        return warnings

    def _decide_waiters(self, snapshot: Snapshot, now: Now, overdue: set[Waiter] | None = None) -> None:
        for waiter in self._waiters:
            cut_off = self.shares.cut_off or (overdue is not None and waiter in overdue)
            outcome = self._decide(snapshot, waiter.request, waiter.cap, now, cut_off)
            if isinstance(outcome, Admission):
                waiter.outcome = outcome
            else:
                waiter.short = outcome
        self._waiters = [waiter for waiter in self._waiters if waiter.outcome is None]


def _looseness(limit: Limit | None) -> tuple[bool, float]:
    return (not limit.blocks, limit.value) if limit else (True, inf)
