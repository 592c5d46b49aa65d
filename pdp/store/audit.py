"""The audit. Each change writes its entry in its own transaction."""

from typing import NamedTuple

from sqlalchemy import Connection, insert, select

from pdp.core.roles import Subject
from pdp.store.pages import Page, fetch
from pdp.store.tables import audit, corrupt_rows_as_outage, database_now, to_json


class Entry(NamedTuple):
    id: int
    at: float
    actor: Subject
    action: str
    target: str
    before: str
    after: str


def record(connection: Connection, actor: Subject, action: str, target: str, before: object, after: object) -> None:
    values = {"actor": str(actor), "action": action, "target": target}
    connection.execute(
        insert(audit).values(at=database_now(connection), before=to_json(before), after=to_json(after), **values)
    )


def entries(
    connection: Connection, page: Page, actor: Subject | None = None, target: str = "", since: float | None = None
) -> tuple[list[Entry], str]:
    query = select(audit)
    if actor:
        query = query.where(audit.c.actor == str(actor))
    if target:
        query = query.where(audit.c.target == target)
    if since is not None:
        query = query.where(audit.c.at >= since)
    rows, token = fetch(connection, query, [audit.c.id], page, newest_first=True)
    with corrupt_rows_as_outage(audit):
        return [Entry(*row)._replace(actor=Subject.parse(row.actor)) for row in rows], token
