"""TeamLimits: a base from the config or the database, with the policy files laid over it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pdp.core.errors import Invalid
from pdp.core.names import check_name
from pdp.core.rules import (
    DEFAULT_RENEW_SECONDS,
    INT64_MAX,
    MAX_MILLI_USD,
    MICRO_PER_MILLI,
    Dimension,
    Policy,
)


@dataclass(frozen=True, slots=True)
class Team:
    """A team's base record. An absent limit is unlimited."""

    name: str
    rpm: int | None = None
    tpm: int | None = None
    tokens_per_day: int | None = None
    quota_blocks: bool = True
    budget_milli_usd: int | None = None
    budget_blocks: bool = True
    suspended: bool = False
    version: int = 0

    def __post_init__(self) -> None:
        check_name(self.name, "team.name")
        for field in ("rpm", "tpm", "tokens_per_day", "budget_milli_usd"):
            value = getattr(self, field)
            if value is not None:
                check_limit(value, MAX_MILLI_USD if "usd" in field else INT64_MAX, f"team.{field}")

    def declares(self) -> list[Dimension]:
        dimensions = [dimension for dimension, _ in _base_limits(self, "")]
        return [*dimensions, Dimension.MODEL_ACCESS] if self.suspended else dimensions


def check_limit(value: int, most: int = INT64_MAX, field: str = "") -> int:
    if value == 0:
        raise Invalid(f"{field} is 0, which could mean none or stop: leave it out, or suspend the team".lstrip())
    # SQLite lets an integer column hold a fraction.
    if type(value) is not int or not 0 < value <= most:
        raise Invalid(f"{field} must be from 1 to {most}".lstrip())
    return value


class Limit(NamedTuple):
    value: int
    blocks: bool
    # "config", "database" or "policy:POLICY/RULE".
    source: str
    fails_closed: bool
    # How much a sidecar leases at once; zero leaves it to the meter.
    grant: int = 0
    renew_seconds: float = DEFAULT_RENEW_SECONDS


class Limits(NamedTuple):
    governed: bool = False
    suspended: bool = False
    rpm: Limit | None = None
    tpm: Limit | None = None
    tokens_per_day: Limit | None = None
    budget: Limit | None = None
    hard_cap: Limit | None = None


UNGOVERNED = Limits()


def layer(base: Team | None, base_source: str, policies: Sequence[Policy]) -> Limits:
    """The limits of one team, given its base record and the policies that name it."""
    candidates: dict[Dimension, list[Limit]] = {}
    for policy in policies:
        for rule in policy.limits:
            source = f"policy:{policy.name}/{rule.name}"
            limit = Limit(rule.value, rule.blocks, source, rule.fails_closed, rule.grant, rule.renew_seconds)
            candidates.setdefault(rule.dimension, []).append(limit)
    if base is not None:
        for dimension, limit in _base_limits(base, base_source):
            candidates.setdefault(dimension, [limit])
    budgets = candidates.get(Dimension.BUDGET, [])
    return Limits(
        governed=base is not None or bool(candidates),
        suspended=base is not None and base.suspended,
        rpm=_binding(candidates.get(Dimension.RPM, [])),
        tpm=_binding(candidates.get(Dimension.TPM, [])),
        tokens_per_day=_binding(candidates.get(Dimension.TOKENS_PER_DAY, [])),
        budget=_binding(budgets),
        hard_cap=_binding([budget for budget in budgets if budget.blocks]),
    )


def lost_hard_cap(base: Team, limits: Limits) -> bool:
    """Whether a file's soft budget replaced a base budget that blocks."""
    return base.budget_milli_usd is not None and base.budget_blocks and limits.hard_cap is None


def _binding(limits: list[Limit]) -> Limit | None:
    if len(limits) < 2:
        return limits[0] if limits else None
    smallest = min(limits, key=lambda limit: (limit.value, not limit.blocks, limit.source))
    # A looser FailClosed rule still has to hold in an outage, and only the binding limit is metered.
    return smallest._replace(fails_closed=any(limit.fails_closed for limit in limits))


def _base_limits(team: Team, source: str) -> Iterator[tuple[Dimension, Limit]]:
    if team.rpm:
        yield Dimension.RPM, Limit(team.rpm, True, source, fails_closed=False)
    if team.tpm:
        yield Dimension.TPM, Limit(team.tpm, True, source, fails_closed=False)
    if team.tokens_per_day:
        blocks = team.quota_blocks
        yield Dimension.TOKENS_PER_DAY, Limit(team.tokens_per_day, blocks, source, fails_closed=blocks)
    if team.budget_milli_usd:
        blocks, micro_usd = team.budget_blocks, team.budget_milli_usd * MICRO_PER_MILLI
        yield Dimension.BUDGET, Limit(micro_usd, blocks, source, fails_closed=blocks)
