"""Every budget and quota in use, fullest first."""

from operator import attrgetter

from flask import request

from pdp.console import columns
from pdp.console.limits import Limit
from pdp.console.pages import Page
from pdp.console.source import Source
from pdp.console.spending import month_asked
from pdp.console.tables import Column, Table

MOST_BUDGETS = 2000


def budgets(source: Source) -> Page:
    def exact(limit: Limit, amount: int) -> object:
        return columns.usd(amount) if limit.is_money else amount

    month, omit_users = month_asked(source), not request.args.get("people")
    # The server searches, so a filter reaches budgets that are emptier than those listed.
    search = request.args.get("budgets.filter", "").strip()
    found = source.fullest_budgets(month, omit_users, search, MOST_BUDGETS)
    needs_more = "download" in request.args and found.row_count > MOST_BUDGETS
    listed = source.budgets(month, omit_users=omit_users, search=search) if needs_more else found.budgets
    shown: list[Column[Limit]] = [
        Column("whose", "Whose", attrgetter("owner_name"), attrgetter("owner")),
        Column("kind", "Kind", attrgetter("name")),
        Column("used", "Used", lambda one: exact(one, one.gone), lambda one: one.show(one.gone), "number minor"),
        Column("limit", "Limit", lambda one: exact(one, one.standing.value), attrgetter("value"), "number minor"),
        Column("used_percent", "Share", attrgetter("used_percent"), Limit.gauge, "number wide"),
        Column("runs_out_on", "Outlook", attrgetter("runs_out_on"), columns.outlook, "short minor"),
        Column("source", "Set by", attrgetter("origin"), style="minor"),
    ]
    limits = [Limit(budget, source) for budget in listed]
    empty = "No budget or quota has been used. A budget or tokenQuota rule in a policy sets one."
    table = Table("budgets", "In use", shown, limits, empty, "-used_percent", 25, already_filtered=True)
    return Page("budgets.html", [table], {"shown": month, "found": found}, month.name)
