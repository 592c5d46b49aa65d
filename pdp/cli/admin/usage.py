"""pdp admin usage"""

from collections.abc import Callable
from typing import Annotated

from typer import Option

from pdp.cli.admin import adjust, report
from pdp.cli.output import print_json, print_table
from pdp.cli.remote import Admin, listing_group
from pdp.core.counters import dollars
from pdp.v1 import admin_pb2 as pb
from pdp.v1.decision_pb2 import ON_EXCEEDED_WARN, Limit, TeamLimitsResponse
from pdp.v1.meter_pb2 import TeamUsage

_BAR_WIDTH = 10


def list_usage(
    admin: Admin, month: Annotated[str, Option(metavar="YYYY-MM", help="Default: this month, in UTC.")] = ""
) -> None:
    """Show each team's spend and tokens against its limits."""
    responses = admin.responses("ListUsage", pb.ListUsageRequest(month=month))
    teams = [(usage, response.limits[usage.team]) for response in responses for usage in response.teams]
    if admin.as_json:
        return print_json([{"usage": usage, "limits": limits} for usage, limits in teams])
    headings = ["Team", "Spend", "Of its budget", "Tokens today", "Of its quota", "Leased", "Forfeited"]
    print_table(headings, (_row(*team) for team in teams), "No usage has been reported.")


app = listing_group("What teams have spent.", "list", list_usage)
app.command()(report.report)
app.command()(adjust.adjust)


def _row(usage: TeamUsage, limits: TeamLimitsResponse) -> list[str]:
    budget = _share(usage.month_micro_usd, limits.budget_micro_usd, dollars)
    if limits.hard_cap_micro_usd.value > limits.budget_micro_usd.value:
        budget += "\n" + _share(usage.month_micro_usd, limits.hard_cap_micro_usd, dollars)
    return [
        usage.team,
        dollars(usage.month_micro_usd),
        budget,
        f"{usage.day_tokens:,}",
        _share(usage.day_tokens, limits.tokens_per_day, "{:,}".format),
        dollars(usage.leased_micro_usd),
        dollars(usage.forfeited_micro_usd),
    ]


def _share(used: int, limit: Limit, spelled: Callable[[int], str]) -> str:
    if not limit.value:
        return "no limit"
    filled = max(0, min(_BAR_WIDTH, used * _BAR_WIDTH // limit.value))
    warns = " (warns)" if limit.on_exceeded == ON_EXCEEDED_WARN else ""
    return f"{'█' * filled:░<{_BAR_WIDTH}} {used * 100 // limit.value}% of {spelled(limit.value)}{warns}"
