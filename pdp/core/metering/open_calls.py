"""A call from its admission to its charge: settled, extended, or lapsed at its likely cost."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from math import inf

from pdp.core.counters import Window
from pdp.core.errors import NotFound
from pdp.core.metering.books import Books
from pdp.core.metering.calls import Estimate, Now, Request, Tab, Usage
from pdp.core.metering.charges import Charge, Pricing, charges_for
from pdp.core.metering.claims import Claim, Plan, Planner, is_turn, widened
from pdp.core.metering.fitting import reserved_by
from pdp.core.metering.shares import Gauge, Shares
from pdp.core.metering.tickets import CORRECTABLE_SECONDS, OPEN_SECONDS, Signer, Ticket
from pdp.core.snapshot import Snapshot

# Looking a member up on its enum is slow enough to show in Settle.
_IN_FLIGHT = Window.IN_FLIGHT

# A claim, its gauge and the amount that the call takes from it.
Take = tuple[Claim, Gauge, int]


class OpenCalls:
    def __init__(self, books: Books, shares: Shares, capacity: int) -> None:
        self.signer = Signer(books.secret)
        self.capacity = capacity
        self._books = books
        self._shares = shares
        # For an open ticket, what it drew from token rates. A bucket heals in a minute, so it is not journaled.
        self._drawn: dict[str, list[Take]] = {}
        # For an open ticket, what its provider has reported. The journal has a reservation that covers it.
        self._known: dict[str, Estimate] = {}
        self._likely = shares.likely
        # No ticket lapses before this.
        self._lapses_at = -inf

    def open(self, request: Request, tab: Tab, drawn: list[Take], now: float) -> str:
        """Gives the ticket."""
        books = self._books
        if books.lapsed and len(books.tickets) + len(books.lapsed) >= self.capacity:
            books.forget(next(iter(books.lapsed)))
        ticket_id = self.signer.issue(now)
        lapse_after = request.lapse_after or OPEN_SECONDS
        books.open(ticket_id, now, tab, request.estimates, request.request_id, lapse_after)
        if now + lapse_after < self._lapses_at:
            self._lapses_at = now + lapse_after
        if drawn:
            self._drawn[ticket_id] = drawn
        return ticket_id

    def settle(
        self,
        snapshot: Snapshot,
        ticket_id: str,
        used: Sequence[Usage],
        guessed: bool,
        reference: str,
        pricing: Pricing,
        now: Now,
    ) -> tuple[Tab, tuple[Charge, ...]] | None:
        """None for a repeat."""
        books, moment = self._books, now.monotonic
        if was_open := ticket_id in books.tickets:
            ticket = books.tickets[ticket_id]
        elif ticket_id in books.lapsed:
            ticket = books.lapsed[ticket_id][0]
        else:
            self.signer.check_settled(ticket_id, moment)
            return None
        charges = charges_for(ticket.tab.models, ticket.estimates, used, guessed, pricing)
        tab = self._tab_for(snapshot, ticket_id, ticket.tab, charges, used) if len(used) > 1 else ticket.tab
        books.settle(ticket_id, charges, reference)
        self._charge(tab, ticket if was_open else None, charges, moment)
        if drawn := self._drawn.pop(ticket_id, None):
            self._correct_rates(tab, drawn, charges, moment)
        self._known.pop(ticket_id, None)
        if not guessed:
            self._likely.learn(tab, ticket.estimates, charges)
        if reference:
            self._shares.schedule.ask((), moment)
        return tab, charges

    def open_ticket(self, ticket_id: str) -> Ticket:
        """Raises NotFound, with the cause, unless it is open."""
        if ticket := self._books.tickets.get(ticket_id):
            return ticket
        if ticket_id in self._books.lapsed:
            raise NotFound("ticket is not open: it has lapsed, and Settle can still correct its charge")
        if self.signer.issued(ticket_id):
            raise NotFound("ticket is not open: it has been settled, or lapsed long ago")
        raise NotFound("ticket is not open: it is from another sidecar, or from one whose journal was lost")

    def extend(
        self, snapshot: Snapshot, ticket_id: str, so_far: Sequence[Usage], pricing: Pricing, now: Now
    ) -> Ticket:
        """`so_far` is from a gateway inside this process: if that ends, so has the call, and this is its charge."""
        ticket = self.open_ticket(ticket_id)
        charges = charges_for(ticket.tab.models, ticket.estimates, so_far, True, pricing) if so_far else ()
        if len(so_far) > 1:
            self._tab_for(snapshot, ticket_id, ticket.tab, charges, so_far)
        self._books.extend(ticket_id, now.monotonic, charges)
        return self._books.tickets[ticket_id]

    def change(self, ticket_id: str, plan: Plan, estimates: tuple[Estimate, ...], now: float) -> None:
        """Make these the call's reservation, on the plan's counters and those that it already has."""
        old = self._books.tickets[ticket_id].tab
        if (keys := plan.tab.keys) != old.keys:
            keys += tuple(key for key in old.keys if key not in keys and not is_turn(key.counter))
        self._rebook(ticket_id, old if keys == old.keys else replace(old, keys=keys), estimates, now)

    def cover(self, ticket_id: str, known: Estimate, now: float) -> None:
        """What the provider has reported of the first model is spent, so it is reserved whether or not it fits."""
        ticket = self._books.tickets[ticket_id]
        self._known[ticket_id] = known
        self._rebook(ticket_id, ticket.tab, (ticket.estimates[0].at_least(known), *ticket.estimates[1:]), now)

    def follow(self, snapshot: Snapshot, planner: Planner, now: Now) -> None:
        """After a change of policy: the calls that are open reserve on the limits that have arrived."""
        tabs: dict[Tab, Tab] = {}
        for ticket_id, ticket in list(self._books.tickets.items()):
            if (tab := ticket.tab) not in tabs:
                plan = planner.plan_of(snapshot, tab, now.wall)
                more = [key for key in plan.tab.keys if key not in tab.keys]
                tabs[tab] = replace(tab, keys=(*tab.keys, *more)) if more else tab
                self._start_leases(plan, now.monotonic)
            self._rebook(ticket_id, tabs[tab], ticket.estimates, now.monotonic)

    def expire(self, now: float) -> None:
        tickets, lapsed = self._books.tickets, self._books.lapsed
        if now >= self._lapses_at:
            for ticket_id in [key for key, each in tickets.items() if each.opened_at + each.lapse_after <= now]:
                self.lapse(ticket_id, now)
            # Not more than once a second, since it looks at every ticket.
            soonest = min((each.opened_at + each.lapse_after for each in tickets.values()), default=inf)
            self._lapses_at = max(now + 1, soonest)
        too_old = now - OPEN_SECONDS - CORRECTABLE_SECONDS
        while lapsed and lapsed[oldest := next(iter(lapsed))][0].opened_at <= too_old:
            self._books.forget(oldest)

    def lapse(self, ticket_id: str, now: float) -> None:
        ticket, charges = self._books.tickets[ticket_id], self._likely_charges(ticket_id)
        self._books.lapse(ticket_id, charges)
        self._drawn.pop(ticket_id, None)
        self._known.pop(ticket_id, None)
        self._charge(ticket.tab, ticket, charges, now)

    def _likely_charges(self, ticket_id: str) -> tuple[Charge, ...]:
        ticket, known = self._books.tickets[ticket_id], self._known.get(ticket_id)
        return self._books.so_far.get(ticket_id) or self._likely.charges(ticket.tab, ticket.estimates, known)

    def _start_leases(self, plan: Plan, now: float) -> None:
        """Other sidecars see what this one has reserved only in its leases."""
        for claim in plan.claims:
            if claim.limit and not claim.is_rate and not (account := self._shares.account(claim.key, now)).limit:
                account.follow(plan)
                self._shares.schedule.ask([claim.key], now)

    def _rebook(self, ticket_id: str, tab: Tab, estimates: tuple[Estimate, ...], now: float) -> None:
        books, shares = self._books, self._shares
        old = books.tickets[ticket_id]
        if tab is old.tab and estimates == old.estimates:
            return
        before, after = reserved_by(old.tab, old.estimates), reserved_by(tab, estimates)
        books.reserve(ticket_id, tab, estimates)
        for key in before | after:
            if more := after.get(key, 0) - before.get(key, 0):
                account = shares.account(key, now)
                if (delay := account.take(more, now) if more > 0 else account.charge(-more, 0, 0)) is not None:
                    shares.schedule.ask([key], now + delay)
        drawn = self._drawn.get(ticket_id, [])
        for at, (claim, gauge, amount) in enumerate(drawn):
            drawn[at] = claim, gauge, claim.amount(tab.models, estimates)
            self._refund(claim, amount - drawn[at][2], now)

    def _tab_for(
        self, snapshot: Snapshot, ticket_id: str, tab: Tab, charges: tuple[Charge, ...], used: Sequence[Usage]
    ) -> Tab:
        if (wider := widened(snapshot, tab, charges, used)) is not tab:
            self._books.widen(ticket_id, wider)
        return wider

    def _charge(self, tab: Tab, closed: Ticket | None, charges: tuple[Charge, ...], now: float) -> None:
        """With no ticket to close, it is a correction, and the estimate counts until that is reported."""
        shares = self._shares
        for key, released in zip(tab.keys, tab.reserved(closed.estimates) if closed else repeat(0)):  # noqa: B905
            counter, amount, estimated = key.counter, 0, 0
            for model, spend, _ in charges if counter.window is not _IN_FLIGHT else ():
                if not counter.scope.models or counter.scope.covers_model(tab.restricted(model)):
                    more, guessed = spend.on(counter)
                    amount, estimated = amount + more, estimated + guessed
            if (delay := shares.account(key, now).charge(released, amount, estimated)) is not None:
                shares.schedule.ask([key], now + delay)
        if not closed:
            shares.report_first(tab.keys, now)

    def _correct_rates(self, tab: Tab, drawn: list[Take], charges: tuple[Charge, ...], now: float) -> None:
        for claim, _, amount in drawn:
            scope = claim.key.counter.scope
            for model, spend, _ in charges:
                if not scope.models or scope.covers_model(tab.restricted(model)):
                    amount -= spend.counted_tokens
            self._refund(claim, amount, now)

    def _refund(self, claim: Claim, tokens: int, now: float) -> None:
        """To a rate. A negative refund is a debt, which later calls wait out."""
        if tokens and claim.limit:
            rate = self._shares.slice(claim.key, claim.limit, now)
            rate.balance += tokens
            if rate.is_due_to_the_bucket:
                self._shares.schedule.ask([claim.key], now)
