"""Where counters stand: spent, held and forfeited."""

from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import Connection, func, select

from pdp.core.counters import Scope, Window
from pdp.core.metering import ledger
from pdp.core.metering.calls import Key
from pdp.core.metering.ledger import AS_RECORDED, COMPANY_MONTH, Balance, Counting, Total
from pdp.store.ledger import leases, records, totals
from pdp.store.ledger.leases import Lease
from pdp.store.tables import database_now, usage_totals


def of(
    connection: Connection, keys: Iterable[Key], counting: Counting = AS_RECORDED, but: str = ""
) -> dict[Key, Balance]:
    """Of budgets, quotas and concurrency. One that no sidecar meters yet has what it would start from."""
    found = totals.read(connection, keys)
    found |= resumed(connection, found, counting)
    return given(connection, found, database_now(connection), but)


def in_periods(connection: Connection, names: Sequence[str]) -> dict[Key, Balance]:
    """Of every counter that has been used in these periods. A month always has the company's."""
    company = {Key(COMPANY_MONTH, name): Total() for name in names if len(name) == len("2026-12")}
    return given(connection, company | totals.in_periods(connection, names), database_now(connection))


def forfeits(connection: Connection) -> list[Lease]:
    expired = leases.expired(connection, database_now(connection))
    return [lease for lease in expired if lease.key.counter.window is not Window.IN_FLIGHT]


def resumed(connection: Connection, found: Mapping[Key, Total], counting: Counting) -> dict[Key, Total]:
    """Those of the totals that the usage records show to have missed calls, corrected."""
    asked = [key for key in found if ledger.starts_from_records(key.counter)]
    recorded = records.sums(connection, asked, counting)
    return {key: total for key in recorded if (total := ledger.resumed(found[key], *recorded[key])) != found[key]}


def given(connection: Connection, found: Mapping[Key, Total], now: float, but: str = "") -> dict[Key, Balance]:
    """From their totals. The leases of the holder `but` are left out."""
    held, balances = leases.held(connection, found, now, but), {}
    for key, total in found.items():
        spent, estimated = total.spent, total.estimated
        if key.counter == COMPANY_MONTH:
            teams = _all_teams(connection, key.period)
            spent, estimated = spent + teams.spent, teams.estimated
        live, expired = held.get(key, (0, 0))
        forfeited = 0 if key.counter.window is Window.IN_FLIGHT else expired
        balances[key] = Balance(spent, estimated, live, forfeited, total.limit_value, total.limit_blocks)
    return balances


def _all_teams(connection: Connection, month: str) -> Total:
    columns = usage_totals.c
    query = select(func.sum(columns.spent), func.sum(columns.estimated))
    spent, estimated = connection.execute(query.where(columns.period == month, columns.dimension == "budget")).one()
    [teamless] = totals.read(connection, [Key(COMPANY_MONTH._replace(scope=Scope("")), month)]).values()
    return Total(int(spent or 0) + teamless.spent, int(estimated or 0) + teamless.estimated)
