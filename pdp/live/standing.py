"""Where a caller stands, by the database and by what this sidecar has not told it yet."""

from sqlalchemy import Connection

from pdp.core.errors import Unavailable
from pdp.core.metering import preview
from pdp.core.metering.admission import Admission
from pdp.core.metering.calls import Key, Request
from pdp.core.metering.claims import Plan, plan_for
from pdp.core.metering.fit import Figures
from pdp.core.metering.ledger import Balance, Bucket, Counting, refilled
from pdp.core.snapshot import Snapshot
from pdp.live.metering import LiveMeter
from pdp.store.database import Database
from pdp.store.ledger import balances, holders, totals

_ATTEMPTS = 5


def standing(
    live: LiveMeter, database: Database, snapshot: Snapshot, request: Request, credential: str
) -> Admission:
    """What Admit would answer now, with every limit. It takes nothing."""
    today = live.today()
    plan = plan_for(snapshot, request.caller, request.models, request.kind, today)
    screened, figures, notes = live.screen(snapshot, request, credential), None, tuple[str, ...]()
    try:
        figures = _figures(live, database, snapshot, plan)
    except Unavailable as error:
        notes = (f"These figures are from this sidecar's memory, and may lack much: {error}.",)
    with live.lock:
        admission = preview.answer(
            live.keepers.own.meter, snapshot, request, screened, plan, figures, live.moment()
        )
    return admission._replace(warnings=admission.warnings + notes)


def _figures(live: LiveMeter, database: Database, snapshot: Snapshot, plan: Plan) -> dict[Key, Figures]:
    accounts = [claim.key for claim in plan.claims if claim.limit and not claim.is_rate]
    rates = {claim.key: claim.limit for claim in plan.claims if claim.limit and claim.is_rate}
    meter, holder = live.keepers.own.meter, live.holder

    def read(connection: Connection) -> tuple[int, dict[Key, Balance], dict[Key, Bucket]]:
        mark = holders.read(connection, holder)
        found = balances.of(connection, accounts, Counting.of(snapshot), but=holder)
        return mark.batch if mark else 0, found, totals.read_buckets(connection, rates)

    # A batch that is reported between the two looks would be missed or counted twice, so look again.
    for _ in range(_ATTEMPTS):
        with live.lock:
            known = meter.books.last_batch, meter.books.sent
        mark, found, buckets = database.read(read)
        with live.lock:
            now, shares = live.moment(), meter.shares
            figures = {key: shares.figures(key, balance, mark) for key, balance in found.items()}
            for key, limit in rates.items():
                level = refilled(buckets[key], limit.value, now.wall)
                figures[key] = shares.rate_figures(key, limit, now.monotonic, level)
            if known == (meter.books.last_batch, meter.books.sent):
                break
    return figures
