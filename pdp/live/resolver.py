"""The TTL resolver: polls the database, so that no decision waits for it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Lock
from typing import Any, NamedTuple

from sqlalchemy import Connection

from pdp import price_list
from pdp.core.errors import ContractBroken, PdpError, Unavailable
from pdp.core.keys import Keyring
from pdp.core.names import is_name
from pdp.core.rules import Subject
from pdp.core.snapshot import Stored
from pdp.live.clock import Clock
from pdp.live.holder import Holder
from pdp.live.last_read import LastRead
from pdp.live.readings import Readings, horizon
from pdp.live.source import FeedHealth
from pdp.store import caps, keyring, overrides, prices, readings, serving, teams
from pdp.store.database import Database
from pdp.store.ledger import sessions

_READS_PER_CONTRACT_CHECK = 4
_TURN_SECONDS = 5
# Until the first read, Admit refuses whatever a stored limit might bind. So retries come quickly until then.
_FIRST_RETRY_SECONDS, _LONGEST_FIRST_RETRY_SECONDS = 0.5, 4


class _Part(NamedTuple):
    """What one kind of record gives. A row that cannot be read keeps its last value, and holds up no other."""

    # Values for the fields of `Stored`, by name.
    fields: dict[str, Any]
    faults: Collection[str] = ()
    # The subjects of rows that could never be read. Nobody knows their limits.
    unknown: Collection[Subject] = ()


def _teams(connection: Connection, last: Stored) -> _Part:
    records, faults = teams.read_all(connection)
    records |= {name: last.teams[name] for name in faults if name in last.teams}
    return _Part(
        {"teams": records},
        faults.values(),
        [Subject(name) for name in faults.keys() - records.keys() if is_name(name)],
    )


def _overrides(connection: Connection, last: Stored) -> _Part:
    records, faults = overrides.read_all(connection)
    records |= {each.id: each for each in last.overrides if each.id in faults}
    unknown = overrides.subjects_of(connection, faults.keys() - records.keys()) if faults else ()
    return _Part({"overrides": tuple(records[id] for id in sorted(records))}, faults.values(), unknown)


def _stopped_sessions(connection: Connection, _: Stored) -> _Part:
    return _Part({"stopped_sessions": sessions.stopped(connection)})


def _caps(connection: Connection, _: Stored) -> _Part:
    return _Part({"caps": caps.read(connection)})


def _serving(connection: Connection, _: Stored) -> _Part:
    revision, values = serving.active(connection)
    return _Part({"serving_revision": revision, "serving_overrides": values})


def _prices(connection: Connection, last: Stored) -> _Part:
    return _Part({"price_update": prices.read(connection, last.price_update)})


class _Kind(NamedTuple):
    """A kind of record. One that cannot be read at all keeps its last value, and holds up no other."""

    name: str
    read: Callable[[Connection, Stored], _Part]
    # Until these have been read once, nobody knows which limits apply.
    holds_limits: bool = False


_KINDS = (
    _Kind("teams", _teams, holds_limits=True),
    _Kind("overrides", _overrides, holds_limits=True),
    _Kind("stopped sessions", _stopped_sessions),
    _Kind("usage caps", _caps),
    _Kind("serving settings", _serving),
    _Kind("the price update", _prices),
)


class _Read(NamedTuple):
    stored: Stored
    keys: Keyring
    shared: readings.Shared | None
    faults: list[str]


class Resolver:
    def __init__(
        self, database: Database, holder: Holder, held: Readings, last_read: LastRead, ttl: float, clock: Clock
    ) -> None:
        self.source = FeedHealth("database")
        self.ttl = ttl
        self.contract_broken = False
        # Whether the last read failed as a whole. `source.error` also tells of a kind of record that failed alone.
        self.failing = False
        self._reads = 0
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self._database = database
        self._holder = holder
        self._readings = held
        self._last_read = last_read
        self._clock = clock
        # Reads and this server's own writes take turns, so an older read never replaces a newer write.
        self._turn = Lock()

    def refresh(self) -> float:
        """Read once. Returns the seconds until the next read."""
        if not (self._reads or self.failing) and (kept := self._last_read.restored(self._holder.stored)):
            # First, since a kind of record that cannot be read keeps its last value.
            self._holder.set_stored(kept)
        try:
            if self.failing or self._reads % _READS_PER_CONTRACT_CHECK == 0:
                self._database.verify()
                self.contract_broken = False
            with self._turn:
                stored, self._holder.keys, shared, faults = self._database.read(self._read)
                if stored.price_update is not self._holder.stored.price_update:
                    price_list.prepare(stored.price_update)
                self._set(stored)
                if shared:
                    self._readings.merge(shared)
        except PdpError as error:
            self.contract_broken |= isinstance(error, ContractBroken)
            self.failing = True
            self.source.failed(str(error))
            return self.ttl if self._reads else self._next_first_retry()
        self._reads += 1
        self.failing = not stored.read
        if faults:
            self.source.failed("\n".join(faults))
        else:
            waived = tuple(f"waived by --allow-privileged-role: {finding}" for finding in self._database.waived)
            self.source.succeeded(self._clock.time(), waived)
        # Half, so that a commit just after this read is still in force within one TTL.
        return self.ttl / 2

    @contextmanager
    def writing(self) -> Iterator[Stored]:
        """Commit a change inside this block, then `put_in_force` what it changed."""
        if not self._turn.acquire(timeout=_TURN_SECONDS):
            raise Unavailable("the database is unavailable: it did not answer in time")
        try:
            yield self._holder.stored
        finally:
            self._turn.release()

    def put_in_force(self, **changes: Any) -> None:
        self._set(replace(self._holder.stored, **changes))

    def read_keys(self) -> bool:
        """Read only the keys, now. Returns whether they had changed."""
        with self.writing():
            last = self._holder.keys
            keys = self._holder.keys = self._database.read(lambda connection: keyring.read(connection, last))
        return keys.revision != last.revision

    def _set(self, stored: Stored) -> None:
        self._holder.set_stored(stored)
        self._last_read.keep(stored)

    def _next_first_retry(self) -> float:
        wait, self._retry_seconds = self._retry_seconds, min(2 * self._retry_seconds, _LONGEST_FIRST_RETRY_SECONDS)
        return min(wait, self.ttl)

    def _read(self, connection: Connection) -> _Read:
        stored, shared, faults, limits_known = self._holder.stored, None, [], True
        unknown: set[Subject] = set()
        for kind in _KINDS:
            try:
                part = kind.read(connection, stored)
            except Unavailable as error:
                part = _Part(
                    {}, [f"{kind.name} cannot be read: {error}"], stored.unknown_limits if kind.holds_limits else ()
                )
                limits_known &= not kind.holds_limits
            stored = replace(stored, **part.fields)
            faults += sorted(part.faults)
            unknown.update(part.unknown)
        keys = self._holder.keys
        try:
            keys = keyring.read(connection, keys)
            faults += sorted(keys.faults.values())
        except Unavailable as error:
            faults.append(f"keys cannot be read: {error}")
        try:
            shared = readings.read(connection, since=horizon(self._holder.snapshot, self._clock.time()))
        except Unavailable as error:
            faults.append(f"readings cannot be read: {error}")
        return _Read(
            replace(stored, read=stored.read or limits_known, unknown_limits=frozenset(unknown)),
            keys,
            shared,
            faults,
        )
