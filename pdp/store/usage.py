"""The usage ledger as operators read and correct it."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, insert, select, update

from pdp.core.counters import dollars
from pdp.core.errors import AlreadyExists, Invalid
from pdp.core.metering.ledger import Key, TeamUsage, periods
from pdp.core.names import quoted
from pdp.core.roles import Subject
from pdp.core.rules import INT64_MAX, Dimension
from pdp.store import audit
from pdp.store.leases import lock_totals
from pdp.store.pages import Page, fetch
from pdp.store.tables import database_now, to_json, usage_adjustments, usage_leases, usage_totals


class Adjustment(NamedTuple):
    team: str
    micro_usd: int
    release_forfeited: bool
    comment: str
    mutation_id: str


def of_teams(connection: Connection, teams: Sequence[str], wall: float, month: str = "") -> list[TeamUsage]:
    """Today's tokens are given only with the current month."""
    this_month, today = periods(wall)
    month = month or this_month
    totals, leases, now = usage_totals.c, usage_leases.c, database_now(connection)
    wanted = select(totals.team, totals.period, totals.spent).where(
        totals.period.in_([month, today] if month == this_month else [month]), totals.team.in_(teams)
    )
    spent = {(team, period): amount for team, period, amount in connection.execute(wanted)}
    leased, forfeited = dict.fromkeys(teams, 0), dict.fromkeys(teams, 0)
    holding = select(leases.team, leases.held, leases.expires_at).where(
        leases.period == month, leases.team.in_(teams), leases.held > 0
    )
    for team, held, expires_at in connection.execute(holding):
        tally = forfeited if expires_at <= now else leased
        tally[team] = min(INT64_MAX, tally[team] + held)
    return [
        TeamUsage(team, spent.get((team, month), 0), spent.get((team, today), 0), leased[team], forfeited[team])
        for team in teams
    ]


def listing(connection: Connection, wall: float, month: str, page: Page) -> tuple[list[TeamUsage], str]:
    teams = select(usage_totals.c.team).where(usage_totals.c.period == (month or periods(wall)[0]))
    rows, token = fetch(connection, teams, [usage_totals.c.team], page)
    return of_teams(connection, [row.team for row in rows], wall, month), token


def adjust(connection: Connection, actor: Subject, adjustment: Adjustment, wall: float) -> TeamUsage:
    team, month = adjustment.team, periods(wall)[0]
    key = Key(team, Dimension.BUDGET, month)
    spent = lock_totals(connection, [key])[key] + adjustment.micro_usd
    [before] = of_teams(connection, [team], wall)
    if _is_replay(connection, actor, adjustment):
        return before
    if spent > INT64_MAX or (spent < 0 and adjustment.micro_usd < 0):
        so_far = dollars(before.month_micro_usd)
        raise Invalid(f"micro_usd would take the month's spend, now {so_far}, below zero or past int64")
    totals, leases = usage_totals.c, usage_leases.c
    connection.execute(update(usage_totals).where(totals.team == team, totals.period == month).values(spent=spent))
    if adjustment.release_forfeited:
        lapsed = leases.team == team, leases.period == month, leases.expires_at <= database_now(connection)
        connection.execute(update(usage_leases).where(*lapsed).values(held=0))
    [after] = of_teams(connection, [team], wall)
    noted = {**after._asdict(), "comment": adjustment.comment}
    audit.record(connection, actor, "usage.adjust", f"team:{team}", before._asdict(), noted)
    return after


def _is_replay(connection: Connection, actor: Subject, adjustment: Adjustment) -> bool:
    """Claims the mutation id if it is new."""
    if not (mutation_id := adjustment.mutation_id):
        return False
    request = to_json({**adjustment._asdict(), "actor": str(actor)})
    earlier = connection.scalar(
        select(usage_adjustments.c.request).where(usage_adjustments.c.mutation_id == mutation_id)
    )
    if earlier is None:
        connection.execute(insert(usage_adjustments).values(mutation_id=mutation_id, request=request))
    elif earlier != request:
        raise AlreadyExists(f"mutation_id {quoted(mutation_id)} was used for a different adjustment")
    return earlier is not None
