"""The immutable state that decisions read, and the work of building it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from pdp.core.caps import CapOverrides, Caps
from pdp.core.catalog import Catalog
from pdp.core.digest import digest_of, short
from pdp.core.groups import Groups
from pdp.core.index import FileRules, ModelRule, teams_needing_admit
from pdp.core.limits import Candidate, Limits, Team, base_candidates, layer, lost_hard_cap, only_restricting
from pdp.core.measures import Measure
from pdp.core.names import check_name, quoted, suggestion
from pdp.core.overrides import Override, as_candidates, newest_by_target
from pdp.core.people import KnownNames
from pdp.core.prices import Price, PriceUpdate
from pdp.core.providers import Contract
from pdp.core.rules import EVERYONE, Dimension, Subject
from pdp.core.serving import Serving
from pdp.core.sessions import SessionName
from pdp.core.tags import TagRules
from pdp.core.team_ids import ListedIds

if TYPE_CHECKING:
    from pdp.core.access import Caller, Verdict
    from pdp.core.metering.calls import Outline


@dataclass(frozen=True, slots=True)
class Deployment:
    """The part that is fixed until a restart."""

    allow_ungoverned: bool = True
    enforces: frozenset[Dimension] = frozenset(Dimension)
    enforced_elsewhere: frozenset[Dimension] = frozenset()
    caps: Caps = field(default_factory=Caps)
    serving: Serving = field(default_factory=Serving)
    # Where days, weeks and months begin.
    timezone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    count_cache_reads: bool = True
    usage_retention_days: int = 400
    # By the provider's name.
    contracts: Mapping[str, Contract] = field(default_factory=dict)
    # Where a refusal sends people to ask for more.
    console_url: str = ""

    @property
    def enforced_anywhere(self) -> frozenset[Dimension]:
        return self.enforces | self.enforced_elsewhere


@dataclass(frozen=True, slots=True)
class Stored:
    """The part that comes from the database."""

    read: bool = False
    # Those for whom it has a row that cannot be read, and may be a limit.
    unknown_limits: frozenset[Subject] = frozenset()
    teams: Mapping[str, Team] = field(default_factory=dict)
    caps: CapOverrides = field(default_factory=CapOverrides)
    serving_revision: int = 0
    serving_overrides: Mapping[str, int] = field(default_factory=dict)
    overrides: tuple[Override, ...] = ()
    stopped_sessions: frozenset[SessionName] = frozenset()
    price_update: PriceUpdate | None = None


@dataclass(frozen=True, slots=True)
class Snapshot:
    id: str
    # Of the policy files alone.
    policy_digest: str
    deployment: Deployment
    policy_count: int
    aliases: Mapping[str, str]
    catalog: Catalog
    prices: Mapping[str, Price | str]
    price_update: PriceUpdate | None
    groups: Groups
    # Those that the files, the teams' records and the overrides name.
    team_names: KnownNames
    user_names: KnownNames
    access: Mapping[Subject, tuple[ModelRule, ...]]
    config_teams: Mapping[str, Team]
    stored_teams: Mapping[str, Team]
    # Teams, for any reason.
    suspended: frozenset[str]
    # The overrides that suspend a team or a user.
    suspensions: Mapping[Subject, Override]
    stopped_sessions: frozenset[SessionName]
    limit_rules: Mapping[Subject, Sequence[Candidate]]
    override_rules: Mapping[Subject, Sequence[Candidate]]
    member_measures: frozenset[Measure]
    has_group_rules: bool
    team_ids: ListedIds
    tags: TagRules
    # The values that a policy, a team's entry or an override gives, each with its tag.
    named_tags: frozenset[tuple[str, str]]
    # For each override that has tags, their names.
    overridden_tags: frozenset[tuple[str, ...]]
    # TeamLimits for each team that is named anywhere, and for all others.
    limits: Mapping[str, Limits]
    other_teams: Limits
    # Teams that may have a limit that only Admit enforces. The empty name stands for every team.
    admit_teams: Set[str]
    caps: Caps
    serving: Serving
    serving_revision: int
    database_read: bool
    unknown_limits: frozenset[Subject]
    warnings: tuple[str, ...]
    # What has been worked out under this snapshot, by what the request says. No other snapshot shares these.
    verdicts: dict[bytes, "Verdict"] = field(default_factory=dict, init=False, compare=False, repr=False)
    callers: dict[bytes, "Caller"] = field(default_factory=dict, init=False, compare=False, repr=False)
    outlines: dict[object, "Outline"] = field(default_factory=dict, init=False, compare=False, repr=False)

    def team_limits(self, team: str) -> Limits:
        team = check_name(team, "team")
        if (limits := self.limits.get(team)) is None:
            limits = self.other_teams
            if (known := self.team_names.spelling(team)) != team:
                team, own = known, Subject(known)
                limits = layer(self.candidates([own, EVERYONE], {own}), self.base_of(team))
                limits = limits._replace(suspended=team in self.suspended)
        if self.admit_teams and ("" in self.admit_teams or team in self.admit_teams):
            return limits._replace(governed=True, needs_admit=True)
        return limits

    def knows_limits_of(self, subjects: Iterable[Subject]) -> bool:
        """Whether all that the database has for them has been read."""
        return self.database_read and self.unknown_limits.isdisjoint(subjects)

    def candidates(self, subjects: Iterable[Subject], inexact: Set[Subject] = frozenset()) -> Iterator[Candidate]:
        """Every limit that a rule, a team's base or an override sets for one of these subjects."""
        for subject in subjects:
            standing, overriding = self._standing(subject), self.override_rules.get(subject, ())
            for part in (standing, overriding):
                yield from only_restricting(part) if subject in inexact else part

    def _standing(self, subject: Subject) -> Iterator[Candidate]:
        yield from self.limit_rules.get(subject, ())
        if not (subject.user or subject.tags) and (base := self.base_of(subject.team)):
            yield from base_candidates(base, "database" if subject.team in self.stored_teams else "config")

    def taken_as(self, subject: Subject) -> dict[Subject, bool]:
        """What a gateway's name for a subject means here, and whether each is meant exactly."""
        if subject.group:
            exact, alike = self.groups.meant_by([subject.group])
            return {Subject(group=group): group in exact for group in exact | alike}
        known = _respelled(subject, self.team_names, self.user_names)
        return {known: known == subject}

    def base_of(self, team: str) -> Team | None:
        return self.stored_teams.get(team) or self.config_teams.get(team)


