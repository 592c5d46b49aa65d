"""The policy files and the config file, indexed by subject."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain
from typing import NamedTuple

from pdp.core.catalog import Catalog, ResolvedModel
from pdp.core.digest import digest_of
from pdp.core.groups import Group, Groups
from pdp.core.limits import Candidate, Limit, Limits, Rank, Team, base_candidates, layer
from pdp.core.measures import REPORTED, Measure
from pdp.core.models import AllowList, Restriction
from pdp.core.people import KnownNames
from pdp.core.prices import Price
from pdp.core.rules import EVERYONE, LimitRule, Per, Policy, Subject, location
from pdp.core.tags import NO_TAGS, TagRules
from pdp.core.team_ids import ListedIds, listed_ids


class ModelRule(NamedTuple):
    """Sorts by policy name, then rule name."""

    policy: str
    name: str
    # None in a rule that only denies.
    allow: AllowList | None
    file: str
    line: int
    deny: Restriction | None = None
    default: bool = False
    # If not, its `allow` narrows what the caller would get without it, and displaces no default.
    grants: bool = True

    @property
    def id(self) -> str:
        return f"{self.policy}/{self.name}"

    @property
    def displaces_defaults(self) -> bool:
        return self.allow is not None and self.grants and not self.default

    def permits(self, model: str) -> bool:
        assert isinstance(model, ResolvedModel)
        if self.deny is not None and self.deny.covers(model):
            return False
        return self.allow is None or self.allow.covers(model)

    def near_miss(self, model: ResolvedModel) -> str:
        """For a model that it refuses. An entry that the rule itself denies would be no help."""
        entry = self.allow.near_miss(model) if self.allow else ""
        return "" if entry and self.deny and self.deny.covers(model) else entry


@dataclass(frozen=True, slots=True)
class FileRules:
    policy_count: int
    catalog: Catalog
    # A name in place of a price is the model's name in the price list.
    prices: Mapping[str, Price | str]
    teams: Mapping[str, Team]
    groups: Groups
    tags: TagRules
    # The values that a policy or a team's entry gives, each with its tag.
    named_tags: frozenset[tuple[str, str]]
    team_ids: ListedIds
    team_names: KnownNames
    user_names: KnownNames
    access: Mapping[Subject, tuple[ModelRule, ...]]
    # A group's `per: team` rules stand under each team that it lists.
    limit_rules: Mapping[Subject, tuple[Candidate, ...]]
    # What groups limit for each of their members.
    member_measures: frozenset[Measure]
    # TeamLimits of each team that the files name.
    limits: Mapping[str, Limits]
    admit_teams: Set[str]
    policy_digest: int
    digest: int


def index_files(
    policies: Iterable[Policy],
    catalog: Catalog,
    teams: Mapping[str, Team],
    groups: Mapping[str, Group] | None = None,
    prices: Mapping[str, Price | str] | None = None,
    tags: TagRules = NO_TAGS,
    ids_by_team: Mapping[str, Sequence[str]] | None = None,
) -> FileRules:
    @cache  # Equal lists share one object.
    def allow_list(entries: tuple[str, ...]) -> AllowList | None:
        return AllowList.of(entries, catalog) if entries else None

    @cache
    def deny_list(entries: tuple[str, ...]) -> Restriction | None:
        return Restriction.of(entries, catalog) if entries else None

    groups, prices = groups or {}, prices or {}
    measures: dict[Measure, Measure] = {}
    access: dict[Subject, list[ModelRule]] = {}
    limiting: dict[Subject, list[Candidate]] = {}
    count = policy_digest = 0
    for policy in policies:
        count, policy_digest, subject = count + 1, policy_digest + policy.digest, policy.subject
        for name, line, allow, deny, default in policy.access:
            model_rule = ModelRule(
                policy.name, name, allow_list(allow), policy.file, line, deny_list(deny), default
            )
            access.setdefault(subject, []).append(model_rule)
        for rule in policy.limits:
            measure = Measure.of_rule(subject, rule, catalog)
            rank = _rank(policy, rule, tags)
            candidate = Candidate(measures.setdefault(measure, measure), _limit(policy, rule), rank)
            each_team = policy.group and rule.per is Per.TEAM
            for bound in map(Subject, groups[policy.group].teams) if each_team else [subject]:
                limiting.setdefault(bound, []).append(candidate)

    # Each list is let go before the next part is built, which then takes its memory.
    model_rules = {subject: tuple(sorted(access.pop(subject))) for subject in list(access)}
    limit_rules = {subject: tuple(limiting.pop(subject)) for subject in list(limiting)}

    def team_limits(name: str) -> Limits:
        base = base_candidates(teams[name], "config") if name in teams else ()
        return layer([*base, *limit_rules.get(Subject(name), ()), *for_everyone], teams.get(name))

    subjects, for_everyone = (*model_rules, *limit_rules), limit_rules.get(EVERYONE, ())
    limits_each_team = any(each.measure.by_team for each in for_everyone)
    return FileRules(
        policy_count=count,
        catalog=catalog,
        prices=prices,
        teams=teams,
        groups=Groups(groups),
        tags=tags,
        named_tags=frozenset(
            chain(*(each.tags for each in subjects), *(t.items() for t in tags.of_teams.values()))
        ),
        team_ids=listed_ids(ids_by_team or {}, limits_each_team),
        team_names=KnownNames(chain(teams, (each.team for each in subjects), *(g.teams for g in groups.values()))),
        user_names=KnownNames(chain((each.user for each in subjects), *(g.users for g in groups.values()))),
        access=model_rules,
        limit_rules=limit_rules,
        member_measures=frozenset(
            candidate.measure
            for group in groups
            for candidate in limit_rules.get(Subject(group=group), ())
            if candidate.measure.by_user and candidate.limits
        ),
        limits={
            name: team_limits(name)
            for name in {*teams, *(team for team, user, *_ in limit_rules if team and not user)}
        },
        admit_teams=teams_needing_admit(limit_rules),
        policy_digest=policy_digest,
        digest=policy_digest
        + digest_of(dict(catalog.aliases), dict(groups))
        + sum(digest_of("priced as", *pair) for pair in catalog.priced_as.items())
        + sum(digest_of("route", *pair) for pair in catalog.routing.providers.items())
        + sum(digest_of("price", model, price) for model, price in prices.items())
        + (digest_of("tags", tags) if tags.declared else 0)
        + (digest_of("ids", ids_by_team) if ids_by_team else 0)
        + sum(digest_of("config", team) for team in teams.values()),
    )


def teams_needing_admit(limiting: Mapping[Subject, Iterable[Candidate]]) -> set[str]:
    """Those on which a limit may lie that TeamLimits cannot report. The empty name stands for every team."""
    return {
        subject.team
        for subject, candidates in limiting.items()
        if any(candidate.limits and candidate.measure not in REPORTED for candidate in candidates)
    }


def _limit(policy: Policy, rule: LimitRule) -> Limit:
    source, place = _origin(policy.name, rule.name, policy.file, rule.line)
    return Limit(
        rule.value,
        rule.blocks,
        source,
        rule.fails_closed,
        rule.grant,
        rule.renew_seconds,
        rule.admin_contact,
        place,
    )


@lru_cache(1)  # The limits of one rule, such as its rpm and tpm, share these.
def _origin(policy: str, rule: str, file: str, line: int) -> tuple[str, str]:
    return f"policy:{policy}/{rule}", location(file, line)


def _rank(policy: Policy, rule: LimitRule, tags: TagRules) -> Rank:
    if rule.unlimited:
        return Rank.UNLIMITED
    if rule.default:
        return Rank.DEFAULT
    # A client must gain nothing by the tag that it sends.
    if policy.tags and policy.tags[0][0] in tags.from_client:
        return Rank.EXTRA
    return Rank.TEAM_RULE if policy.team else Rank.RULE
