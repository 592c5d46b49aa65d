"""Transactions with deadlines and bounded retries, on a database whose contract has been checked."""

import math
import random
import time
from collections.abc import Callable
from typing import Literal, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from pdp.core.errors import ContractBroken, Unavailable
from pdp.store import contract, history, migrate
from pdp.store.engines import SCHEMA, describe, is_conflict, open_engine, parse_url
from pdp.store.migrations import MIGRATIONS

Result = TypeVar("Result")
Mode = Literal["read", "write", "serializable", "inspect", "migrate"]

MAX_ATTEMPTS = 10
_RETRY_FOR_SECONDS = 3

_TIMEOUTS = (
    "SET LOCAL statement_timeout = '5s'; SET LOCAL lock_timeout = '1s';"
    " SET LOCAL idle_in_transaction_session_timeout = '10s'"
)
# psycopg reads times only in the ISO style.
_SESSION = f"SET LOCAL search_path = {SCHEMA}; SET LOCAL DateStyle = ISO"
_POSTGRES_BEGIN: dict[Mode, str] = {
    "read": f"REPEATABLE READ, READ ONLY; {_TIMEOUTS}",
    "inspect": f"READ COMMITTED, READ ONLY; {_TIMEOUTS}",
    "write": f"READ COMMITTED; {_TIMEOUTS}",
    "serializable": f"SERIALIZABLE; {_TIMEOUTS}",
    "migrate": "READ COMMITTED",
}


class Database:
    def __init__(
        self, url: str, *, admin: bool = False, allow_privileged_role: bool = False, patient: bool = False
    ) -> None:
        """`admin` says that this process serves the admin API, which the sidecar role cannot."""
        self._engine = open_engine(parse_url(url), patient)
        self._admin = admin
        self._allow_privileged_role = allow_privileged_role
        self._unusable: str | None = "the database has not been reached since start"
        self.kind = self._engine.dialect.name
        self.waived: tuple[str, ...] = ()

    def verify(self) -> None:
        """Check the contract, migrating SQLite first. Until this passes, no row is read or written."""
        try:
            if self._unusable and self.is_old_sqlite():
                self.unverified("migrate", migrate.to_version)
            findings = self.unverified("inspect", lambda connection: contract.check(connection, self._admin))
            waived = [found.text for found in findings if found.is_excess and self._allow_privileged_role]
            if broken := [found.text for found in findings if found.text not in waived]:
                raise ContractBroken(broken)
        except ContractBroken:
            self._unusable = "the database breaks its contract; see Status"
            raise
        self._unusable, self.waived = None, tuple(waived)

    def is_old_sqlite(self) -> bool:
        """Asked before migrating, so that most starts need no write lock."""
        if self.kind != "sqlite":
            return False
        return history.version(self.unverified("inspect", history.applied)) < len(MIGRATIONS)

    def read(self, work: Callable[[Connection], Result]) -> Result:
        return self._verified("read", work)

    def write(self, work: Callable[[Connection], Result], serializable: bool = False) -> Result:
        return self._verified("serializable" if serializable else "write", work)

    def unverified(self, mode: Mode, work: Callable[[Connection], Result]) -> Result:
        """Run `work` in one transaction, and again after a conflict."""
        give_up_at = time.monotonic() + (math.inf if mode == "migrate" else _RETRY_FOR_SECONDS)
        attempt = 0
        while True:
            attempt += 1
            try:
                with self._engine.begin() as connection:
                    connection.exec_driver_sql(self._begin(mode))
                    return work(connection)
            except SQLAlchemyError as error:
                if not is_conflict(error) or attempt == MAX_ATTEMPTS or time.monotonic() > give_up_at:
                    raise Unavailable(f"the database is unavailable: {describe(error)}") from None
            time.sleep(random.uniform(0, min(0.25, 0.005 * 2**attempt)))

    def close(self) -> None:
        self._engine.dispose()

    def _verified(self, mode: Mode, work: Callable[[Connection], Result]) -> Result:
        if self._unusable:
            raise Unavailable(self._unusable)
        return self.unverified(mode, work)

    def _begin(self, mode: Mode) -> str:
        if self.kind == "sqlite":
            return "BEGIN" if mode in ("read", "inspect") else "BEGIN IMMEDIATE"
        return f"SET TRANSACTION ISOLATION LEVEL {_POSTGRES_BEGIN[mode]}; {_SESSION}"
