"""The fleet's side of metering: what a sidecar sends the database, and its answers. `renewing.py` has the rules.

A renewal is one transaction, which locks its holder's row first. So renewals of one holder cannot overtake each
other, and each reply says for certain whether the last batch was added.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from enum import Enum
from typing import NamedTuple, Protocol

from pdp.core.catalog import NO_ALIASES, Catalog
from pdp.core.counters import Counter, Scope, Unit, Window
from pdp.core.groups import Group
from pdp.core.metering.calls import Estimate, Key, Tab
from pdp.core.metering.charges import Charge, Spend
from pdp.core.periods import Period, period_named
from pdp.core.sessions import SessionName, SessionUse
from pdp.core.snapshot import Snapshot
from pdp.core.tags import STANDS_FOR, Tags

SECONDS_A_DAY = 86_400
# A sidecar takes at most this fraction of what is left as spare, so grants shrink as the cap nears.
SPARE_SHARE = 10
# A lease that has been expired for this long, with the database up, is closed.
CLOSING_SECONDS = 120
# A bucket forgives what it could not repay in this many minutes.
DEEPEST_DEBT_MINUTES = 60
# Its spend is the sum of the teams', so that adjustments count, and reports need not lock its one row.
COMPANY_MONTH = Counter(Scope(), Unit.MICRO_USD, Window.MONTH)
_LONGEST_ROW_BYTES = 2400


class RecordKey(NamedTuple):
    """What a usage record is kept under. An empty name means that the call had none."""

    day: str
    team: str
    user: str
    model: str
    provider: str = ""
    key_id: str = ""
    tags: Tags = ()

    @classmethod
    def of(cls, tab: Tab, model: str, provider: str = "") -> "RecordKey":
        """Names of the greatest length, outside ASCII, are together more than PostgreSQL can index."""
        tags = tab.tags
        for each in tab.models + tab.unforeseen:
            if each.is_stand_in and each.name == model:
                # As many whole names as fit.
                names = "\t".join((*each.also, "")).encode()[:_LONGEST_ROW_BYTES].rpartition(b"\t")[0]
                tags = (STANDS_FOR, names.decode()), *tab.tags
        if len(f"{tab.team}{tab.user}{model}{provider}".encode()) > _LONGEST_ROW_BYTES:
            model, provider = f"{model[:80]}...", provider[:40]
        return cls(tab.day, tab.team, tab.user, model, provider, tab.key_id, tags)

    def is_during(self, period: Period) -> bool:
        return period.first_day.isoformat() <= self.day < period.end_day.isoformat()

    def is_in(self, key: Key) -> bool:
        period = period_named(key.counter.window, key.period)
        model = NO_ALIASES.resolve(self.model, _stood_for(self.tags), self.provider)
        return self.is_during(period) and key.counter.scope.covers(self.team, self.user, model, self.tags)


class Counting(NamedTuple):
    """The settings by which usage records count on a budget or quota."""

    cache_reads: bool
    catalog: Catalog
    # Records do not say who was in a group, so those of the members that the config lists count for it.
    groups: Mapping[str, Group]

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Counting":
        return cls(snapshot.deployment.count_cache_reads, snapshot.catalog, snapshot.groups.declared)

    def covers(self, scope: Scope, model: str, provider: str, tags: Tags) -> bool:
        """A record keeps the name that its model had then, which may since have become an alias."""
        return scope.covers_tags(tags) and (
            not scope.models
            or any(
                scope.covers_model(each.resolve(model, _stood_for(tags), provider))
                for each in (NO_ALIASES, self.catalog)
            )
        )


def _stood_for(tags: Tags) -> tuple[str, ...]:
    return tuple(filter(None, dict(tags).get(STANDS_FOR, "").split("\t")))


AS_RECORDED = Counting(True, NO_ALIASES, {})


class Total(NamedTuple):
    spent: int = 0
    # Parts of `spent`: charged without real usage, and added by an operator.
    estimated: int = 0
    adjusted: int = 0
    # The limit that it was last metered under.
    limit_value: int = 0
    limit_blocks: bool = False


class Balance(NamedTuple):
    spent: int = 0
    estimated: int = 0
    # By live leases, and by expired ones.
    held: int = 0
    forfeited: int = 0
    limit: int = 0
    blocks: bool = False


class Parked(NamedTuple):
    """An estimated charge that any sidecar may later correct."""

    tab: Tab
    estimates: tuple[Estimate, ...]
    charges: tuple[Charge, ...]


class Batch(NamedTuple):
    """Usage that is added whole or not at all, so that records and counters always agree."""

    number: int
    records: Mapping[RecordKey, Spend]
    # For each counter: what to add, and how much of that is estimated.
    totals: Mapping[Key, tuple[int, int]]
    # For each counter: what its lease need no longer hold.
    covered: Mapping[Key, int]
    parked: Mapping[str, Parked]
    sessions: Mapping[SessionName, SessionUse] = {}


class Check(Enum):
    """Why a total is to be compared with the usage records."""

    FIRST = "this sidecar has not done so yet"
    MISSED = "this sidecar has reported calls that did not take from the counter"
    ROUTINE = "another sidecar may have"


class Spare(NamedTuple):
    """What a sidecar would like to hold beyond its calls."""

    wanted: int = 0
    # The smallest useful spare. A smaller one would fit no call, and be kept from other sidecars.
    least: int = 0
    # With less room than this, a counter that several sidecars use gives none of them a spare.
    scarce_below: int = 0

    def out_of(self, room: int, is_shared: bool) -> int:
        spare = min(self.wanted, room // SPARE_SHARE)
        return 0 if spare < self.least or (is_shared and room < self.scarce_below) else spare


class LeaseRequest(NamedTuple):
    # Zero when there is none any more.
    limit: int
    blocks: bool
    # Whether there is a lease to write. A limit that only warns has none.
    holds: bool
    # What the lease must cover already: open calls' reservations, and unreported usage.
    committed: int
    kept: int
    waiting: Sequence[int]
    spare: Spare
    lifetime: float
    check: Check | None = None
    # Whether other sidecars have lately used the counter.
    is_shared: bool = False
    # What to charge if this renewal is the holder's last.
    likely_owed: int = 0


class LeaseGrant(NamedTuple):
    free: int
    # All that the lease now holds.
    held: int
    # Without this sidecar's own lease.
    balance: Balance
    likely_owed: int


class SliceRequest(NamedTuple):
    limit: int
    # Negative for tokens that were used beyond their estimates.
    returned: int
    kept: int
    waiting: Sequence[int]
    spare: int
    # The size of a typical request. The spare is a multiple of it, since a remainder would fit no request.
    unit: int
    # Debt that the bucket may already have. It is taken only down to the level that the sidecar expects.
    doubted: int = 0
    expected: float = 0


class SliceGrant(NamedTuple):
    added: int
    level: float


class Bucket(NamedTuple):
    level: float
    updated_at: float


class LeaseHolder(NamedTuple):
    """One boot of a sidecar. The generation rises when another process takes over its journal."""

    id: str
    generation: int = 0


class Mark(NamedTuple):
    """What the database keeps of a holder."""

    generation: int
    # The number of its last batch that was added.
    batch: int


class Succession(NamedTuple):
    """What a process that has adopted a journal says of its holder."""

    holder_id: str
    generations: Sequence[int]
    last_batch: int
    # Whether any database has ever answered it.
    belongs: bool


class Renewal(NamedTuple):
    holder: LeaseHolder
    batch: Batch | None
    leases: Mapping[Key, LeaseRequest]
    slices: Mapping[Key, SliceRequest]
    # Whether a request waits for it.
    awaited: bool = False
    counting: Counting = AS_RECORDED
    # Sessions that have made a call. A batch may not show that, as when the call was refused.
    sessions_seen: Sequence[SessionName] = ()


class Grants(NamedTuple):
    # The number of the holder's last batch that was added.
    mark: int
    leases: Mapping[Key, LeaseGrant]
    slices: Mapping[Key, SliceGrant]
    # What could not be locked, and was left as it is.
    busy: Set[Key]
    now: float
    # The counters that differed from the usage records, and were set right.
    resumed: Set[Key]


class Ledger(Protocol):
    """Each raises Unavailable if it cannot answer. The first two raise Stale if the books are not the caller's."""

    def renew(self, renewal: Renewal) -> Grants: ...

    def adopt(self, succession: Succession) -> list[Key]:
        """Make the holder's last generation its only one. Gives the counters on which it has leases."""

    def correct(self, reference: str, correction: Callable[[Parked], Batch]) -> Batch | None:
        """Take the parked charge and add its correction, both or neither. None if there is no such charge."""

    def warnings(self) -> list[str]:
        """Of counters that fail while the others work."""


class TeamUsage(NamedTuple):
    team: str
    month_micro_usd: int = 0
    day_tokens: int = 0
    leased_micro_usd: int = 0
    forfeited_micro_usd: int = 0
    estimated_micro_usd: int = 0


def is_always_counted(counter: Counter) -> bool:
    """A team's month of money and day of tokens are kept even with no limit on them."""
    scope, *kind = counter
    whole_team = scope.team is not None and scope == Scope(scope.team)
    return whole_team and kind in ([Unit.MICRO_USD, Window.MONTH], [Unit.TOKENS, Window.DAY])


def starts_from_records(counter: Counter) -> bool:
    """Records name no session."""
    derived = counter == COMPANY_MONTH or is_always_counted(counter)
    return counter.window.is_calendar and not (derived or counter.scope.session)


def refilled(bucket: Bucket, limit: int, now: float) -> float:
    """A bucket holds one minute's worth."""
    return min(limit, bucket.level + max(0, now - bucket.updated_at) * limit / 60)
