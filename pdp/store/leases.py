"""A sidecar's renewal: a fixed number of statements, however many teams it covers."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from sqlalchemy import Connection, Table, delete, or_, select

from pdp.core.metering.ledger import (
    SECONDS_A_DAY,
    Bucket,
    Grants,
    Key,
    Lease,
    LeaseGrant,
    Renewal,
    SliceGrant,
    draw_slice,
    periods,
    renew_lease,
)
from pdp.core.rules import Dimension
from pdp.store.tables import database_now, rate_buckets, upsert, usage_leases, usage_totals

_TEAMS_A_QUERY = 10_000
# Building them anew was a quarter of a renewal's work, which competes with decisions for the GIL.
_statements: dict[tuple[str, Table, bool], Any] = {}


def renew(connection: Connection, boot_id: str, renewal: Renewal) -> Grants:
    # Every sidecar locks totals and then buckets, each in key order, so none can deadlock.
    spent = lock_totals(connection, renewal.leases)
    # A bucket last touched in 1970 is a full one.
    empty = [
        {"team": key.team, "dimension": key.dimension, "level": 0, "updated_at": 0}
        for key in sorted(renewal.slices)
    ]
    buckets = {
        Key(team, kind): Bucket(*rest) for team, kind, *rest in _write(connection, rate_buckets, empty, keep=True)
    }
    now = database_now(connection)
    return Grants(
        _renew_leases(connection, boot_id, renewal, spent, now), _draw_slices(connection, renewal, buckets, now)
    )


def lock_totals(connection: Connection, keys: Iterable[Key]) -> dict[Key, int]:
    rows = _write(connection, usage_totals, [{**key._asdict(), "spent": 0} for key in sorted(keys)], keep=True)
    return {Key(row.team, row.dimension, row.period): row.spent for row in rows}


def prune(connection: Connection) -> None:
    """Forget the leases of periods so long past that no report for them is still to come."""
    now, columns = database_now(connection), usage_leases.c
    old_month = (columns.dimension == Dimension.BUDGET) & (columns.period < periods(now - 62 * SECONDS_A_DAY)[0])
    old_day = (columns.dimension != Dimension.BUDGET) & (columns.period < periods(now - 3 * SECONDS_A_DAY)[1])
    connection.execute(delete(usage_leases).where(old_day | (old_month & (columns.held == 0))))


def _renew_leases(
    connection: Connection, boot_id: str, renewal: Renewal, spent: Mapping[Key, int], now: float
) -> dict[Key, LeaseGrant]:
    mine: dict[Key, Lease] = {}
    held_by_others: Counter[Key] = Counter()
    columns = usage_leases.c
    relevant = select(usage_leases).where(
        columns.period.in_({key.period for key in spent}), or_(columns.held > 0, columns.boot_id == boot_id)
    )
    teams = iter({key.team for key in spent})
    while some_teams := list(islice(teams, _TEAMS_A_QUERY)):
        for team, dimension, period, holder, *rest in connection.execute(
            relevant.where(columns.team.in_(some_teams))
        ):
            key, lease = Key(team, dimension, period), Lease(*rest)
            if holder == boot_id:
                mine[key] = lease
            else:
                held_by_others[key] += lease.held
    grants, lease_rows, total_rows = {}, [], []
    for key, request in renewal.leases.items():
        lease, total, grants[key] = renew_lease(
            request, renewal.sequence, mine.get(key), spent[key], held_by_others[key], now
        )
        lease_rows.append({**key._asdict(), "boot_id": boot_id, **lease._asdict()})
        if total != spent[key]:
            total_rows.append({**key._asdict(), "spent": total})
    _write(connection, usage_leases, lease_rows)
    _write(connection, usage_totals, total_rows)
    return grants


def _draw_slices(
    connection: Connection, renewal: Renewal, buckets: Mapping[Key, Bucket], now: float
) -> dict[Key, SliceGrant]:
    grants, rows = {}, []
    for key, request in renewal.slices.items():
        bucket, grants[key] = draw_slice(request, buckets[key], now)
        rows.append({"team": key.team, "dimension": key.dimension, **bucket._asdict()})
    _write(connection, rate_buckets, rows)
    return grants


def _write(connection: Connection, table: Table, rows: list[dict[str, Any]], keep: bool = False) -> list[Any]:
    """With RETURNING, SQLAlchemy sends a thousand rows in one statement."""
    if not rows:
        return []
    key = connection.dialect.name, table, keep
    if key not in _statements:
        _statements[key] = upsert(connection, table, keep=keep).returning(*(table.c if keep else [table.c.team]))
    return list(connection.execute(_statements[key], rows))
