"""All that a sidecar must not forget: its tickets, and the usage that the database does not have yet.

Each method that changes the books first tells the journal its own name and arguments. Calling them again in that
order, in another process, gives the same books.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import islice
from typing import Any

from pdp.core.metering.batches import Sent, UsageKey, entries_of
from pdp.core.metering.calls import Estimate, Key, Tab
from pdp.core.metering.charges import Charge, Spend
from pdp.core.metering.ledger import Batch, LeaseHolder, Parked, Succession
from pdp.core.metering.tickets import OPEN_SECONDS, Ticket

Event = tuple[Any, ...]
# The team, user, model and request id, so that an id cannot borrow another request's admission.
RequestKey = tuple[str, str, str, str]
# Admits wait while a batch is chosen, so of a long backlog only the oldest are put in order.
_SORTED_ENTRIES = 20_000


class Books:
    def __init__(self, holder_id: str, secret: bytes) -> None:
        self.holder_id = holder_id
        self.secret = secret
        self.journal: Callable[[Event], None] = lambda event: None
        # The database has one of these numbers. There are several if a process died while adopting the journal.
        self.generations = [0]
        self.tickets: OrderedDict[str, Ticket] = OrderedDict()
        # What to charge a ticket if its gateway is lost with this process.
        self.so_far: dict[str, tuple[Charge, ...]] = {}
        self.lapsed: OrderedDict[str, tuple[Ticket, tuple[Charge, ...]]] = OrderedDict()
        self.by_request: dict[RequestKey, str] = {}
        self.unsent: dict[UsageKey, Spend] = {}
        self.parked: dict[str, Parked] = {}
        self.sent: Sent | None = None
        self.last_batch = 0
        # Whether a database has answered for this holder. From then on, no other may take these books.
        self.belongs = False

    @property
    def holder(self) -> LeaseHolder:
        return LeaseHolder(self.holder_id, self.generations[-1])

    @property
    def succession(self) -> Succession:
        return Succession(self.holder_id, self.generations, self.last_batch, self.belongs)

    @property
    def is_empty(self) -> bool:
        return not (self.tickets or self.lapsed or self.unsent or self.parked or self.sent)

    def open(
        self,
        ticket_id: str,
        at: float,
        tab: Tab,
        estimates: tuple[Estimate, ...],
        request_id: str,
        lapse_after: float = OPEN_SECONDS,
    ) -> None:
        self.journal(("open", ticket_id, at, tab, estimates, request_id, lapse_after))
        self.tickets[ticket_id] = Ticket(at, tab, estimates, request_id, lapse_after)
        if request_id:
            self.by_request[tab.team, tab.user, tab.models[0].name, request_id] = ticket_id

    def extend(self, ticket_id: str, at: float, so_far: tuple[Charge, ...]) -> None:
        self.journal(("extend", ticket_id, at, so_far))
        self.tickets[ticket_id] = Ticket(at, *self.tickets.pop(ticket_id)[1:])
        if so_far:
            self.so_far[ticket_id] = so_far

    def reserve(self, ticket_id: str, tab: Tab, estimates: tuple[Estimate, ...]) -> None:
        self.journal(("reserve", ticket_id, tab, estimates))
        self.tickets[ticket_id] = self.tickets[ticket_id]._replace(tab=tab, estimates=estimates)

    def settle(self, ticket_id: str, charges: tuple[Charge, ...], reference: str) -> None:
        """An open ticket, or a lapsed one, whose earlier charge is taken back."""
        self.journal(("settle", ticket_id, charges, reference))
        ticket, earlier = self.lapsed.pop(ticket_id) if ticket_id in self.lapsed else (self._close(ticket_id), ())
        self._replace(ticket.tab, earlier, charges)
        if reference:
            self.parked[reference] = Parked(ticket.tab, ticket.estimates, charges)

    def lapse(self, ticket_id: str, charges: tuple[Charge, ...]) -> None:
        self.journal(("lapse", ticket_id, charges))
        ticket = self._close(ticket_id)
        self.lapsed[ticket_id] = ticket, charges
        self._replace(ticket.tab, (), charges)

    def forget(self, ticket_id: str) -> None:
        self.journal(("forget", ticket_id))
        del self.lapsed[ticket_id]

    def widen(self, ticket_id: str, tab: Tab) -> None:
        self.journal(("widen", ticket_id, tab))
        if ticket_id in self.lapsed:
            ticket, charges = self.lapsed[ticket_id]
            self.lapsed[ticket_id] = ticket._replace(tab=tab), charges
        else:
            self.tickets[ticket_id] = self.tickets[ticket_id]._replace(tab=tab)

    def send(self, number: int, entries: Sequence[UsageKey], references: Sequence[str]) -> None:
        self.journal(("send", number, entries, references))
        taken = {entry: self.unsent.pop(entry) for entry in entries}
        self.last_batch = number
        self.sent = Sent(number, taken, {reference: self.parked.pop(reference) for reference in references})

    def resolve(self, was_added: bool) -> None:
        self.journal(("resolve", was_added))
        sent, self.sent = self.sent, None
        if sent and not was_added:
            self.parked |= sent.parked
            for entry, spend in sent.entries.items():
                self._owe(entry, spend)

    def belong(self) -> None:
        self.journal(("belong",))
        self.belongs = True

    def adopt(self, generation: int) -> None:
        self.journal(("adopt", generation))
        self.generations.append(generation)

    def restore(self, kind: str, *state: Any) -> None:
        """Takes in one item of `contents`."""
        match kind, state:
            case "numbers", (generations, last_batch):
                self.generations, self.last_batch = list(generations), last_batch
            case "owed", (entry, spend):
                self._owe(entry, spend)
            case "parked", (reference, parked):
                self.parked[reference] = parked
            case "lapsed", (ticket_id, ticket, charges):
                self.lapsed[ticket_id] = ticket, charges
            case _:
                raise ValueError(kind)

    def contents(self) -> Iterator[Event]:
        """The shortest run of events that gives these books. They are copied now, and read at leisure."""
        numbers, belongs, sent = (list(self.generations), self.last_batch), self.belongs, self.sent
        tickets, so_far, lapsed = list(self.tickets.items()), dict(self.so_far), list(self.lapsed.items())
        unsent, parked = dict(self.unsent), dict(self.parked)

        def owed(entries: dict[UsageKey, Spend], references: dict[str, Parked]) -> Iterator[Event]:
            yield from (("restore", "owed", *item) for item in entries.items())
            yield from (("restore", "parked", *item) for item in references.items())

        def events() -> Iterator[Event]:
            yield "restore", "numbers", *numbers
            if belongs:
                yield ("belong",)
            if sent:
                yield from owed(sent.entries, sent.parked)
                yield "send", sent.number, list(sent.entries), list(sent.parked)
            yield from owed(unsent, parked)
            yield from (("restore", "lapsed", ticket_id, *rest) for ticket_id, rest in lapsed)
            for ticket_id, ticket in tickets:
                yield "open", ticket_id, *ticket
                if ticket_id in so_far:
                    yield "extend", ticket_id, ticket.opened_at, so_far[ticket_id]

        return events()

    def next_batch(self, most: int, busy: Set[Key]) -> Batch | None:
        """The largest amounts first, in case a stop runs out of time."""

        def is_free(entry: UsageKey) -> bool:
            return not busy or busy.isdisjoint(entry.counted_on())

        oldest = sorted(islice(self.unsent.items(), _SORTED_ENTRIES), key=lambda item: -abs(item[1].micro_usd))
        entries = list(islice(filter(is_free, (entry for entry, _ in oldest)), most))
        # An estimate must not reach the database after what takes it back, or after its reference.
        entries += [entry._replace(reversal=False) for entry in entries if entry.reversal]
        references = []
        for reference, (tab, _, charges) in islice(self.parked.items(), most):
            if all(map(is_free, own := [entry for entry, _ in entries_of(tab, (), charges)])):
                references.append(reference)
                entries += own
        if not (entries or references):
            return None
        self.send(self.last_batch + 1, [each for each in dict.fromkeys(entries) if each in self.unsent], references)
        return self.sent and self.sent.batch()

    def _close(self, ticket_id: str) -> Ticket:
        ticket = self.tickets.pop(ticket_id)
        self.so_far.pop(ticket_id, None)
        if ticket.request_id:
            tab = ticket.tab
            del self.by_request[tab.team, tab.user, tab.models[0].name, ticket.request_id]
        return ticket

    def _replace(self, tab: Tab, earlier: tuple[Charge, ...], charges: tuple[Charge, ...]) -> None:
        for entry, spend in entries_of(tab, earlier, charges):
            self._owe(entry, spend)

    def _owe(self, entry: UsageKey, spend: Spend) -> None:
        before = self.unsent.get(entry)
        self.unsent[entry] = before.plus(spend) if before else spend
