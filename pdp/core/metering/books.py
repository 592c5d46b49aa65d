"""All that a sidecar must not forget: its tickets, and the usage that the database does not have yet.

Each method that changes the books first tells the journal its own name and arguments. Calling them again in that
order, in another process, gives the same books.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any, NamedTuple

from pdp.core.counters import Unit, Window
from pdp.core.metering.calls import Estimate, Key, Tab
from pdp.core.metering.charges import Charge, Spend
from pdp.core.metering.ledger import COMPANY_MONTH, Batch, Holder, Parked, Row
from pdp.core.metering.tickets import Ticket

Event = tuple[Any, ...]
# The team, user, model and request id, so that an id cannot borrow another request's admission.
RequestKey = tuple[str, str, str, str]


class Entry(NamedTuple):
    """Unreported usage is added up under these."""

    tab: Tab
    model: str
    # It takes an estimate back. Kept apart, as a lease must not shrink until the database has it.
    reversal: bool = False

    def counted_on(self) -> list[Key]:
        return [
            key
            for key in self.tab.keys
            if key.counter.window is not Window.IN_FLIGHT and key.counter.scope.covers_model(self.model)
        ]


class Sent(NamedTuple):
    """A batch that the database may or may not have added."""

    number: int
    entries: dict[Entry, Spend]
    parked: dict[str, Parked]


class Books:
    def __init__(self, holder_id: str, secret: bytes) -> None:
        self.holder_id = holder_id
        self.secret = secret
        self.journal: Callable[[Event], None] = lambda event: None
        # The database has one of these. There are several after adoptions that died halfway.
        self.generations = [0]
        self.tickets: OrderedDict[str, Ticket] = OrderedDict()
        # What to charge a ticket if its gateway is lost with this process.
        self.so_far: dict[str, tuple[Charge, ...]] = {}
        self.lapsed: OrderedDict[str, tuple[Ticket, tuple[Charge, ...]]] = OrderedDict()
        self.by_request: dict[RequestKey, str] = {}
        self.unsent: dict[Entry, Spend] = {}
        self.parked: dict[str, Parked] = {}
        self.sent: Sent | None = None
        self.last_batch = 0

    @property
    def holder(self) -> Holder:
        return Holder(self.holder_id, self.generations[-1])

    @property
    def is_empty(self) -> bool:
        return not (self.tickets or self.lapsed or self.unsent or self.parked or self.sent)

    def open(self, ticket_id: str, at: float, tab: Tab, estimates: tuple[Estimate, ...], request_id: str) -> None:
        self.journal(("open", ticket_id, at, tab, estimates, request_id))
        self.tickets[ticket_id] = Ticket(at, tab, estimates, request_id)
        if request_id:
            self.by_request[tab.team, tab.user, tab.models[0].name, request_id] = ticket_id

    def extend(self, ticket_id: str, at: float, so_far: tuple[Charge, ...]) -> None:
        self.journal(("extend", ticket_id, at, so_far))
        self.tickets[ticket_id] = self.tickets.pop(ticket_id)._replace(opened_at=at)
        if so_far:
            self.so_far[ticket_id] = so_far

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

    def correct(self, tab: Tab, earlier: tuple[Charge, ...], charges: tuple[Charge, ...]) -> None:
        self.journal(("correct", tab, earlier, charges))
        self._replace(tab, earlier, charges)

    def send(self, number: int, entries: Sequence[Entry], references: Sequence[str]) -> None:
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
        numbers, sent = (list(self.generations), self.last_batch), self.sent
        tickets, so_far, lapsed = list(self.tickets.items()), dict(self.so_far), list(self.lapsed.items())
        unsent, parked = dict(self.unsent), dict(self.parked)

        def owed(entries: dict[Entry, Spend], references: dict[str, Parked]) -> Iterator[Event]:
            yield from (("restore", "owed", *item) for item in entries.items())
            yield from (("restore", "parked", *item) for item in references.items())

        def events() -> Iterator[Event]:
            yield "restore", "numbers", *numbers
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
        """The largest amounts first, in case a stop runs out of time. An estimate goes before its reversal."""
        entries = [entry for entry in self.unsent if not busy or busy.isdisjoint(entry.counted_on())]
        if len(entries) > most:
            entries.sort(key=lambda entry: (entry.reversal, -self.unsent[entry].micro_usd))
            del entries[most:]
        staying = {entry.tab for entry in self.unsent.keys() - entries} if self.parked else ()
        references = [reference for reference, parked in self.parked.items() if parked.tab not in staying][:most]
        if not (entries or references):
            return None
        self.send(self.last_batch + 1, entries, references)
        return self.batch()

    def batch(self) -> Batch | None:
        """The one that was sent, as the database takes it."""
        if self.sent is None:
            return None
        records: dict[Row, Spend] = {}
        totals: dict[Key, tuple[int, int]] = {}
        covered: dict[Key, int] = {}
        for entry, spend in self.sent.entries.items():
            if all(key.counter.unit is not Unit.TOKENS for key in entry.tab.keys):
                # Media. Quotas skip it, and they start from the records.
                spend = spend._replace(tokens=0, estimated_tokens=0, counted_tokens=0)
            row = Row.of(entry.tab, entry.model)
            records[row] = records[row].plus(spend) if row in records else spend
            for key in entry.counted_on():
                amount, estimated = spend.on(key.counter)
                covered[key] = covered.get(key, 0) + max(0, amount)
                if key.counter != COMPANY_MONTH:
                    before = totals.get(key, (0, 0))
                    totals[key] = before[0] + amount, before[1] + estimated
        return Batch(self.sent.number, records, totals, covered, self.sent.parked)

    def _close(self, ticket_id: str) -> Ticket:
        ticket = self.tickets.pop(ticket_id)
        self.so_far.pop(ticket_id, None)
        if ticket.request_id:
            tab = ticket.tab
            del self.by_request[tab.team, tab.user, tab.models[0].name, ticket.request_id]
        return ticket

    def _replace(self, tab: Tab, earlier: tuple[Charge, ...], charges: tuple[Charge, ...]) -> None:
        for model, spend in earlier:
            self._owe(Entry(tab, model, reversal=True), spend.reversed())
        for model, spend in charges:
            self._owe(Entry(tab, model), spend)

    def _owe(self, entry: Entry, spend: Spend) -> None:
        before = self.unsent.get(entry)
        self.unsent[entry] = before.plus(spend) if before else spend
