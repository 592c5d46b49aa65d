"""The meters with a lock, a clock and the ledger around them."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from datetime import date
from math import inf
from pathlib import Path
from threading import Condition, Event, Lock

from pdp.core.access import Reason
from pdp.core.errors import NotFound, Stale, Unavailable
from pdp.core.metering import batches
from pdp.core.metering.admission import Admission
from pdp.core.metering.calls import Estimate, Key, Now, Request, Tab, Usage
from pdp.core.metering.charges import Charge, Pricing, charges_for
from pdp.core.metering.claims import widened
from pdp.core.metering.judge import capped
from pdp.core.metering.ledger import Batch, Ledger, Parked, Renewal
from pdp.core.metering.meter import Meter, Waiter
from pdp.core.metering.schedule import RETRY_SECONDS
from pdp.core.metering.tickets import Ticket
from pdp.core.periods import day_of
from pdp.core.snapshot import Snapshot
from pdp.live.clock import Clock
from pdp.live.holder import Holder
from pdp.live.keepers import Keeper, Keepers
from pdp.live.loop import Loop
from pdp.live.readings import Readings
from pdp.live.source import FeedHealth
from pdp.live.waiting import TOP_UP_SECONDS, WaitingRoom

# Between two renewals that no request waits for, which bounds the load that one sidecar can put on the database.
_GAP_SECONDS = 0.01
_SKEW_SECONDS = 30
# How long a start or a stop may spend on reports. The journal keeps the rest.
_DRAIN_SECONDS = 4


class LiveMeter:
    def __init__(
        self, holder: Holder, readings: Readings, ledger: Ledger, clock: Clock, state_dir: Path | None = None
    ) -> None:
        self.source = FeedHealth("metering")
        # Called when the source starts or stops failing.
        self.on_change: Callable[[], None] = lambda: None
        self.lock = Lock()
        self.keepers = Keepers(state_dir, self.lock)
        self.loop = Loop("meter", self._step, self.close)
        self.waits = self.top_ups = self.admits = 0
        self._holder = holder
        self._readings = readings
        self._ledger = ledger
        self._clock = clock
        self._room = WaitingRoom(self.lock, self._give_up)
        self._reported = Condition(self.lock)
        self._someone_waits = Event()
        # The database's time less this machine's monotonic clock, once it is known.
        self._epoch: float | None = None
        self._wakes_at = self._confirm_at = -inf
        self._failures, self._reports_fail = 0, False

    @property
    def holder(self) -> str:
        return self.keepers.own.meter.books.holder_id

    @property
    def open_tickets(self) -> int:
        return sum(len(keeper.meter.books.tickets) for keeper in self.keepers)

    def now(self) -> float:
        """By the database's clock, which decides periods."""
        return self._clock.time() if self._epoch is None else self._epoch + self._clock.monotonic()

    def today(self) -> date:
        return day_of(self.now(), self._holder.snapshot.deployment.timezone)

    def moment(self) -> Now:
        monotonic = self._clock.monotonic()
        return Now(self._clock.time() if self._epoch is None else self._epoch + monotonic, monotonic)

    def warnings(self) -> list[str]:
        warnings = [*self.keepers.warnings(), *self._ledger.warnings()]
        if self.source.error:
            warnings.insert(0, f"usage cannot be reported, nor leases renewed: {self.source.error}")
        if abs(ahead := self._clock.time() - self.now()) > _SKEW_SECONDS:
            side = "ahead of" if ahead > 0 else "behind"
            warnings.append(
                f"this machine's clock is {abs(ahead):,.0f} s {side} the database's, which periods follow"
            )
        return warnings

    def capped(self, snapshot: Snapshot, credential: str) -> Admission | None:
        return capped(snapshot, self._readings.of(credential), self._clock.time())

    def admit(self, snapshot: Snapshot, request: Request, credential: str = "") -> Admission | Future[Admission]:
        cap = self.capped(snapshot, credential) if credential else None
        with self.lock:
            self.admits += 1
            meter = self.keepers.own.meter
            for keeper in self.keepers.adopted:
                if request.request_id and (ticket := keeper.meter.earlier(request)):
                    return Admission(True, Reason.POLICY_ALLOWS, ticket=ticket)
            return self._answer(meter, meter.admit(snapshot, request, cap, self.moment()))

    def settle(
        self, ticket: str, used: Sequence[Usage], guessed: bool, reference: str, pricing: Pricing
    ) -> tuple[Tab, tuple[Charge, ...]] | None:
        with self.lock:
            if (meter := self.keepers.holding(ticket)) is None:
                return None
            settled = meter.calls.settle(
                self._holder.snapshot, ticket, used, guessed, reference, pricing, self.moment()
            )
            self._wake_if_due(meter)
            return settled

    def extend(self, ticket: str, so_far: Sequence[Usage], pricing: Pricing) -> Ticket:
        """Keep a ticket from lapsing."""
        with self.lock:
            return self._holding(ticket).calls.extend(self._holder.snapshot, ticket, so_far, pricing, self.moment())

    def change(self, ticket: str, request: Request, known: Estimate | None) -> Admission | Future[Admission]:
        """Change an open call's reservation. `known` is what its provider has reported so far."""
        with self.lock:
            meter, now = self._holding(ticket), self.moment()
            if known and meter.calls.open_ticket(ticket):
                meter.calls.cover(ticket, known, now.monotonic)
            return self._answer(meter, meter.change(self._holder.snapshot, ticket, request, now))

    def correct(self, reference: str, used: Sequence[Usage], pricing: Pricing) -> bool:
        """Uses the database, where the charge waits for whichever sidecar sees the real usage."""
        self.loop.wake()
        with self._reported:
            if not self._reported.wait_for(lambda: not self._has_unsent(reference), TOP_UP_SECONDS):
                raise Unavailable("the database is unavailable: the charge to correct has not reached it yet")

        entries: list[batches.UsageKey] = []

        def correction(parked: Parked) -> Batch:
            charges = charges_for(parked.tab.models, parked.estimates, used, False, pricing)
            tab = widened(self._holder.snapshot, parked.tab, charges, used)
            entries.extend(batches.UsageKey(tab, each.model) for each in (*parked.charges, *charges))
            return batches.correction(tab, parked.charges, charges)

        if (batch := self._ledger.correct(reference, correction)) is None:
            return False
        with self.lock:
            shares = self.keepers.own.meter.shares
            shares.hear_again(batch.covered, self._clock.monotonic())
            shares.check_missed(entries, self._holder.snapshot, self.moment())
        self.loop.wake()
        return True

    def flush(self, seconds: float = 30) -> bool:
        """Report what is settled now, not at the next interval. Says whether that was done in time."""

        def hurry() -> None:
            for keeper in self.keepers:
                keeper.meter.shares.schedule.ask((), -inf)
            self.loop.wake()

        def is_done() -> bool:
            if any(keeper.meter.shares.sent_at != inf for keeper in self.keepers):
                return False
            # A renewal may leave something for later, which is not waited for either.
            if not (done := all(keeper.meter.is_settled_up for keeper in self.keepers)):
                hurry()
            return done

        with self._reported:
            hurry()
            return self._reported.wait_for(is_done, seconds)

    def database_is_back(self) -> None:
        """Someone else has reached it, so calls need not be refused until the next retry."""
        with self._reported:
            self._confirm_at = -inf
            for keeper in self.keepers:
                keeper.meter.shares.try_again()
            self.loop.wake()
            # So that a sidecar which now turns ready can meter too.
            self._reported.wait_for(lambda: not self.source.error, TOP_UP_SECONDS)

    def ledger_corrected(self) -> None:
        with self.lock:
            self.keepers.own.meter.forget_balances(self.moment())
        self.loop.wake()

    def take_spent(self) -> dict[Key, int]:
        """The budgets and quotas that have refused a call as spent, with its amount, since this was last asked."""
        with self.lock:
            meter = self.keepers.own.meter
            spent, meter.spent = meter.spent, {}
            return spent

    def open(self) -> None:
        """Before the first call: learn the database's time, and finish what earlier processes left."""
        self.keepers.open(self.moment())
        self._drain(lambda: False)

    def close(self) -> None:
        with self.lock:
            for keeper in self.keepers:
                keeper.meter.close(self._holder.snapshot, self.moment())
        self._room.answer()
        self._drain(lambda: any(keeper.meter.shares.schedule.busy for keeper in self.keepers))
        with self.lock:
            self.keepers.close()

    def renew(self) -> bool:
        """Send each renewal that is due, and say whether there was any. Only one thread may call this."""
        sent = [self._renew(keeper) if keeper.confirmed else self._confirm(keeper) for keeper in self.keepers]
        return any(sent)

    def _renew(self, keeper: Keeper) -> bool:
        meter, grants = keeper.meter, None
        with self.lock:
            sent = self.moment()
            renewal = meter.renewal(self._holder.snapshot, sent)
            if renewal is None and keeper is not self.keepers.own and keeper.is_finished:
                self.keepers.retire(keeper)
        try:
            if renewal:
                grants = self._ledger.renew(renewal)
                self._succeeded(renewal, grants.now, sent.monotonic)
        except Unavailable as error:
            self._failed(renewal, str(error))
        except Stale as error:
            with self.lock:
                self.keepers.disown(keeper, str(error))
                meter.close(self._holder.snapshot, self.moment())
        finally:
            with self._reported:
                if renewal and grants:
                    meter.renewed(renewal, grants, self._holder.snapshot, self.moment())
                elif renewal:
                    meter.failed(renewal, self._holder.snapshot, self.moment())
                self._reported.notify_all()
            self._room.answer()
        return renewal is not None

    def _confirm(self, keeper: Keeper) -> bool:
        if self._clock.monotonic() < self._confirm_at:
            return False
        try:
            leased = self._ledger.adopt(keeper.meter.books.succession)
        except Unavailable:  # The own meter's renewals report the outage.
            self._confirm_at = self._clock.monotonic() + RETRY_SECONDS
            return False
        except Stale as error:
            with self.lock:
                self.keepers.disown(keeper, str(error))
            return False
        with self.lock:
            keeper.confirmed = True
            keeper.meter.inherit(leased, self.moment())
        return True

    def _succeeded(self, renewal: Renewal, database_now: float, sent_at: float) -> None:
        # After a pause, the time in the reply is no longer now.
        if (now := self._clock.monotonic()) - sent_at < 2 or self._epoch is None:
            self._epoch = database_now - now
        self.top_ups += renewal.awaited
        # On a full disk a renewal that adds no row may still work.
        self._reports_fail &= not renewal.batch and not all(keeper.meter.is_settled_up for keeper in self.keepers)
        if not self._reports_fail:
            was_failing, self._failures = self.source.error, 0
            self.source.succeeded(self._clock.time())
            if was_failing:
                self.on_change()

    def _failed(self, renewal: Renewal | None, error: str) -> None:
        self._reports_fail |= bool(renewal and renewal.batch)
        self._failures += 1
        if self._failures > 1:  # The first is tried again at once.
            self.source.failed(error)
            self.on_change()

    def _drain(self, worth_waiting: Callable[[], bool]) -> None:
        """A failing database ends it, since the retry is not yet due."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        while time.monotonic() < deadline:
            if not self.renew():
                if not worth_waiting():
                    return
                time.sleep(_GAP_SECONDS)

    def _step(self) -> float:
        self._wakes_at = -inf
        self._someone_waits.clear()
        if self.renew():
            self._someone_waits.wait(_GAP_SECONDS)
        with self.lock:
            now = self._clock.monotonic()
            # At least every second, so that tickets lapse on time.
            self._wakes_at = min(now + 1, *(keeper.meter.due_at for keeper in self.keepers if keeper.confirmed))
            return max(0, self._wakes_at - now)

    def _give_up(self, overdue: Sequence[Waiter]) -> None:
        for keeper in self.keepers:
            keeper.meter.give_up(overdue, self._holder.snapshot, self.moment())

    def _holding(self, ticket: str) -> Meter:
        if (meter := self.keepers.holding(ticket)) is None:
            raise NotFound("ticket is not open: it has been settled")
        return meter

    def _answer(self, meter: Meter, outcome: Admission | Waiter) -> Admission | Future[Admission]:
        if isinstance(outcome, Waiter):
            self.waits += bool(outcome.short)
            self._someone_waits.set()
            self.loop.wake()
            return self._room.enter(outcome)
        self._wake_if_due(meter)
        return outcome

    def _has_unsent(self, reference: str) -> bool:
        books = (keeper.meter.books for keeper in self.keepers)
        return any(reference in each.parked or (each.sent and reference in each.sent.parked) for each in books)

    def _wake_if_due(self, meter: Meter) -> None:
        schedule = meter.shares.schedule
        if schedule.ask_at < self._wakes_at and schedule.retry_at < self._wakes_at:
            self._wakes_at = -inf
            self.loop.wake()
