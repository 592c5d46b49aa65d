"""From the usage in a sidecar's books to what the database adds to its records and counters."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pdp.core.counters import Window
from pdp.core.metering.calls import Key, Tab
from pdp.core.metering.charges import Charge, Spend
from pdp.core.metering.ledger import COMPANY_MONTH, Batch, Parked, RecordKey
from pdp.core.sessions import SessionName, SessionUse


class UsageKey(NamedTuple):
    """Unreported usage is added up under these."""

    tab: Tab
    model: str
    # Whether this cancels an earlier estimate. It is kept apart, as a lease must not shrink until it is stored.
    reversal: bool = False
    provider: str = ""

    def counted_on(self) -> list[Key]:
        model = self.tab.restricted(self.model)
        return [
            key
            for key in self.tab.keys
            if key.counter.window is not Window.IN_FLIGHT and key.counter.scope.covers_model(model)
        ]


class Sent(NamedTuple):
    """A batch that the database may or may not have added."""

    number: int
    entries: dict[UsageKey, Spend]
    parked: dict[str, Parked]

    def batch(self) -> Batch:
        return _batch(self.number, self.entries.items(), self.parked)


def correction(tab: Tab, earlier: tuple[Charge, ...], charges: tuple[Charge, ...]) -> Batch:
    """It has no number: it counts once because the same transaction takes its reference."""
    return _batch(0, entries_of(tab, earlier, charges), {})


def entries_of(tab: Tab, earlier: Iterable[Charge], charges: Iterable[Charge]) -> list[tuple[UsageKey, Spend]]:
    """What takes earlier charges back, and makes these."""
    entries = []
    for model, spend, provider in earlier:
        entries.append((UsageKey(tab, model, True, provider), spend.reversed()))
    for model, spend, provider in charges:
        entries.append((UsageKey(tab, model, False, provider), spend))
    return entries


def _batch(number: int, entries: Iterable[tuple[UsageKey, Spend]], parked: Mapping[str, Parked]) -> Batch:
    records: dict[RecordKey, Spend] = {}
    totals: dict[Key, tuple[int, int]] = {}
    covered: dict[Key, int] = {}
    sessions: dict[SessionName, SessionUse] = {}
    for entry, spend in entries:
        if not entry.tab.counts_tokens:  # Quotas start from the records.
            spend = spend._replace(tokens=0, estimated_tokens=0, counted_tokens=0)
        row = RecordKey.of(entry.tab, entry.model, entry.provider)
        records[row] = records[row].plus(spend) if row in records else spend
        if entry.tab.session:
            session = SessionName(entry.tab.team, entry.tab.user, entry.tab.session)
            requests, micro_usd = sessions.get(session, SessionUse())
            sessions[session] = SessionUse(requests + spend.requests, micro_usd + spend.micro_usd)
        for key in entry.counted_on():
            amount, estimated = spend.on(key.counter)
            covered[key] = covered.get(key, 0) + max(0, amount)
            if key.counter != COMPANY_MONTH:
                before = totals.get(key, (0, 0))
                totals[key] = before[0] + amount, before[1] + estimated
    return Batch(number, records, totals, covered, parked, sessions)
