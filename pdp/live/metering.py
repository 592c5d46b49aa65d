"""The meter with a lock, a clock and the database around it."""

import secrets
import time
from concurrent.futures import Future
from contextlib import suppress
from threading import Lock, Timer

from pdp.core.errors import Unavailable
from pdp.core.metering.admission import Admission, Now, Request, screen
from pdp.core.metering.meter import Meter, Waiter
from pdp.core.snapshot import Snapshot
from pdp.live.clock import Clock
from pdp.live.holder import Holder
from pdp.live.loop import Loop
from pdp.live.readings import Readings
from pdp.live.source import Source
from pdp.store import leases
from pdp.store.database import Database

TOP_UP_SECONDS = 1.0
# Between two renewals, which bounds the load that one sidecar can put on the database.
_GAP_SECONDS = 0.01
_PRUNE_SECONDS = 6 * 3600


class LiveMeter:
    def __init__(self, holder: Holder, readings: Readings, database: Database, clock: Clock) -> None:
        self.source = Source("metering")
        self.loop = Loop("meter", self._step, self.close)
        self.waits = 0
        self.top_ups = 0
        self._holder = holder
        self._readings = readings
        self._database = database
        self._clock = clock
        self._boot_id = secrets.token_hex(12)
        self._meter = Meter(secret=secrets.token_bytes(32))
        self._lock = Lock()
        # In the order of arrival, each with the moment at which to give up on the database.
        self._waiting: dict[Waiter, tuple[Future[Admission], float]] = {}
        self._timer: Timer | None = None
        self._prune_at = clock.monotonic() + _PRUNE_SECONDS * secrets.randbelow(100) / 100

    @property
    def open_tickets(self) -> int:
        return len(self._meter.tickets)

    def admit(self, snapshot: Snapshot, request: Request, credential: str = "") -> Admission | Future[Admission]:
        screened = screen(snapshot, request, self._readings.of(credential), self._clock.time())
        with self._lock:
            now = self._now()
            outcome = self._meter.admit(snapshot, request, screened, now)
            self._wake_if_due(now)
            return self._enqueue(outcome) if isinstance(outcome, Waiter) else outcome

    def settle(self, ticket: str, tokens: int | None, micro_usd: int | None) -> None:
        with self._lock:
            now = self._now()
            self._meter.settle(ticket, tokens, micro_usd, now)
            self._wake_if_due(now)

    def ledger_corrected(self, team: str) -> None:
        with self._lock:
            self._meter.distrust(team, self._now())
        self.loop.wake()

    def renew(self) -> bool:
        """Send one renewal, if one is due. Only one thread may call this."""
        with self._lock:
            renewal = self._meter.renewal(self._holder.snapshot, self._now())
        if renewal is None:
            self._answer_waiters()
            return False
        grants = None
        try:
            grants = self._database.write(lambda connection: leases.renew(connection, self._boot_id, renewal))
            self.source.succeeded(self._clock.time())
            self.top_ups += renewal.awaited
        except Unavailable as error:
            self.source.failed(str(error))
        finally:
            with self._lock:
                if grants is None:
                    self._meter.failed(renewal, self._holder.snapshot, self._now())
                else:
                    self._meter.renewed(renewal, grants, self._holder.snapshot, self._now())
            self._answer_waiters()
        return True

    def close(self) -> None:
        with self._lock:
            self._meter.close(self._holder.snapshot, self._now())
        self._answer_waiters()
        while self.renew():  # A failure ends it, since the retry is not yet due.
            pass

    def _step(self) -> float:
        if self.renew():
            time.sleep(_GAP_SECONDS)
        now = self._clock.monotonic()
        if now >= self._prune_at:
            self._prune_at = now + _PRUNE_SECONDS
            with suppress(Unavailable):
                self._database.write(leases.prune)
        with self._lock:
            # At least every second, so that tickets lapse on time.
            return min(1, max(0, self._meter.due_at - now))

    def _enqueue(self, waiter: Waiter) -> Future[Admission]:
        self.waits += 1
        self._waiting[waiter] = Future(), time.monotonic() + TOP_UP_SECONDS
        if not self._timer:
            self._check_in(TOP_UP_SECONDS)
        return self._waiting[waiter][0]

    def _check_in(self, seconds: float) -> None:
        """One timer serves every waiter. The meter's own thread cannot, since a hung database holds it."""
        self._timer = Timer(seconds, self._give_up_if_overdue)
        self._timer.daemon = True
        self._timer.start()

    def _give_up_if_overdue(self) -> None:
        with self._lock:
            self._timer = None
            if oldest := next(iter(self._waiting.values()), None):
                if (left := oldest[1] - time.monotonic()) > 0:
                    self._check_in(left)
                else:
                    self._meter.give_up(self._holder.snapshot, self._now())
        self._answer_waiters()

    def _answer_waiters(self) -> None:
        with self._lock:
            decided = [(self._waiting.pop(each)[0], each.outcome) for each in list(self._waiting) if each.outcome]
        # Outside the lock, since whoever waits may go straight on to Settle.
        for future, admission in decided:
            future.set_result(admission)

    def _wake_if_due(self, now: Now) -> None:
        if self._meter.asking and self._meter.due_at <= now.monotonic:
            self.loop.wake()

    def _now(self) -> Now:
        return Now(self._clock.time(), self._clock.monotonic())
