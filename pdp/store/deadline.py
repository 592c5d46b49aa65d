"""A PostgreSQL connection that is abandoned when the server hangs."""

from typing import TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.rows import TupleRow

# A second more than the statement timeout. A frozen server enforces none, and its kernel still answers TCP.
_ANSWER_SECONDS = 6

Result = TypeVar("Result")


class DeadlineConnection(psycopg.Connection[TupleRow]):
    def wait(self, gen: PQGen[Result], interval: float = 0.1, timeout: float | None = None) -> Result:
        try:
            return super().wait(gen, interval, timeout or _ANSWER_SECONDS)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()
            raise psycopg.OperationalError("timeout") from None
