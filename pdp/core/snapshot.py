"""The immutable state that decisions read, and the work of building it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import blake2b
from typing import NamedTuple

from pdp.core.caps import CapOverrides, Caps
from pdp.core.limits import UNGOVERNED, Limits, Team, layer, lost_hard_cap
from pdp.core.models import AllowList
from pdp.core.names import check_name
from pdp.core.rules import Dimension, Policy
from pdp.core.serving import Serving


class ModelRule(NamedTuple):
    """Sorts by policy name, then rule name."""

    policy: str
    name: str
    allow: AllowList
    file: str
    line: int

    @property
    def id(self) -> str:
        return f"{self.policy}/{self.name}"


@dataclass(frozen=True, slots=True)
class Deployment:
    """The part that is fixed until a restart."""

    allow_ungoverned: bool = True
    enforces: frozenset[Dimension] = frozenset(Dimension)
    enforced_elsewhere: frozenset[Dimension] = frozenset()
    caps: Caps = field(default_factory=Caps)
    serving: Serving = field(default_factory=Serving)

    @property
    def enforced_anywhere(self) -> frozenset[Dimension]:
        return self.enforces | self.enforced_elsewhere


@dataclass(frozen=True, slots=True)
class FileRules:
    """The part that comes from the policy files and the config file, indexed."""

    policy_count: int
    aliases: Mapping[str, str]
    teams: Mapping[str, Team]
    # Keyed by (team, user), either of which may be empty.
    access: Mapping[tuple[str, str], tuple[ModelRule, ...]]
    limiting_policies: Mapping[str, tuple[Policy, ...]]
    limits: Mapping[str, Limits]
    digest: int


@dataclass(frozen=True, slots=True)
class Stored:
    """The part that comes from the database."""

    read: bool = False
    teams: Mapping[str, Team] = field(default_factory=dict)
    caps: CapOverrides = field(default_factory=CapOverrides)
    serving_revision: int = 0
    serving_overrides: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Snapshot:
    id: str
    deployment: Deployment
    policy_count: int
    aliases: Mapping[str, str]
    access: Mapping[tuple[str, str], tuple[ModelRule, ...]]
    config_teams: Mapping[str, Team]
    suspended: frozenset[str]
    limits: Mapping[str, Limits]
    caps: Caps
    serving: Serving
    serving_revision: int
    database_read: bool
    warnings: tuple[str, ...]

    def team_limits(self, team: str) -> Limits:
        return self.limits.get(check_name(team, "team"), UNGOVERNED)


def digest_of(*parts: object) -> int:
    """Digests are added up, which makes the total independent of order."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=16).digest())


def index_files(policies: Iterable[Policy], aliases: Mapping[str, str], teams: Mapping[str, Team]) -> FileRules:
    @cache  # Equal lists share one object.
    def allow_list(entries: tuple[str, ...]) -> AllowList:
        return AllowList.of(entries, aliases)

    access: dict[tuple[str, str], list[ModelRule]] = {}
    limiting: dict[str, list[Policy]] = {}
    count, digest = 0, digest_of(sorted(aliases.items()))
    for policy in policies:
        count, digest = count + 1, digest + policy.digest
        for rule in policy.access:
            model_rule = ModelRule(policy.name, rule.name, allow_list(rule.allow), policy.file, rule.line)
            access.setdefault((policy.team, policy.user), []).append(model_rule)
        if policy.limits:
            limiting.setdefault(policy.team, []).append(policy)
    return FileRules(
        policy_count=count,
        aliases=aliases,
        teams=teams,
        access={subject: tuple(sorted(rules)) for subject, rules in access.items()},
        limiting_policies={team: tuple(found) for team, found in limiting.items()},
        limits={team: layer(teams.get(team), "config", limiting.get(team, ())) for team in {*teams, *limiting}},
        digest=digest + sum(digest_of("config", team) for team in teams.values()),
    )


def build(deployment: Deployment, files: FileRules, stored: Stored) -> Snapshot:
    bases = {**files.teams, **stored.teams}
    limits = dict(files.limits)
    digest = files.digest
    for name, team in stored.teams.items():
        limits[name] = layer(team, "database", files.limiting_policies.get(name, ()))
        digest += digest_of("database", replace(team, version=0))
    caps = deployment.caps.overridden(stored.caps)
    serving = deployment.serving._replace(**stored.serving_overrides)
    digest = digest_of(digest, deployment.allow_ungoverned, sorted(deployment.enforces), caps, serving)
    return Snapshot(
        id=f"{digest:032x}"[:16],
        deployment=deployment,
        policy_count=files.policy_count,
        aliases=files.aliases,
        access=files.access,
        config_teams=files.teams,
        suspended=frozenset(name for name, team in bases.items() if team.suspended),
        limits=limits,
        caps=caps,
        serving=serving,
        serving_revision=stored.serving_revision,
        database_read=stored.read,
        warnings=tuple(_warnings(deployment, files, stored, limits, caps)),
    )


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
