"""When a sidecar next speaks to the database, and of which counters."""

from collections.abc import Iterable
from math import inf

from pdp.core.metering.calls import Key

RETRY_SECONDS = 1.0
# An idle sidecar still learns the database's time, and whether it takes writes.
HEARTBEAT_SECONDS = 30.0
_BUSY_SECONDS = 0.03, 0.4


class Schedule:
    def __init__(self, phase: float) -> None:
        """`phase`, from 0 to 1, keeps sidecars that start together from all renewing at the same moment."""
        self._phase = phase
        # A queue without repeats, and when its most urgent key, or unsent usage, is due.
        self.asking: dict[Key, None] = {}
        self.ask_at = -inf
        # Counters that the last attempts could not lock. They are left alone for a moment.
        self.busy: set[Key] = set()
        self.busy_until = self.retry_at = self.heartbeat_at = -inf
        self._pause = 0.0
        # The next periodic renewal for each interval in use. Counters that share an interval renew together.
        self._rounds: dict[float, float] = {}

    @property
    def due_at(self) -> float:
        return min(self.ask_at, self.heartbeat_at, self.busy_until if self.busy else inf, *self._rounds.values())

    def ask(self, keys: Iterable[Key], at: float) -> None:
        for key in keys:
            self.asking[key] = None
        self.ask_at = min(self.ask_at, at)

    def repeat(self, interval: float, now: float) -> None:
        if interval not in self._rounds:
            self._rounds[interval] = now + interval * (1 - self._phase)
            self._phase = 0

    def rounds_due(self, now: float) -> set[float]:
        """Each is given once; `repeat` sets it again."""
        due = {interval for interval, at in self._rounds.items() if at <= now}
        for interval in due:
            del self._rounds[interval]
        return due

    def note_busy(self, keys: Iterable[Key], now: float) -> None:
        shortest, longest = _BUSY_SECONDS
        again = now < self.busy_until + longest
        self._pause = min(longest, self._pause * 2) if again else shortest
        self.busy.update(keys)
        self.busy_until = now + self._pause

    def release_busy(self, now: float) -> None:
        if self.busy and now >= self.busy_until:
            self.busy, self.ask_at = set(), now
