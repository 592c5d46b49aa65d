"""One sidecar's share of a budget, a quota or a concurrency limit. The package's docstring has the terms.

An account is in one of four states, by whether the database may have a lease for it, and whether the account has
the database's answer. An answer also runs out by itself, three intervals after it was asked for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from pdp.core.counters import Unit, Window
from pdp.core.limits import Limit
from pdp.core.metering.calls import Key
from pdp.core.metering.claims import Plan
from pdp.core.metering.fit import LIFETIME_INTERVALS, SOON_SECONDS, Figures, Fit, top_up_delay
from pdp.core.metering.ledger import SPARE_SHARE, Balance, LeaseGrant, LeaseRequest, Spare
from pdp.core.metering.pace import SCARCE_CALLS, Pace
from pdp.core.metering.schedule import Checks
from pdp.core.rules import DEFAULT_RENEW_SECONDS


class LeaseState(Enum):
    COUNTING = "has no lease and no answer, and only adds up usage"
    WATCHING = "knows the balance, and needs no lease, since its limit only warns"
    ASKING = "may have a lease, and admits nothing from it before the next answer"
    LEASED = "admits calls from its lease"


COUNTING, WATCHING, ASKING, LEASED = LeaseState
# For each event, the state that follows each state. Where one is left out, the event changes nothing.
_TRANSITIONS = {
    "a lease is asked for or inherited": {COUNTING: ASKING, WATCHING: ASKING},
    "a lease is granted": {ASKING: LEASED},
    "only the balance is given": {COUNTING: WATCHING, ASKING: WATCHING, LEASED: WATCHING},
    "the answer no longer holds": {WATCHING: COUNTING, LEASED: ASKING},
    "the idle lease is back": {WATCHING: COUNTING, LEASED: COUNTING},
}

# Agents pause between calls, and each return of a lease makes the next call wait.
IDLE_INTERVALS = 6
# What others hold, or have only estimated, changes quickly. It refuses a call only while the news is this fresh.
_FRESH_SECONDS = 0.25
# Renew soon when what this sidecar likely owes differs from what it last reported by the cap divided by this.
_OWED_TOLERANCE = 1000
# Renew at once if the difference is also this much money. With less, many small caps would keep the database busy.
_URGENT_MICRO_USD = 250_000
_UNKNOWN, _FITS = Balance(), Fit.FITS


@dataclass(slots=True)
class _Answer:
    """What the last renewal settled. Times are on the monotonic clock."""

    # The cap that it was worked out for, or zero if the limit only warns.
    cap: int
    likely_owed: int
    heard_at: float
    valid_until: float


class Account:
    __slots__ = (
        "_answer", "_ask_below", "_balance", "_free", "_free_when_sent", "_is_fresh", "_limit", "_pace", "_plan",
        "_renews_every", "_reserved", "_state", "_unreported", "checks", "key",
    )  # fmt: skip

    def __init__(self, key: Key) -> None:
        self.key = key
        self.checks = Checks()
        self._state = COUNTING
        self._answer: _Answer | None = None
        self._balance = _UNKNOWN
        # Whether the last answer still describes the ledger, as far as this sidecar knows.
        self._is_fresh = False
        self._reserved = self._unreported = self._free = self._free_when_sent = 0
        # It asks for a top-up when less than this is free. None while a renewal is under way, or would not help.
        self._ask_below: float | None = None
        # The limit of the last caller that had one, and the plan that it came from.
        self._limit: Limit | None = None
        self._plan: Plan | None = None
        self._renews_every: float = DEFAULT_RENEW_SECONDS
        self._pace = Pace()

    @property
    def limit(self) -> Limit | None:
        return self._limit

    @property
    def plan(self) -> Plan | None:
        return self._plan

    @property
    def renews_every(self) -> float:
        """The interval of its last renewal, which its lease's lifetime follows even if the limit's has changed."""
        return self._renews_every

    @property
    def holds(self) -> bool:
        """Whether the database may have a lease for it."""
        return self._state is LEASED or self._state is ASKING

    @property
    def needs_renewals(self) -> bool:
        return self.holds or self._limit is not None or self.checks.has_missed

    @property
    def is_empty(self) -> bool:
        return not (self.needs_renewals or self._reserved or self._unreported)

    @property
    def used(self) -> int:
        return self._balance.spent + self._unreported

    def figures(self, balance: Balance | None = None) -> Figures:
        """By the last answer, or by a balance that leaves out this sidecar's lease as an answer does."""
        spent, estimated, held, forfeited, *_ = balance or self._balance
        if self.key.counter.window is Window.IN_FLIGHT:
            return Figures(held + self._reserved)
        return Figures(spent + self._unreported, held + self._reserved, forfeited, estimated)

    def figures_under(self, limit: Limit, now: float) -> Figures:
        return self.figures()

    def is_current(self, now: float) -> bool:
        return self._answer is not None and now < self._answer.valid_until

    def seconds_until(self, limit: Limit, amount: int, now: float) -> float:
        """Only a rate refills."""
        return 0

    def fit(self, limit: Limit, amount: int, now: float, cut_off: bool) -> Fit:
        """`cut_off` means that the database cannot be asked."""
        if (answer := self._answer) and now < answer.valid_until:
            if not limit.blocks or (amount <= self._free and 0 < answer.cap <= limit.value):
                return _FITS
            figures = self.figures()
            fit = figures.fit(self.key.counter, limit.value, amount)
            if fit is not Fit.FITS and self._is_fresh and now - answer.heard_at < _FRESH_SECONDS:
                return fit
            if amount > limit.value - self.used + figures.estimated:
                return Fit.EXCEEDS
            if fit is Fit.EXCEEDS and cut_off:
                return fit
        if self.key.counter.window is Window.IN_FLIGHT and self._reserved >= limit.value:
            return Fit.HELD
        if not cut_off:
            return Fit.NEEDS_TOP_UP
        return Fit.UNKNOWN if limit.fails_closed else Fit.FITS

    def use(self, limit: Limit, plan: Plan, now: float) -> None:
        """A call is judged under this limit."""
        self._limit, self._plan, self._pace.used_at = limit, plan, now

    def ask_under(self, limit: Limit) -> None:
        self._limit = limit

    def follow(self, plan: Plan) -> None:
        """Take the limit that its last caller has under other policies."""
        self._plan = plan
        self._limit = next((claim.limit for claim in plan.claims if claim.key.counter == self.key.counter), None)
        if self._limit is None:
            self.checks.demand()

    def take(self, amount: int, now: float) -> float | None:
        """Like `charge`, it gives the seconds within which it wants a renewal, if it wants one."""
        self._reserved += amount
        self._free -= amount
        self._pace.took(amount, self._reserved)
        if not (answer := self._answer):
            return None
        delay = self._delay_to_restate(answer)
        if delay != 0 and self._ask_below is not None and self._free < self._ask_below:
            return top_up_delay(self._pace.takes, now - answer.heard_at)
        return delay

    def charge(self, released: int, amount: int, estimated: int) -> float | None:
        self._reserved -= released
        self._unreported += amount
        self._free += released - amount
        self._pace.spent(amount, 0 if estimated else released)
        if estimated:
            self._balance = self._balance._replace(estimated=self._balance.estimated + estimated)
        if self._state is not LEASED or not (answer := self._answer):
            if self._state is ASKING:
                return SOON_SECONDS
            return 0 if self._limit and 0 < self._limit.grant <= self._unreported else None
        room, pace = self._room(answer.cap), self._pace
        if room < pace.typical * SCARCE_CALLS and pace.is_shared and self._free > 0 and not self._has_fixed_size:
            return 0
        if (delay := self._delay_to_restate(answer)) is not None:
            return delay
        is_low = self._ask_below is not None and self._free < self._ask_below
        # Near the cap, others may need what is free here, and to know what was really spent.
        is_near_its_cap = self._free * SPARE_SHARE > 2 * room or pace.typical * SPARE_SHARE > room
        return SOON_SECONDS if is_low or is_near_its_cap or pace.used_at is None else None

    def assume(self, money_share: float, token_share: float) -> None:
        """The likely shares of its last caller's team and model, for a counter that has no history of its own."""
        self._pace.assume(money_share if self.key.counter.unit is Unit.MICRO_USD else token_share)

    def owe(self, amount: int) -> None:
        """Usage that another process left unreported."""
        self._unreported += amount

    def reported(self, amount: int) -> None:
        self._unreported -= amount
        if self._limit:
            self._balance = self._balance._replace(spent=self._balance.spent + amount)

    def inherit(self) -> None:
        self._after("a lease is asked for or inherited")

    def doubt(self) -> None:
        """The counter has changed, so no call is refused on the last answer."""
        self._is_fresh = False

    def void(self) -> None:
        """The counter was corrected, so no call is admitted on the last answer either."""
        self._after("the answer no longer holds")

    def retire(self) -> None:
        """Its next renewal gives back all that no open call needs."""
        self._pace.used_at = None

    def request(self, waiting: Sequence[int], now: float, cut_off: bool) -> LeaseRequest:
        value, blocks = (self._limit.value, self._limit.blocks) if self._limit else (0, False)
        spare = self._spare(waiting, now)
        kept = max(0, self._free) if blocks and self.is_current(now) and 0 < self._cap <= value else 0
        if not cut_off:
            kept = min(kept, spare.out_of(self._room(self._cap), self._pace.is_shared))
        self._free = self._free_when_sent = min(self._free, kept)
        if blocks:
            self._after("a lease is asked for or inherited")
        self._ask_below, self._renews_every = None, self._interval
        # Estimates that the counter started from are corrected only in the usage records, and a waiting
        # request may fit once they are. So it has the counter checked against the records now.
        check = self.checks.begin(is_limited=bool(value), now_too=bool(waiting) and self._balance.estimated > 0)
        return LeaseRequest(
            value,
            blocks,
            self.holds,
            self._reserved + self._unreported if self.holds else 0,
            kept,
            waiting,
            spare,
            self._interval * LIFETIME_INTERVALS,
            check,
            self._pace.is_shared,
            self._likely_owed(value),
        )

    def granted(self, request: LeaseRequest, grant: LeaseGrant, sent_at: float, now: float) -> None:
        before, balance = self._balance, grant.balance
        others_are_at_it = balance.held > 0 or (self._answer is not None and balance.spent > before.spent)
        self._pace.answered(others_are_at_it)
        self._free += grant.free - self._free_when_sent
        self._after("a lease is granted" if request.blocks or grant.held else "only the balance is given")
        # From when it was sent, so that it ends here before it does by the database's clock.
        valid_until = sent_at + request.lifetime
        self._answer = _Answer(request.limit if request.blocks else 0, grant.likely_owed, now, valid_until)
        self._balance, self._is_fresh = balance, True
        self.checks.end(bool(request.check and request.limit), sent_at)
        spare = grant.free - sum(request.waiting)
        self._ask_below = min(spare, request.spare.wanted) / 3 if request.blocks and spare > 1 else None
        if not grant.held and self._is_idle(now):
            self._after("the idle lease is back")
            self._limit, self._plan, self._renews_every = None, None, DEFAULT_RENEW_SECONDS

    def may_be_in_the_way(self, now: float) -> bool:
        """Whether it holds more than it should, or so much of what others also draw on that it soon may."""
        if not self.holds or self._free <= 0:
            return False
        room = self._room(self._cap)
        contested = self._balance.held > 0 and self._free * 3 * SPARE_SHARE > room
        return contested or self._free > 2 * self._spare((), now).out_of(room, self._pace.is_shared)

    def age(self) -> None:
        """Once an interval."""
        self._pace.age(self._reserved)

    def _after(self, event: str) -> None:
        self._state = _TRANSITIONS[event].get(self._state, self._state)
        if self._state in (COUNTING, ASKING):
            self._answer = None

    @property
    def _cap(self) -> int:
        return self._answer.cap if self._answer else 0

    @property
    def _interval(self) -> float:
        return self._limit.renew_seconds if self._limit else DEFAULT_RENEW_SECONDS

    @property
    def _has_fixed_size(self) -> bool:
        return bool(self._limit and self._limit.grant)

    def _is_idle(self, now: float) -> bool:
        return not self._pace.was_used_since(now - self._interval * IDLE_INTERVALS)

    def _room(self, cap: int) -> int:
        balance = self._balance
        return cap - balance.spent - balance.held - balance.forfeited - self._reserved - self._unreported

    def _spare(self, waiting: Sequence[int], now: float) -> Spare:
        if not (self._limit and self._limit.blocks) or self._is_idle(now):
            return Spare()
        return self._pace.spare(self._limit, waiting, is_quiet=not self._pace.was_used_since(now - self._interval))

    def _likely_owed(self, cap: int) -> int:
        """If this renewal is its last: what is settled or open, and a little for what it will start next.

        A call that waits is left out, since another limit may refuse it. Once admitted, it has the amount restated.
        """
        if not self.key.period:  # A slot is not spent.
            return 0
        open_calls = round(self._reserved * self._pace.likely_share)
        return self._unreported + open_calls + min(self._pace.recent_spend, cap // _OWED_TOLERANCE) // 2

    def _delay_to_restate(self, answer: _Answer) -> float | None:
        """Within which to renew, if the ledger would charge a lost sidecar far more or less than it owes."""
        error = abs(self._unreported + self._reserved * self._pace.likely_share - answer.likely_owed)
        if not (0 < answer.cap < error * _OWED_TOLERANCE and self.key.period):
            return None
        return 0 if error > _URGENT_MICRO_USD and self.key.counter.unit is Unit.MICRO_USD else SOON_SECONDS
