"""One sidecar's meter. The caller supplies the lock, the time and the database."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from math import inf

from pdp.core.access import Reason
from pdp.core.limits import UNGOVERNED, Limit
from pdp.core.metering import admission
from pdp.core.metering.admission import Admission, Now, Request
from pdp.core.metering.gauges import Account, Fit, Slice
from pdp.core.metering.ledger import Grants, Key, Renewal, periods
from pdp.core.metering.tickets import MAX_OPEN_TICKETS, RequestKey, Ticket, Tickets
from pdp.core.rules import DEFAULT_RENEW_SECONDS, Dimension
from pdp.core.snapshot import Snapshot

MAX_ACCOUNTS = 200_000
# A waiting request gives up after a second, so a renewal of many teams goes in parts that take far less.
MAX_RENEWAL_KEYS = 1000
RETRY_SECONDS = 1.0

BUDGET, QUOTA, RPM, TPM = Dimension.BUDGET, Dimension.TOKENS_PER_DAY, Dimension.RPM, Dimension.TPM

# A gauge that a request takes from, and the limit on it.
_Claim = tuple[Key, Account | Slice, Limit | None]


@dataclass(eq=False)
class Waiter:
    """A request that the next renewal will decide."""

    request: Request
    screened: Admission
    outcome: Admission | None = None


class Meter:
    def __init__(self, secret: bytes, ticket_capacity: int = MAX_OPEN_TICKETS) -> None:
        self.tickets = Tickets(secret, ticket_capacity)
        # The last renewal failed or is overdue, so no request should wait for one.
        self.alone = False
        self._accounts: dict[Key, Account] = {}
        self._slices: dict[Key, Slice] = {}
        # Finding a team's gauges is a third of Admit's work, so they are kept for one snapshot and day.
        self._claims_of: dict[tuple[str, bool], Sequence[_Claim]] = {}
        self._claims_under = "", ""
        self._waiters: list[Waiter] = []
        # A queue without repeats.
        self._asking: dict[Key, None] = {}
        # The next periodic renewal for each interval in use. Teams that share an interval renew together.
        self._rounds: dict[float, float] = {}
        self._sequence = 0
        self._sent_at = self._retry_at = -inf
        self._closed = False

    @property
    def due_at(self) -> float:
        """When, on the monotonic clock, `renewal` next has something to send."""
        return max(self._retry_at, -inf if self.asking else min(self._rounds.values(), default=inf))

    @property
    def asking(self) -> bool:
        return bool(self._asking or self._waiters)

    def _replay(self, request: Request, screened: Admission) -> Admission | None:
        """The earlier admission of the same request, while its ticket is open."""
        key = _request_key(request)
        if key and (found := self.tickets.open_for(key)):
            reason = screened.reason if screened.allowed else Reason.POLICY_ALLOWS
            return Admission(True, reason, warnings=found[1].warnings, ticket=found[0])
        return None

    def admit(self, snapshot: Snapshot, request: Request, screened: Admission, now: Now) -> Admission | Waiter:
        """`screened` is the request's outcome from `admission.screen`."""
        outcome = self._decide(snapshot, request, screened, now)
        if outcome is not None:
            return outcome
        self._waiters.append(Waiter(request, screened))
        return self._waiters[-1]

    def give_up(self, snapshot: Snapshot, now: Now) -> None:
        """Decide every waiting request without the database."""
        self.alone = True
        self._decide_waiters(snapshot, now)

    def settle(self, ticket_id: str, tokens: int | None, micro_usd: int | None, now: Now) -> None:
        if redeemed := self.tickets.redeem(ticket_id, now.monotonic):
            ticket, was_open = redeemed
            tokens = ticket.tokens if tokens is None else tokens
            micro_usd = ticket.micro_usd if micro_usd is None else micro_usd
            self._charge(ticket, was_open, tokens, micro_usd, now)

    def distrust(self, team: str, now: Now) -> None:
        """The team's ledger was corrected, so its lease says nothing about what is left."""
        key = Key(team, BUDGET, periods(now.wall)[0])
        if key in self._accounts:
            self._accounts[key].valid_until = -inf
            self._asking[key] = None

    def close(self, snapshot: Snapshot, now: Now) -> None:
        """Charge open tickets at their estimates, and make the next renewals return every lease."""
        self._closed, self.alone, self._retry_at = True, False, -inf
        self._decide_waiters(snapshot, now)
        self._lapse(inf, now)
        gauges: dict[Key, Account | Slice] = {**self._accounts, **self._slices}
        for key, gauge in gauges.items():
            gauge.active_at = -inf
            self._asking[key] = None

    def renewal(self, snapshot: Snapshot, now: Now) -> Renewal | None:
        """What to send now, if anything. Follow it with `renewed` or `failed` before asking again."""
        moment = now.monotonic
        self._lapse(moment, now)
        if moment < self.due_at:
            return None
        self._start_rounds(moment)
        waiting: dict[Key, list[int]] = {}
        for waiter in self._waiters:
            for key, _, limit in self._claims(snapshot, waiter.request, now):
                if limit:
                    waiting.setdefault(key, []).append(waiter.request.amount(key.dimension) or 1)
        keys = {*waiting, *islice(self._asking, MAX_RENEWAL_KEYS)}
        if not keys:
            self._decide_waiters(snapshot, now)  # Their limits have been removed.
            return None
        self._sequence, self._sent_at = self._sequence + 1, moment
        leases, slices = {}, {}
        for key in sorted(keys):
            self._asking.pop(key, None)
            situation = _limit_of(snapshot, key), waiting.get(key, ()), moment, self.alone
            if key in self._accounts:
                leases[key] = self._accounts[key].request(*situation)
                self._schedule(self._accounts[key].interval, moment)
            else:
                slices[key] = self._slices[key].request(*situation)
        return Renewal(self._sequence, leases, slices, awaited=bool(waiting))

    def renewed(self, renewal: Renewal, grants: Grants, snapshot: Snapshot, now: Now) -> None:
        self.alone = False
        for key, lease_request in renewal.leases.items():
            self._accounts[key].granted(lease_request, grants.leases[key], self._sent_at)
            if self._accounts[key].is_finished(lease_request, now.monotonic):
                self._forget(key)
        for key, slice_request in renewal.slices.items():
            self._slices[key].granted(slice_request, grants.slices[key], self._sent_at, now.monotonic)
            if self._slices[key].is_finished(now.monotonic):
                self._forget(key)
        self._decide_waiters(snapshot, now)
        # What was drawn for a request that another limit then refused goes back to the fleet.
        for key, slice_request in renewal.slices.items():
            if slice_request.waiting and key in self._slices and self._slices[key].running_low:
                self._asking[key] = None

    def failed(self, renewal: Renewal, snapshot: Snapshot, now: Now) -> None:
        self._asking |= dict.fromkeys([*renewal.leases, *renewal.slices])
        self._retry_at = now.monotonic + RETRY_SECONDS
        self.give_up(snapshot, now)

    def _decide(self, snapshot: Snapshot, request: Request, screened: Admission, now: Now) -> Admission | None:
        """None if the request has to wait for a top-up. A refusal takes nothing."""
        if request.request_id and (earlier := self._replay(request, screened)):
            return earlier
        if not screened.allowed:
            return screened
        if self._closed:
            return admission.overloaded("is stopping")
        if request.wants_ticket and self.tickets.full:
            return admission.overloaded(f"is at its limit of {len(self.tickets):,} open tickets")
        if len(self._accounts) >= MAX_ACCOUNTS and not self._knows(request.caller.team, now):
            return admission.overloaded(f"is at its limit of {MAX_ACCOUNTS // 2:,} active teams")
        claims = self._claims(snapshot, request, now)
        short: Account | Slice | None = None
        for key, gauge, limit in claims:
            gauge.active_at, amount = now.monotonic, request.amount(key.dimension)
            # A request with no estimate still needs something left.
            if limit is None or (fit := gauge.fit(limit, amount or 1, now.monotonic, self.alone)) is Fit.FITS:
                continue
            if fit is Fit.NEEDS_TOP_UP:
                short = short or gauge
            elif isinstance(short, Account):
                break  # The budget or quota is the one to report, should it refuse too.
            elif fit is Fit.UNKNOWN:
                self._asking[key] = None
                return admission.unchecked(key, limit)
            else:
                refill = gauge.seconds_until(limit, amount or 1, now.monotonic) if isinstance(gauge, Slice) else 0
                return admission.exceeded(key, limit, amount, now.wall, refill)
        return None if short else self._take(snapshot, request, screened, claims, now)

    def _take(
        self, snapshot: Snapshot, request: Request, screened: Admission, claims: Sequence[_Claim], now: Now
    ) -> Admission:
        warnings: tuple[str, ...] = ()
        for key, gauge, limit in claims:
            gauge.take(request.amount(key.dimension))
            if limit is None:
                continue
            if gauge.running_low:
                self._asking[key] = None
            if isinstance(gauge, Account):
                smallest = snapshot.limits[key.team].budget if key.dimension is BUDGET else None
                percent = snapshot.serving.budget_warn_percent
                if text := admission.warning(key, smallest or limit, gauge.fleet_total, percent):
                    warnings += (text,)
        ticket_id = ""
        if request.wants_ticket:
            month, day = periods(now.wall)
            drew_tpm = bool(claims) and claims[-1][0].dimension is TPM
            estimate = request.tokens, request.micro_usd
            ticket_id = self.tickets.issue(
                Ticket(
                    now.monotonic,
                    request.caller.team,
                    month,
                    day,
                    *estimate,
                    drew_tpm,
                    warnings,
                    _request_key(request),
                )
            )
        return Admission(True, screened.reason, 0, "", None, warnings, ticket_id)

    def _claims(self, snapshot: Snapshot, request: Request, now: Now) -> Sequence[_Claim]:
        """In the order in which limits are checked. Spend and tokens are counted even with no limit."""
        team, (month, day) = request.caller.team, periods(now.wall)
        if self._claims_under != (snapshot.id, day):
            self._claims_of, self._claims_under = {}, (snapshot.id, day)
        if known := self._claims_of.get((team, request.wants_ticket)):
            return known
        claims: list[_Claim] = []
        if team and request.wants_ticket:
            for key in Key(team, BUDGET, month), Key(team, QUOTA, day):
                claims.append((key, self._account(key, now), _limit_of(snapshot, key)))
        for key in Key(team, RPM), Key(team, TPM):
            if limit := _limit_of(snapshot, key):
                claims.append((key, self._slice(key, now), limit))
        if claims:
            self._claims_of[team, request.wants_ticket] = claims
        return claims

    def _decide_waiters(self, snapshot: Snapshot, now: Now) -> None:
        for waiter in self._waiters:
            waiter.outcome = self._decide(snapshot, waiter.request, waiter.screened, now)
        self._waiters = [waiter for waiter in self._waiters if waiter.outcome is None]

    def _lapse(self, moment: float, now: Now) -> None:
        for ticket in self.tickets.lapse(moment):
            self._charge(ticket, True, ticket.tokens, ticket.micro_usd, now)

    def _charge(self, ticket: Ticket, was_open: bool, tokens: int, micro_usd: int, now: Now) -> None:
        if not ticket.team:
            return
        for key, estimate, used in (
            (Key(ticket.team, BUDGET, ticket.month), ticket.micro_usd, micro_usd),
            (Key(ticket.team, QUOTA, ticket.day), ticket.tokens, tokens),
        ):
            account = self._account(key, now)
            if was_open:
                account.reserved -= estimate
            account.used += used if was_open else used - estimate
            if account.running_low:
                self._asking[key] = None
        # A minute's bucket has long since refilled when a lapsed ticket is corrected.
        if ticket.drew_tpm and was_open and tokens != ticket.tokens:
            key = Key(ticket.team, TPM)
            self._slice(key, now).balance += ticket.tokens - tokens
            if self._slices[key].running_low:
                self._asking[key] = None

    def _knows(self, team: str, now: Now) -> bool:
        return Key(team, BUDGET, periods(now.wall)[0]) in self._accounts

    def _account(self, key: Key, now: Now) -> Account:
        if key not in self._accounts:
            self._accounts[key] = Account(epoch=self._sequence + 1)
            self._schedule(DEFAULT_RENEW_SECONDS, now.monotonic)
        return self._accounts[key]

    def _slice(self, key: Key, now: Now) -> Slice:
        if key not in self._slices:
            self._slices[key] = Slice()
            self._schedule(Slice.interval, now.monotonic)
        return self._slices[key]

    def _forget(self, key: Key) -> None:
        del (self._accounts if key.period else self._slices)[key]
        self._asking.pop(key, None)
        self._claims_of.clear()

    def _schedule(self, interval: float, moment: float) -> None:
        self._rounds.setdefault(interval, moment + interval)

    def _start_rounds(self, moment: float) -> None:
        due = {interval for interval, at in self._rounds.items() if at <= moment}
        if not due:
            return
        for interval in due:
            del self._rounds[interval]
        self._asking |= {key: None for key, account in self._accounts.items() if account.interval in due}
        if Slice.interval in due and self._slices:
            self._asking |= dict.fromkeys(self._slices)
            self._schedule(Slice.interval, moment)
            for rate_slice in self._slices.values():
                rate_slice.demand /= 2


def _limit_of(snapshot: Snapshot, key: Key) -> Limit | None:
    """The limit that is metered: for a budget, the hard cap if there is one."""
    limits, dimension = snapshot.limits.get(key.team, UNGOVERNED), key.dimension
    if dimension not in snapshot.deployment.enforces:
        return None
    if dimension is BUDGET:
        return limits.hard_cap or limits.budget
    return limits.tokens_per_day if dimension is QUOTA else limits.rpm if dimension is RPM else limits.tpm


def _request_key(request: Request) -> RequestKey | None:
    """With the caller and model, so that an id cannot borrow another request's admission."""
    caller = request.caller
    return (caller.team, caller.user, request.model, request.request_id) if request.request_id else None