def build(deployment: Deployment, files: FileRules, stored: Stored) -> Snapshot:
    """Every override in `stored` is taken to be in force: the holder leaves out those that have ended."""
    overrides = newest_by_target(stored.overrides, files.catalog).values()
    teams, users = files.team_names.plus(stored.teams), files.user_names
    override_rules: dict[Subject, list[Candidate]] = {}
    for subject, candidates in as_candidates(overrides, files.catalog).items():
        known = _respelled(subject, teams, users)
        override_rules.setdefault(known, []).extend(
            candidates if known == subject else only_restricting(candidates)
        )
    suspensions = {_respelled(each.subject, teams, users): each for each in overrides if each.unit is None}
    suspended = {name for name, team in {**files.teams, **stored.teams}.items() if team.suspended}
    suspended.update(team for team, user, _, tags in suspensions if not (user or tags))
    caps = deployment.caps.overridden(stored.caps)
    serving = deployment.serving._replace(**stored.serving_overrides)
    partial = Snapshot(
        id=short(files.digest + _stored_digest(stored, overrides) + _settings_digest(deployment, caps, serving)),
        policy_digest=short(files.policy_digest),
        deployment=deployment,
        policy_count=files.policy_count,
        aliases=files.catalog.aliases,
        catalog=files.catalog,
        prices=files.prices,
        price_update=stored.price_update,
        groups=files.groups,
        team_names=teams.plus(subject.team for subject in (*override_rules, *suspensions)),
        user_names=users.plus(subject.user for subject in (*override_rules, *suspensions)),
        access=files.access,
        config_teams=files.teams,
        stored_teams=stored.teams,
        suspended=frozenset(suspended),
        suspensions=suspensions,
        stopped_sessions=stored.stopped_sessions,
        limit_rules=files.limit_rules,
        override_rules=override_rules,
        member_measures=files.member_measures,
        team_ids=files.team_ids,
        tags=files.tags,
        named_tags=files.named_tags.union(*(each.tags for each in override_rules)),
        overridden_tags=frozenset(tuple(dict(each.tags)) for each in (*override_rules, *suspensions) if each.tags),
        has_group_rules=any(
            subject in files.access or subject in files.limit_rules or subject in override_rules
            for subject in (Subject(group=group) for group in files.groups.declared)
        ),
        limits=files.limits,
        other_teams=layer(files.limit_rules.get(EVERYONE, ()), None),
        admit_teams=files.admit_teams | teams_needing_admit(override_rules),
        caps=caps,
        serving=serving,
        serving_revision=stored.serving_revision,
        database_read=stored.read,
        unknown_limits=stored.unknown_limits,
        warnings=(),
    )
    limits = dict(files.limits)
    for team in {*stored.teams, *(team for team, user, *_ in (*override_rules, *suspensions) if team and not user)}:
        answer = layer(partial.candidates([Subject(team), EVERYONE]), partial.base_of(team))
        limits[team] = answer._replace(suspended=team in suspended)
    warnings = (*_warnings(deployment, files, stored, limits, caps), *_idle_overrides(partial, overrides))
    return replace(partial, limits=limits, warnings=warnings)


