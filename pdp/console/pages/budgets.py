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

    month = month_asked(source)
    # The server searches, so a filter reaches budgets that are emptier than those listed.
    found = source.fullest_budgets(month, request.args.get("budgets.filter", "").strip(), MOST_BUDGETS)
    shown: list[Column[Limit]] = [
        Column("whose", "Whose", attrgetter("owner_name"), attrgetter("owner")),
        Column("limit", "Limit", attrgetter("name"), style="minor"),
        Column("used", "Used", lambda one: exact(one, one.gone), lambda one: one.show(one.gone), "number minor"),
        Column("value", "Of", lambda one: exact(one, one.standing.value), attrgetter("value"), "number"),
        Column("used_percent", "Share", attrgetter("used_percent"), Limit.gauge, "number wide"),
        Column("runs_out_on", "Outlook", attrgetter("runs_out_on"), columns.outlook, "short minor"),
        Column("source", "Set by", attrgetter("origin"), style="minor"),
    ]
    limits = [Limit(budget, source) for budget in found.budgets]
    empty = "No budget or quota has been used. A budget or tokenQuota rule in a policy sets one."
    table = Table("budgets", "Budgets and quotas", shown, limits, empty, "-used_percent", 25, already_filtered=True)
    return Page("budgets.html", [table], {"shown": month, "found": found}, month.name)
