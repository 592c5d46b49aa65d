"""Admitted requests that have not been settled."""

from collections import OrderedDict
from collections.abc import Iterator
from hashlib import blake2b
from hmac import compare_digest
from typing import NamedTuple

from pdp.core.errors import NotFound

MAX_OPEN_TICKETS = 100_000
OPEN_SECONDS = 15 * 60
CORRECTABLE_SECONDS = 60 * 60

# The team, user, model and request id.
RequestKey = tuple[str, str, str, str]


class Ticket(NamedTuple):
    opened_at: float
    team: str
    month: str
    day: str
    tokens: int
    micro_usd: int
    drew_tpm: bool
    warnings: tuple[str, ...]
    request: RequestKey | None


class Tickets:
    """Ids are signed, so a settled one can be told from an unknown one without remembering it."""

    def __init__(self, secret: bytes, capacity: int = MAX_OPEN_TICKETS) -> None:
        self._secret = secret
        self._capacity = capacity
        self._issued = 0
        self._open: OrderedDict[str, Ticket] = OrderedDict()
        self._lapsed: OrderedDict[str, Ticket] = OrderedDict()
        self._by_request: dict[RequestKey, str] = {}

    def __len__(self) -> int:
        return len(self._open)

    @property
    def full(self) -> bool:
        return len(self._open) >= self._capacity

    def issue(self, ticket: Ticket) -> str:
        self._issued += 1
        ticket_id = self._signed(f"{self._issued}.{int(ticket.opened_at)}")
        self._open[ticket_id] = ticket
        if ticket.request:
            self._by_request[ticket.request] = ticket_id
        return ticket_id

    def open_for(self, request: RequestKey) -> tuple[str, Ticket] | None:
        ticket_id = self._by_request.get(request)
        return (ticket_id, self._open[ticket_id]) if ticket_id else None

    def redeem(self, ticket_id: str, now: float) -> tuple[Ticket, bool] | None:
        """The ticket and whether it was still open, or None if it has been settled already."""
        if ticket_id in self._open:
            return self._close(ticket_id), True
        if ticket_id in self._lapsed:
            return self._lapsed.pop(ticket_id), False
        body = ticket_id.rpartition(".")[0]
        if not compare_digest(self._signed(body).encode(), ticket_id.encode()):
            raise NotFound("ticket is unknown: it is from another sidecar, or from before a restart")
        if now - int(body.partition(".")[2]) >= OPEN_SECONDS + CORRECTABLE_SECONDS:
            raise NotFound("ticket is too old to settle; if it was still open, it was charged at its estimate")
        return None

    def lapse(self, now: float) -> Iterator[Ticket]:
        """Close the tickets that have been open too long. They can be corrected for a while."""
        for ticket_id in _opened_by(self._open, now - OPEN_SECONDS):
            self._lapsed[ticket_id] = self._close(ticket_id)
            yield self._lapsed[ticket_id]
        for ticket_id in _opened_by(self._lapsed, now - OPEN_SECONDS - CORRECTABLE_SECONDS):
            del self._lapsed[ticket_id]

    def _close(self, ticket_id: str) -> Ticket:
        ticket = self._open.pop(ticket_id)
        if ticket.request:
            del self._by_request[ticket.request]
        return ticket

    def _signed(self, body: str) -> str:
        return f"{body}.{blake2b(body.encode(), key=self._secret, digest_size=16).hexdigest()}"


def _opened_by(tickets: OrderedDict[str, Ticket], moment: float) -> Iterator[str]:
    """The oldest id, again and again; the caller removes each."""
    while tickets and tickets[oldest := next(iter(tickets))].opened_at <= moment:
        yield oldest
