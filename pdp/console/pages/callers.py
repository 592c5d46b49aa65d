"""A team's page and a person's."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from pdp.console import columns, links
from pdp.console.limits import LimitView, main_budget, names_in
from pdp.console.pages import Page, overrides
from pdp.console.source import Source
from pdp.console.spending import Spending, month_asked, monthly
from pdp.console.tables import Table
from pdp.core.errors import Invalid, NotFound
from pdp.core.names import quoted, suggestion
from pdp.v1.admin_pb2 import Override
from pdp.v1.decision_pb2 import Caller
from pdp.v1.meter_pb2 import LimitStanding
from pdp.v1.reports_pb2 import Budget, ExplainCallerResponse


@monthly
def team(source: Source) -> Page:
    if (name := links.name_argument("team")) is None:
        raise Invalid("the address names no team")
    spending = Spending(source, name)
    explanation = source.explain(Caller(team=name)) if name else None
    if explanation and explanation.unknown_team and spending.is_empty:
        raise unknown_team(source, name)
    in_use = _limits(source, source.budgets(spending.month, team=name))
    by_person = {limit.user: limit for limit in in_use if limit.is_main and limit.user is not None}
    people_columns = [
        columns.name("user", "Person", lambda row: links.person_link(name, row.user), "name"),
        *columns.amounts(),
        *columns.budget("user", by_person, "Budget in team"),
    ]
    people = Table(
        "people", "People", people_columns, source.usage(["user"], spending.month, name), "No usage.", "-usd"
    )
    limits = _limits(source, explanation.limits) if explanation and spending.is_current else in_use
    return _page(
        source, name, None, spending, people, explanation, [limit for limit in limits if limit.user is None]
    )


@monthly
def person(source: Source) -> Page:
    """Within a team if the address names one, and otherwise across all teams."""
    team, user = links.name_argument("team"), links.name_argument("user")
    if not user:
        raise Invalid("the address names no person")
    spending = Spending(source, team, user)
    explanation = None if team is None else source.explain(Caller(team=team, user=user))
    if team and explanation and explanation.unknown_team and spending.is_empty:
        raise unknown_team(source, team)
    if spending.is_empty:
        # A reader of some teams may ask only within one, and any of them will do.
        found = explanation or source.explain(Caller(team=next(iter(source.teams), ""), user=user))
        if found.unknown_user:
            raise NotFound(found.doubts[0])
    team_column = columns.name(
        "team", "Team", lambda row: links.link(links.caller_address(row.team, user), row.team or "(no team)")
    )
    rows = source.usage(["team"], spending.month, user=user)
    teams = Table("teams", "In every team", [team_column, *columns.amounts()], rows, "No usage.", "-usd")
    if explanation and spending.is_current:
        budgets = _as_metered(explanation.limits, source.budgets(spending.month, user=user))
    else:
        budgets = source.budgets(spending.month, team, user)
    return _page(source, team, user, spending, teams, explanation, _limits(source, budgets))


def unknown_team(source: Source, name: str) -> NotFound:
    known = (row.team for row in source.usage(["team"], month_asked(source)))
    return NotFound(f"no policy, record or usage names a team {quoted(name)}{suggestion(name, known)}")


def _as_metered(asked: Sequence[Budget], in_use: Iterable[Budget]) -> list[Budget]:
    """A person's own budget may come from a group that only their calls reveal, and that no question here has."""
    sources = {each.standing.source for each in asked}
    unseen = [
        each for each in in_use if not each.standing.scope.HasField("team") and each.standing.source not in sources
    ]
    counters = list(map(_counter, unseen))
    return [*unseen, *(each for each in asked if _counter(each) not in counters)]


def _counter(budget: Budget) -> tuple[object, ...]:
    return budget.standing.scope, budget.standing.unit, budget.standing.window


def _is_personal(limit: LimitStanding) -> bool:
    return limit.scope.HasField("user")


def _limits(source: Source, budgets: Iterable[Budget]) -> list[LimitView]:
    return sorted((LimitView(budget, source) for budget in budgets), key=attrgetter("urgency"))


def _page(
    source: Source,
    team: str | None,
    user: str | None,
    spending: Spending,
    breakdown: Table[Any],
    explanation: ExplainCallerResponse | None,
    limits: list[LimitView],
) -> Page:
    binding = {limit.standing.source for limit in limits}

    def concerns(override: Override) -> bool:
        its_team, its_user = names_in(override.scope)
        if override.scope.group:  # Only the server knows who is in a group.
            return f"override:{override.id}" in binding
        if user is None:
            return its_team == team or (its_team, its_user) == (None, None)
        return its_user in (None, user) and (its_team in (None, team) or (team is None and its_user == user))

    tables = [breakdown, spending.models(), spending.days()]
    if spending.is_current:
        tables.append(overrides.table(source, list(filter(concerns, source.overrides()))))
    values = {
        "team": team,
        "user": user,
        "spending": spending,
        "breakdown": breakdown,
        "limits": limits,
        "own": main_budget(limits, team, user),
        "only_nameless": user is None and explanation and any(map(_is_personal, explanation.admission.limits[:1])),
        "explanation": explanation if spending.is_current else None,
    }
    return Page("caller.html", tables, values, f"{team or ''} {user or ''} {spending.month.name}")
