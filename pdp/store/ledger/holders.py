"""Each holder's mark, by which a batch counts once and a journal is known to belong to this database."""

from functools import cache
from typing import Any

from sqlalchemy import Connection, bindparam, func, select, update

from pdp.core.metering import ledger
from pdp.core.metering.ledger import Holder, Mark, Succession
from pdp.store.tables import Instant, database_now, insert_for, lease_holders, stand_in_clock


def enter(connection: Connection, holder: Holder) -> tuple[Mark, float]:
    """Lock the holder's row, which is made if it is missing. Also gives the time."""
    asks_the_server = stand_in_clock(connection) is None
    values = {"id": holder.id, "own": holder.generation} | (
        {} if asks_the_server else {"now": database_now(connection)}
    )
    row = connection.execute(_entering(connection.dialect.name, asks_the_server), values).one()
    return ledger.checked(holder, Mark(row.generation, row.batch)), row.seen_at


def read(connection: Connection, holder_id: str, lock: bool = False) -> Mark | None:
    query = select(lease_holders).where(lease_holders.c.boot_id == holder_id)
    row = connection.execute(query.with_for_update() if lock else query).first()
    return Mark(row.generation, row.batch) if row else None


def write(connection: Connection, holder_id: str, mark: Mark) -> None:
    connection.execute(update(lease_holders).where(lease_holders.c.boot_id == holder_id), mark._asdict())


def adopt(connection: Connection, succession: Succession) -> None:
    found = read(connection, holder_id := succession.holder_id, lock=True)
    mark = ledger.adopted(found, succession)
    if found is None:
        enter(connection, Holder(holder_id, mark.generation))
    else:
        write(connection, holder_id, mark)


@cache
def _entering(dialect: str, asks_the_server: bool) -> Any:
    now = func.clock_timestamp() if asks_the_server else bindparam("now", type_=Instant)
    values = {"boot_id": bindparam("id"), "generation": bindparam("own"), "batch": 0, "seen_at": now}
    statement = insert_for(dialect, lease_holders).values(values)
    seen = {"seen_at": statement.excluded.seen_at}
    return statement.on_conflict_do_update(index_elements=["boot_id"], set_=seen).returning(*lease_holders.c)
