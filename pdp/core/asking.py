"""Asking for more: which limits a person can ask about, where, and who may grant how much."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from pdp.core.access import Caller, identify
from pdp.core.alerts import Alert
from pdp.core.bounds import candidates_for
from pdp.core.counters import ADJECTIVES, Counter, Unit, dollars
from pdp.core.errors import Invalid
from pdp.core.limits import Rank, in_force, smallest_blocking
from pdp.core.measures import Measure
from pdp.core.names import quoted
from pdp.core.overrides import Override, newest_by_target
from pdp.core.roles import Actor
from pdp.core.snapshot import Snapshot

MOST_MICRO_USD = 1_000_000_000 * 1_000_000
# Each one sends an alert.
MAX_REQUESTS_A_DAY = 20

_LONGEST_REASON = 500
_LIMIT_KEYS = ("team", "user", "group", "model", "tag", "period")


class RequestState(StrEnum):
    OPEN = "open"
    APPROVED = "approved"
    DECLINED = "declined"
    WITHDRAWN = "withdrawn"
    # Never stored: it is an open one whose period has ended.
    LAPSED = "lapsed"


class BudgetRequest(NamedTuple):
    user: str
    # With the user, they find the rule that sets the budget. The groups are spelled as they were sent.
    team: str
    groups: tuple[str, ...]
    counter: Counter
    micro_usd: int
    reason: str
    # The end of the period.
    until: float
    id: int = 0
    created_at: float = 0
    state: RequestState = RequestState.OPEN
    answered_by: str = ""
    answered_at: float | None = None
    comment: str = ""
    granted_micro_usd: int = 0
    by_lead: bool = False
    override_id: int = 0

    @property
    def description(self) -> str:
        """With no amount, since that of a shared budget would tell what others spend."""
        return f"{ADJECTIVES[self.counter.window]} budget for {self.counter.scope}"

    def caller(self, snapshot: Snapshot) -> Caller:
        return identify(snapshot, self.team, self.user, groups=self.groups)

    def is_seen_by(self, actor: Actor) -> bool:
        return actor.is_user(self.user) or actor.sees(self.team)

    def alert(self, console_url: str) -> Alert:
        link = f"{console_url}/request?id={self.id}"
        text = (
            f"{self.user} asks for {dollars(self.micro_usd)} more on the {self.description}: "
            f"“{self.reason}” Answer at {link}"
        )
        data = {
            "id": self.id,
            "team": self.team,
            "user": self.user,
            "limit": self.description,
            "micro_usd": self.micro_usd,
            "reason": self.reason,
            "link": link,
        }
        return Alert((self.id, self.created_at), "request.made", text, data)


class Grantable(NamedTuple):
    """What one actor may add to the budget of one request."""

    most: int
    # Why no more.
    obstacle: str
    # The budget now.
    limit: int = 0


def grantable(
    snapshot: Snapshot,
    request: BudgetRequest,
    actor: Actor,
    overrides: Iterable[Override],
    earlier: Iterable[BudgetRequest],
    month_began: float,
) -> Grantable:
    """`earlier` are the person's approved requests, from this month and from any period that has not ended."""
    if actor.is_user(request.user):
        return Grantable(0, "nobody approves their own request")
    if not (actor.super_admin or request.team in actor.leads):
        return Grantable(0, "only a lead of the person's team, or an admin, can approve it")
    override = newest_by_target(overrides, snapshot.catalog).get(request.counter)
    if not (
        limit := override.value if override else standing_limit(snapshot, request.caller(snapshot), request.counter)
    ):
        return Grantable(0, "that budget no longer blocks, and approving would add a cap; decline it")
    if actor.super_admin:
        return Grantable(MOST_MICRO_USD, f"at most {dollars(MOST_MICRO_USD)} can be added at once", limit)
    if request.counter.scope.user != request.user:
        return Grantable(0, "others share this budget, so an admin has to approve it")
    earlier = list(earlier)
    # Adding to it would make an admin's short raise last the whole period, or undo an admin's cut.
    if override and override.id not in {each.override_id for each in earlier}:
        return Grantable(0, f"override {override.id} sets this budget, so an admin has to approve it")
    team = snapshot.config_teams.get(request.team)
    allowed = team.leads_may_grant_micro_usd if team else 0
    if not allowed:
        return Grantable(0, f"team {quoted(request.team)} has no leadsMayGrantUSD, so an admin has to approve it")
    given = sum(
        each.granted_micro_usd for each in earlier if each.by_lead and (each.answered_at or 0) >= month_began
    )
    obstacle = f"leads may add {dollars(allowed)} to one person in a month"
    obstacle += f", and have added {dollars(given)}" * bool(given) + "; more needs an admin"
    return Grantable(max(allowed - given, 0), obstacle, limit)


def standing_limit(snapshot: Snapshot, caller: Caller, counter: Counter) -> int:
    """Without overrides. Zero if nothing blocks."""
    candidates = candidates_for(snapshot, caller._replace(tags=counter.scope.tags)).get(
        Measure.of_counter(counter), ()
    )
    limit = smallest_blocking(in_force([each for each in candidates if each.rank is not Rank.OVERRIDE]))
    return limit.value if limit else 0


def check_reason(text: str) -> str:
    reason = " ".join(text.split())
    if not (0 < len(reason) <= _LONGEST_REASON and reason.isprintable()):
        raise Invalid(f"give a reason, of at most {_LONGEST_REASON} printable characters")
    return reason


def can_be_raised(counter: Counter) -> bool:
    """A budget in dollars, of callers that an override can name."""
    scope = counter.scope
    return counter.unit is Unit.MICRO_USD and counter.window.is_calendar and "" not in (scope.team, scope.user)


def ask_address(console_url: str, counter: Counter) -> str:
    """The console's page for asking, with this limit filled in. Empty with no console, or if asking is no use."""
    if not (console_url and can_be_raised(counter)):
        return ""
    return f"{console_url}/ask?{limit_query(counter)}"


def limit_query(counter: Counter) -> str:
    """It ends with the period, so that a terminal finds the link's end whatever the names end with."""
    scope = counter.scope
    names = [("team", scope.team), ("user", scope.user), ("group", scope.group)]
    names += [("model", model) for model in scope.models] + [("tag", "=".join(tag)) for tag in scope.tags]
    return urlencode([*((key, name) for key, name in names if name), ("period", counter.window.value)])


def limit_in(query: str) -> str:
    """As `limit_query` wrote it, without what a chat or a mail program added."""
    named = [(key, name) for key, name in parse_qsl(query) if key in _LIMIT_KEYS]
    return urlencode([(key, name.rstrip('.,)"') if key == "period" else name) for key, name in named])


def tags_in(query: str) -> dict[str, str]:
    tags = (tag.partition("=") for key, tag in parse_qsl(query) if key == "tag")
    return {name: value for name, _, value in tags if value}
