"""The ledger in memory, for speed. A test shows that it gives the same simulation as the database's."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from pdp.core.counters import Unit, Window
from pdp.core.metering import ledger
from pdp.core.metering.calls import Key
from pdp.core.metering.charges import Spend
from pdp.core.metering.ledger import Balance, Batch, Bucket, Grants, Mark, Parked, Renewal, Row, Succession, Total


class Lease(NamedTuple):
    held: int
    expires_at: float


class MemoryLedger:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        # Stands for counters that someone else has locked.
        self.locked: set[Key] = set()
        self.totals: defaultdict[Key, Total] = defaultdict(Total)
        self.leases: defaultdict[Key, dict[str, Lease]] = defaultdict(dict)
        self.buckets: defaultdict[Key, Bucket] = defaultdict(lambda: Bucket(0, 0))
        self.records: defaultdict[Row, Spend] = defaultdict(Spend)
        self.marks: dict[str, Mark] = {}
        self.parked: dict[str, Parked] = {}
        # The teams' months, added up.
        self._company: defaultdict[str, Total] = defaultdict(Total)

    def renew(self, renewal: Renewal) -> Grants:
        holder, batch, now = renewal.holder, renewal.batch, self._clock()
        mark = self.marks[holder.id] = ledger.checked(holder, self.marks.get(holder.id, Mark(holder.generation, 0)))
        busy = self.locked & {*renewal.leases, *renewal.slices, *(batch.totals if batch else ())}
        leases = {key: request for key, request in renewal.leases.items() if key not in busy}
        if batch and batch.number > mark.batch and busy.isdisjoint(batch.totals):
            self._add(batch)
            mark = self.marks[holder.id] = mark._replace(batch=batch.number)
        resuming = [key for key in leases if leases[key].resumes and ledger.starts_from_records(key.counter)]
        checked = {key: ledger.resumed(self.totals[key], *self._recorded(key)) for key in resuming}
        resumed = {key for key in checked if checked[key] != self.totals[key]}
        self.totals.update(checked)
        reported = batch.covered if batch and mark.batch >= batch.number else {}
        granted, drawn = {}, {}
        for key, request in leases.items():
            self.leases[key].pop(holder.id, None)
            granted[key] = ledger.renew_lease(request, reported.get(key, 0), self.balance(key, now))
            if granted[key].held:
                self.leases[key][holder.id] = Lease(granted[key].held, now + request.lifetime)
        for key, slice_request in renewal.slices.items():
            if key not in busy:
                self.buckets[key], drawn[key] = ledger.draw_slice(slice_request, self.buckets[key], now)
        return Grants(mark.batch, granted, drawn, busy, now, resumed)

    def adopt(self, succession: Succession) -> list[Key]:
        holder_id = succession.holder_id
        self.marks[holder_id] = ledger.adopted(self.marks.get(holder_id), succession)
        return [key for key, leases in self.leases.items() if holder_id in leases]

    def balance(self, key: Key, now: float) -> Balance:
        total = self._company[key.period] if key.counter == ledger.COMPANY_MONTH else self.totals[key]
        held = sum(lease.held for lease in self.leases[key].values() if lease.expires_at > now)
        expired = sum(lease.held for lease in self.leases[key].values()) - held
        return Balance(total.spent, total.estimated, held, 0 if key.counter.window is Window.IN_FLIGHT else expired)

    def _add(self, batch: Batch) -> None:
        for key, amounts in batch.totals.items():
            self.totals[key] = ledger.added(self.totals[key], *amounts)
            if key.counter.unit is Unit.MICRO_USD and ledger.is_always_counted(key.counter):
                self._company[key.period] = ledger.added(self._company[key.period], *amounts)
        for row, spend in batch.records.items():
            self.records[row] = self.records[row].plus(spend)
        self.parked |= batch.parked

    def _recorded(self, key: Key) -> tuple[int, int]:
        amounts = [spend.on(key.counter) for row, spend in self.records.items() if row.is_in(key)]
        return sum(amount for amount, _ in amounts), sum(estimated for _, estimated in amounts)
