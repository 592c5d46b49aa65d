"""The ledger that a meter speaks to. A renewal is a fixed number of statements, however many counters it covers."""

from collections.abc import Callable, Mapping

from sqlalchemy import Connection, delete

from pdp.core.metering import events, ledger
from pdp.core.metering.calls import Key
from pdp.core.metering.charges import Spend
from pdp.core.metering.ledger import Batch, Grants, LeaseGrant, Parked, Renewal, Succession, Total
from pdp.store.database import Database, Locked
from pdp.store.ledger import balances, bulk, holders, leases, records, totals
from pdp.store.tables import corrupt_rows_as_outage, database_now, parked_charges


class DatabaseLedger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def renew(self, renewal: Renewal) -> Grants:
        """It queues a moment for a counter that someone else has locked, and then goes on without it."""
        try:
            return self._database.briefly(lambda connection: _renew(connection, renewal, patient=True))
        except Locked:
            return self._database.briefly(lambda connection: _renew(connection, renewal, patient=False))

    def adopt(self, succession: Succession) -> list[Key]:
        def adopt(connection: Connection) -> list[Key]:
            holders.adopt(connection, succession)
            return [lease.key for lease in leases.of_holder(connection, succession.holder_id)]

        return self._database.write(adopt)

    def correct(self, reference: str, correction: Callable[[Parked], Batch]) -> Batch | None:
        columns = parked_charges.c
        taking = delete(parked_charges).where(columns.reference == reference).returning(columns.charge)

        def correct(connection: Connection) -> Batch | None:
            if not (text := connection.scalar(taking)):
                return None
            with corrupt_rows_as_outage(parked_charges):
                parked = events.parked_from(text)
            batch = correction(parked)
            found = totals.lock(connection, batch.totals)
            totals.write(connection, _add(connection, batch, found, database_now(connection)))
            return batch

        return self._database.write(correct)


def _renew(connection: Connection, renewal: Renewal, patient: bool) -> Grants:
    holder, batch = renewal.holder, renewal.batch
    mark, now = holders.enter(connection, holder)
    wanted = {*renewal.leases, *(batch.totals if batch else ())}
    before = totals.lock(connection, wanted, patient)
    buckets = totals.lock_buckets(connection, renewal.slices, patient)
    busy = (wanted - before.keys()) | (renewal.slices.keys() - buckets.keys())

    after = dict(before)
    if batch and batch.number > mark.batch and busy.isdisjoint(batch.totals):
        after |= _add(connection, batch, after, now)
        mark = mark._replace(batch=batch.number)
        holders.write(connection, holder.id, mark)
    # After the batch, which may have calls that did not take from these counters.
    resuming = {key: after[key] for key, request in renewal.leases.items() if request.resumes and key in after}
    resumed = balances.resumed(connection, resuming, renewal.counting)
    after |= resumed
    for key, request in renewal.leases.items():
        if request.limit and key in after:
            after[key] = Total(*after[key][:3], request.limit, request.blocks)
    totals.write(connection, {key: total for key, total in after.items() if total != before[key]})

    reported = batch.covered if batch and mark.batch >= batch.number else {}
    granted = _renew_leases(connection, renewal, after, reported, now)
    drawn = {key: ledger.draw_slice(renewal.slices[key], bucket, now) for key, bucket in buckets.items()}
    totals.write_buckets(connection, {key: bucket for key, (bucket, _) in drawn.items()})
    return Grants(mark.batch, granted, {key: grant for key, (_, grant) in drawn.items()}, busy, now, resumed.keys())


def _add(connection: Connection, batch: Batch, found: Mapping[Key, Total], now: float) -> dict[Key, Total]:
    taken_back = [
        row for row, spend in batch.records.items() if min(spend.estimated_micro_usd, spend.estimated_tokens) < 0
    ]
    if taken_back:
        # A failover may have lost the row that had the estimate.
        batch = ledger.less_released(
            batch, dict.fromkeys(taken_back, Spend()) | records.read(connection, taken_back)
        )
    records.add(connection, batch.records)
    at = bulk.instant(connection.dialect.name, now)
    bulk.put(
        connection, parked_charges, [(name, events.parked_text(each), at) for name, each in batch.parked.items()]
    )
    return {key: ledger.added(found[key], *amounts) for key, amounts in batch.totals.items()}


def _renew_leases(
    connection: Connection, renewal: Renewal, found: Mapping[Key, Total], reported: Mapping[Key, int], now: float
) -> dict[Key, LeaseGrant]:
    holder, requests = renewal.holder.id, renewal.leases
    standing = balances.given(connection, {key: found[key] for key in requests if key in found}, now, but=holder)
    granted = {key: ledger.renew_lease(requests[key], reported.get(key, 0), each) for key, each in standing.items()}
    changed = (key for key in granted if requests[key].holds)
    leases.write(connection, holder, {key: (granted[key].held, now + requests[key].lifetime) for key in changed})
    return granted
