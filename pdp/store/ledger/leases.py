"""What each sidecar holds of each counter. A lease that holds nothing has no row."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, and_, bindparam, case, delete, func, select, text, update

from pdp.core.metering.calls import Key
from pdp.store.ledger import bulk
from pdp.store.ledger.shelves import OTHERS, TEAMS, key_of, name_columns, shelved
from pdp.store.tables import Instant

# Spelled out, so that the index of such rows is used.
_HOLDING = text("held > 0")


class Lease(NamedTuple):
    key: Key
    holder: str
    held: int
    expires_at: float


def held(connection: Connection, keys: Iterable[Key], now: float, but: str = "") -> dict[Key, tuple[int, int]]:
    """For each counter that has leases, other than those of `but`: what live and expired ones hold."""
    found: dict[Key, tuple[int, int]] = {}
    for shelf, named in shelved(keys):
        rows = bulk.run(connection, _summing(connection.dialect.name, shelf.leases), named, now=now, but=but)
        found |= {named[row[:3]]: (int(row.live), int(row.expired)) for row in rows}
    return found


def write(connection: Connection, holder: str, leases: Mapping[Key, tuple[int, float]]) -> None:
    """Each is what it now holds, and until when."""
    dialect = connection.dialect.name
    for shelf, named in shelved(leases):
        # 0.1.0 keeps its own cumulative reports in these three columns.
        unused = (0, 0, 0) if shelf is TEAMS else ()
        rows = [
            (*name, holder, *unused, leases[key][0], bulk.instant(dialect, leases[key][1]))
            for name, key in named.items()
            if leases[key][0]
        ]
        bulk.put(connection, shelf.leases, rows)
        if returned := [(*name, holder) for name, key in named.items() if not leases[key][0]]:
            bulk.run(connection, _deleting(dialect, shelf.leases), returned)


def of_holder(connection: Connection, holder: str) -> list[Lease]:
    return list(_listed(connection, lambda table: table.c.boot_id == holder))


def expired(connection: Connection, now: float) -> list[Lease]:
    return list(_listed(connection, lambda table: table.c.expires_at <= now))


def release(connection: Connection, leases: Iterable[Lease], now: float) -> None:
    """Those that are still expired. A 0.1.0 sidecar may yet report, so its row stays."""
    holders: dict[Key, list[str]] = {}
    for lease in leases:
        holders.setdefault(lease.key, []).append(lease.holder)
    for shelf, named in shelved(holders):
        table = shelf.leases
        statement = update(table).values(held=0) if shelf is TEAMS else delete(table)
        chosen = bulk.among(connection.dialect.name, list(table.primary_key))
        rows = [(*name, holder) for name, key in named.items() for holder in holders[key]]
        bulk.run(connection, statement.where(chosen, table.c.expires_at <= now), rows)


def _listed(connection: Connection, condition: Any) -> Iterator[Lease]:
    for shelf in (TEAMS, OTHERS):
        leases, totals = shelf.leases, shelf.totals
        same = and_(*(each == totals.c[each.name] for each in name_columns(leases)))
        query = select(totals, leases.c.boot_id, leases.c.held, leases.c.expires_at).join_from(leases, totals, same)
        for row in connection.execute(query.where(_HOLDING, condition(leases))):
            yield Lease(key_of(shelf, row), row.boot_id, row.held, row.expires_at)


@cache
def _summing(dialect: str, table: Table) -> Any:
    names, is_live = name_columns(table), table.c.expires_at > bindparam("now", type_=Instant)
    sums = (
        func.sum(case((is_live, table.c.held), else_=0)).label("live"),
        func.sum(case((is_live, 0), else_=table.c.held)).label("expired"),
    )
    others = table.c.boot_id != bindparam("but")
    return select(*names, *sums).where(bulk.among(dialect, names), _HOLDING, others).group_by(*names)


@cache
def _deleting(dialect: str, table: Table) -> Any:
    return delete(table).where(bulk.among(dialect, list(table.primary_key)))
