"""The TTL resolver: polls the database, so that no decision waits for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Lock
from typing import Any

from sqlalchemy import Connection

from pdp.core.errors import ContractBroken, PdpError, Unavailable
from pdp.core.snapshot import Stored
from pdp.live.clock import Clock
from pdp.live.holder import Holder
from pdp.live.readings import Readings, horizon
from pdp.live.source import Source
from pdp.store import caps, overrides, readings, serving, teams
from pdp.store.database import Database

_READS_PER_CONTRACT_CHECK = 4
_TURN_SECONDS = 5


class Resolver:
    def __init__(self, database: Database, holder: Holder, held: Readings, ttl: float, clock: Clock) -> None:
        self.source = Source("database")
        self.ttl = ttl
        self.contract_broken = False
        self._database = database
        self._holder = holder
        self._readings = held
        self._clock = clock
        # Reads and this server's own writes take turns, so an older read never replaces a newer write.
        self._turn = Lock()

    def refresh(self) -> float:
        """Read once. Returns the seconds until the next read."""
        try:
            if self.source.error or self.source.successes % _READS_PER_CONTRACT_CHECK == 0:
                self._database.verify()
                self.contract_broken = False
            with self._turn:
                stored, shared = self._database.read(self._read)
                self._holder.set_stored(stored)
                self._readings.merge(shared)
        except PdpError as error:
            self.contract_broken |= isinstance(error, ContractBroken)
            self.source.failed(str(error))
            return self.ttl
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
        self._holder.set_stored(replace(self._holder.stored, **changes))

    def _read(self, connection: Connection) -> tuple[Stored, readings.Shared]:
        stored = Stored(True, teams.read_all(connection), caps.read(connection), *serving.active(connection))
        stored = replace(stored, overrides=overrides.read_all(connection))
        return stored, readings.read(connection, since=horizon(self._holder.snapshot, self._clock.time()))
