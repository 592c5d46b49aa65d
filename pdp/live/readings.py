"""The newest reading of each credential and window."""

from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from threading import Lock

from pdp.core import caps
from pdp.core.caps import Reading
from pdp.core.errors import Exhausted, Invalid, Unavailable
from pdp.core.snapshot import Snapshot
from pdp.live.clock import Clock
from pdp.live.holder import Holder
from pdp.store import readings as stored
from pdp.store.database import Database

MAX_CREDENTIALS = 10_000
MAX_WINDOWS = 32
_SAVE_SECONDS = 0.5


def horizon(snapshot: Snapshot, now: float) -> float:
    """No reading from before this moment can be fresh."""
    return now - max(snapshot.serving.reading_trust_seconds, snapshot.serving.undated_reading_seconds)


class Readings:
    """Each credential's tuple is replaced whole, so `of` takes no lock."""

    def __init__(self, holder: Holder, database: Database, clock: Clock, capacity: int = MAX_CREDENTIALS) -> None:
        self._holder = holder
        self._database = database
        self._clock = clock
        self._capacity = capacity
        self._lock = Lock()
        self._held: OrderedDict[str, tuple[Reading, ...]] = OrderedDict()
        self._cleared_at: dict[str, float] = {}
        self._unsaved: set[str] = set()

    def of(self, credential: str) -> tuple[Reading, ...]:
        return self._held.get(credential, ())

    def combined(
        self, credential: str, new: Iterable[Reading], snapshot: Snapshot, now: float
    ) -> tuple[Reading, ...]:
        """What would be held after recording `new`."""
        oldest = max(horizon(snapshot, now), self._cleared_at.get(credential, 0))
        newest = {
            reading.window: reading
            for reading in sorted((*self.of(credential), *new), key=lambda reading: reading.precedence)
            if reading.observed_at > oldest and snapshot.caps.over(reading.window)
        }
        if len(newest) > MAX_WINDOWS:
            raise Invalid(f"readings would give this credential more than the limit of {MAX_WINDOWS} windows")
        return tuple(newest.values())

    def record(
        self, credential: str, new: Iterable[Reading], snapshot: Snapshot, now: float
    ) -> tuple[Reading, ...]:
        with self._lock:
            if held := self._put(credential, new, snapshot, now):
                self._unsaved.add(credential)
            return held

    def clear(self, credential: str, now: float) -> None:
        with self._lock:
            self._cleared_at[credential] = now
            self._put(credential, (), self._holder.snapshot, now)

    def merge(self, shared: stored.Shared) -> None:
        """Take in other sidecars' readings and clears, and drop what has gone stale."""
        snapshot, now = self._holder.snapshot, self._clock.time()
        with self._lock:
            self._cleared_at = shared.cleared_at
            arrived: dict[str, list[Reading]] = {credential: [] for credential in self._held}
        for credential, reading in shared.readings:
            arrived.setdefault(credential, []).append(reading)
        for credential, new in arrived.items():
            # With no room, a reading that does not block is not worth another's place.
            full = credential not in self._held and len(self._held) >= self._capacity
            if not full or _blocks(new, snapshot, now):
                with self._lock, suppress(Exhausted, Invalid):
                    self._put(credential, new, snapshot, now)

    def save(self) -> float:
        with self._lock:
            credentials, self._unsaved = self._unsaved, set()
        new = {
            (credential, reading.window): reading for credential in credentials for reading in self.of(credential)
        }
        if new:
            stale_before = horizon(self._holder.snapshot, self._clock.time())
            try:
                self._database.write(lambda connection: stored.save(connection, new, stale_before))
            except Unavailable:  # The resolver reports the outage.
                with self._lock:
                    self._unsaved |= credentials & self._held.keys()
        return _SAVE_SECONDS

    def _put(self, credential: str, new: Iterable[Reading], snapshot: Snapshot, now: float) -> tuple[Reading, ...]:
        held = self.combined(credential, new, snapshot, now)
        if not held:
            self._forget(credential)
        elif held != self.of(credential):
            if credential not in self._held and len(self._held) >= self._capacity:
                self._evict_one(snapshot, now)
            self._held[credential] = held
            self._held.move_to_end(credential)
        return held

    def _evict_one(self, snapshot: Snapshot, now: float) -> None:
        for _ in range(len(self._held)):
            oldest = next(iter(self._held))
            if not _blocks(self._held[oldest], snapshot, now):
                return self._forget(oldest)
            self._held.move_to_end(oldest)
        raise Exhausted(f"readings are held for the limit of {self._capacity:,} credentials, and all of them block")

    def _forget(self, credential: str) -> None:
        self._held.pop(credential, None)
        self._unsaved.discard(credential)


def _blocks(readings: Iterable[Reading], snapshot: Snapshot, now: float) -> bool:
    return caps.decide(snapshot.caps, snapshot.serving, readings, now).blocked
