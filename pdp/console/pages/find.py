"""Going to a team or a person by name, or by part of one."""

from pdp.console import columns, links
from pdp.console.pages import Page
from pdp.console.source import Source
from pdp.console.spending import month_asked
from pdp.console.tables import Table
from pdp.core.errors import Invalid
from pdp.v1.decision_pb2 import Caller


def find(source: Source) -> Page | str:
    if not (name := links.name_argument("name")):
        raise Invalid("give a name to search for")
    month = month_asked(source)
    if (not source.teams or name in source.teams) and not source.explain(Caller(team=name)).unknown_team:
        return links.caller_address(name)
    if teams := source.usage(["team"], month, user=name):
        return links.caller_address(teams[0].team if len(teams) == 1 else None, name)
    shown = [
        columns.name("team", "Team", lambda row: links.team_link(row.team)),
        columns.name("user", "Person", lambda row: links.person_link(row.team, row.user)),
        *columns.amounts(),
    ]
    rows = source.usage(["team", "user"], month, search=name)
    nothing = "No team or person with usage this month has that in its name."
    return Page("find.html", [Table("matches", "Matches", shown, rows, nothing, "-usd", 25)], {"name": name}, name)