def _respelled(subject: Subject, teams: KnownNames, users: KnownNames) -> Subject:
    team, user = teams.spelling(subject.team), users.spelling(subject.user)
    return subject if (team, user) == subject[:2] else subject._replace(team=team, user=user)


def _stored_digest(stored: Stored, overrides: Iterable[Override]) -> int:
    teams = sum(digest_of("database", replace(team, version=0)) for team in stored.teams.values())
    prices = digest_of("price update", stored.price_update.revision) if stored.price_update else 0
    return (
        teams
        + prices
        + sum(map(digest_of, stored.stopped_sessions))
        + sum(digest_of(replace(each, comment="", created_by="", created_at=0)) for each in overrides)
    )


def _settings_digest(deployment: Deployment, caps: Caps, serving: Serving) -> int:
    """Of those that decide something."""
    deciding = Deployment(
        deployment.allow_ungoverned,
        deployment.enforces,
        caps=caps,
        serving=serving,
        count_cache_reads=deployment.count_cache_reads,
        contracts={name: each for name, each in deployment.contracts.items() if each.discount_percent},
    )
    return digest_of(deciding, deployment.timezone.key)


def _idle_overrides(snapshot: Snapshot, overrides: Iterable[Override]) -> Iterator[str]:
    for override in overrides:
        if why := why_idle(snapshot, override):
            yield f"override {override.id} has no effect: {why}"


def why_idle(snapshot: Snapshot, override: Override) -> str:
    """Why the override would do nothing here, if so."""
    if unenforced := [each for each in override.needs if each not in snapshot.deployment.enforced_anywhere]:
        return f"it needs {' and '.join(unenforced)}, which nothing enforces"
    if (group := override.scope.group) and group not in snapshot.groups.declared:
        return f"the config declares no group {quoted(group)}{suggestion(group, snapshot.groups.declared)}"
    for name in dict(override.scope.tags).keys() - snapshot.tags.declared:
        return f"the config declares no tag {quoted(name)}{suggestion(name, snapshot.tags.declared)}"
    return ""


def _warnings(
    deployment: Deployment, files: FileRules, stored: Stored, limits: Mapping[str, Limits], caps: Caps
) -> Iterator[str]:
    enforced = deployment.enforced_anywhere
    if deployment.enforced_elsewhere:
        yield "left to another gateway by enforcedElsewhere: " + ", ".join(sorted(deployment.enforced_elsewhere))
    if caps.armed and Dimension.USAGE_CAP not in enforced:
        yield "the database sets a usage cap, but nothing enforces usageCap"
    for name, team in stored.teams.items():
        if unenforced := [dimension for dimension in team.declares() if dimension not in enforced]:
            yield f"the database record of team {name!r} declares {', '.join(unenforced)}, which nothing enforces"
        if name in files.teams and files.teams[name].suspended and not team.suspended:
            yield f"team {name!r} is not suspended: its database record replaces the config entry that suspends it"
    for name, team in {**files.teams, **stored.teams}.items():
        if lost_hard_cap(team, limits[name]):
            yield f"team {name!r} has no hard cap: a policy's soft budget replaces its blocking base budget"
