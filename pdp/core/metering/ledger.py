"""The fleet's side of metering: what a sidecar sends the database, and the rules by which it is answered.

A renewal is one transaction, which locks its holder's row first. So renewals of one holder cannot overtake each
other, and each reply says for certain whether the last batch was added.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple, Protocol

from pdp.core.counters import Counter, Scope, Unit, Window
from pdp.core.errors import Stale
from pdp.core.metering.calls import Estimate, Key, Tab
from pdp.core.metering.charges import Charge, Spend
from pdp.core.periods import Period, period_named
from pdp.core.rules import INT64_MAX
from pdp.core.snapshot import Snapshot

SECONDS_A_DAY = 86_400
# A sidecar takes at most this fraction of what is left as spare, so grants shrink as the cap nears.
SPARE_SHARE = 10
# A bucket forgives what it could not repay in this many minutes.
DEEPEST_DEBT_MINUTES = 60
# Its spend is the sum of the teams', so that adjustments count, and reports need not lock its one row.
COMPANY_MONTH = Counter(Scope(), Unit.MICRO_USD, Window.MONTH)
_LONGEST_ROW_BYTES = 2400


class Row(NamedTuple):
    """The key of a usage record."""

    day: str
    team: str
    user: str
    model: str

    @classmethod
    def of(cls, tab: Tab, model: str) -> "Row":
        """Three names of the greatest length, outside ASCII, are more than PostgreSQL can index."""
        too_long = len(f"{tab.team}{tab.user}{model}".encode()) > _LONGEST_ROW_BYTES
        return cls(tab.day, tab.team, tab.user, f"{model[:80]}..." if too_long else model)

    def is_during(self, period: Period) -> bool:
        return period.first_day.isoformat() <= self.day < period.end_day.isoformat()

    def is_in(self, key: Key) -> bool:
        period = period_named(key.counter.window, key.period)
        return self.is_during(period) and key.counter.scope.covers(self.team, self.user, self.model)


class Counting(NamedTuple):
    """The settings by which usage records count on a budget or quota."""

    cache_reads: bool
    aliases: Mapping[str, str]

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Counting":
        return cls(snapshot.deployment.count_cache_reads, snapshot.aliases)

    def covers(self, scope: Scope, model: str) -> bool:
        """A record keeps the name that its model had then, which may since have become an alias."""
        return scope.covers_model(model) or scope.covers_model(self.aliases.get(model, model))


AS_RECORDED = Counting(True, {})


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
    records: Mapping[Row, Spend]
    # For each counter: what to add, and how much of that is estimated.
    totals: Mapping[Key, tuple[int, int]]
    # For each counter: what its lease need no longer hold.
    covered: Mapping[Key, int]
    parked: Mapping[str, Parked]


class LeaseRequest(NamedTuple):
    # Zero when there is none any more.
    limit: int
    blocks: bool
    # Whether there is a lease to write. What only warns has none.
    holds: bool
    # Reserved and unreported, if there is.
    committed: int
    kept: int
    waiting: Sequence[int]
    spare: int
    # A smaller spare than this would only be stranded.
    least: int
    lifetime: float
    # Calls may have gone uncounted, so the total is to be checked against the usage records.
    resumes: bool = False


class LeaseGrant(NamedTuple):
    free: int
    # All that the lease now holds.
    held: int
    # Without this sidecar's own lease.
    balance: Balance


class SliceRequest(NamedTuple):
    limit: int
    # Negative for tokens that were used beyond their estimates.
    returned: int
    kept: int
    waiting: Sequence[int]
    spare: int
    # The size of a typical request. Spare tokens come in whole ones, since a part would be stranded.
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


class Holder(NamedTuple):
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
    holder: Holder
    batch: Batch | None
    leases: Mapping[Key, LeaseRequest]
    slices: Mapping[Key, SliceRequest]
    # Whether a request waits for it.
    awaited: bool = False
    counting: Counting = AS_RECORDED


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


class TeamUsage(NamedTuple):
    team: str
    month_micro_usd: int = 0
    day_tokens: int = 0
    leased_micro_usd: int = 0
    forfeited_micro_usd: int = 0
    estimated_micro_usd: int = 0


def checked(holder: Holder, mark: Mark) -> Mark:
    """A lower generation in the database is from a restored backup, and does no harm."""
    if mark.generation > holder.generation:
        raise Stale("another process has taken over its journal")
    return mark


def adopted(mark: Mark | None, succession: Succession) -> Mark:
    """The mark after a journal is taken over, unless the database has heard more than the journal holds."""
    _, generations, last_batch, belongs = succession
    if mark is None and belongs:
        raise Stale("it is from another database")
    mark = mark or Mark(generations[0], 0)
    if mark.batch > last_batch or (mark.generation not in generations and mark.generation > generations[0]):
        raise Stale("it is an old copy of one that the database has heard more of")
    return Mark(generations[-1], mark.batch)


def is_always_counted(counter: Counter) -> bool:
    """A team's month of money and day of tokens are kept even with no limit on them."""
    scope, *kind = counter
    whole_team = scope.team is not None and scope == Scope(scope.team)
    return whole_team and kind in ([Unit.MICRO_USD, Window.MONTH], [Unit.TOKENS, Window.DAY])


def starts_from_records(counter: Counter) -> bool:
    """Records do not say who was in a group."""
    derived = counter == COMPANY_MONTH or is_always_counted(counter)
    return counter.window.is_calendar and not (derived or counter.scope.group)


def resumed(total: Total, recorded: int, estimated: int) -> Total:
    """A call in the records is either in the total already or was never counted, so the larger is right.

    An estimate that the records have lost was corrected by a call from before the counter began.
    """
    corrected = max(0, total.estimated - estimated)
    spent = max(0, total.spent - corrected, recorded + total.adjusted)
    return total._replace(spent=min(INT64_MAX, spent), estimated=min(INT64_MAX, max(0, estimated)))


def added(total: Total, amount: int, estimated: int) -> Total:
    """An estimate that an operator has released from a group's pool is not taken off a second time.

    0.1.0 can refund an estimate as if it were spend, and its correction must not raise the cap.
    """
    estimated += total.estimated
    spent = min(INT64_MAX, max(0, total.spent + amount - min(0, estimated)))
    return Total(spent, min(INT64_MAX, max(0, estimated)), *total[2:])


def less_released(batch: Batch, stored: Mapping[Row, Spend]) -> Batch:
    """The batch, without taking back estimates that an operator has already released from these records."""
    records, totals = dict(batch.records), dict(batch.totals)
    for row, before in stored.items():
        after = before.plus(records[row])
        money, tokens = max(0, -after.estimated_micro_usd), max(0, -after.estimated_tokens)
        if money or tokens:
            released = Spend.guessed(money, tokens)
            records[row] = records[row].plus(released)
            for key, (amount, estimated) in totals.items():
                more = released.on(key.counter)[0] if row.is_in(key) else 0
                totals[key] = amount + more, estimated + more
    return batch._replace(records=records, totals=totals)


def renew_lease(request: LeaseRequest, reported: int, balance: Balance) -> LeaseGrant:
    """`reported` has just moved from the lease to the spend."""
    committed, free, room = max(0, request.committed - reported), 0, 0
    if request.blocks:
        room = request.limit - balance.spent - balance.held - balance.forfeited - committed
        covered = _cover(request.waiting, room)
        free = covered + spare_of(request.spare, request.least, room - covered)
    free = max(free, request.kept)
    return LeaseGrant(min(free, room), min(INT64_MAX, committed + free), balance)


def spare_of(wanted: int, least: int, room: int) -> int:
    spare = min(wanted, room // SPARE_SHARE)
    return spare if spare >= least else 0


def draw_slice(request: SliceRequest, bucket: Bucket, now: float) -> tuple[Bucket, SliceGrant]:
    # A renewal that waited for the bucket has an earlier time than the one that it waited for.
    now = bucket.updated_at if 0 < bucket.updated_at - now < 5 else now
    level = refilled(bucket, request.limit, now) + request.returned
    level -= min(request.doubted, max(0, level - request.expected))
    level = min(request.limit, max(-request.limit * DEEPEST_DEBT_MINUTES, level))
    pool = int(level) + request.kept
    covered = _cover(request.waiting, pool)
    spare = min(request.spare, pool - covered) // request.unit * request.unit
    drawn = max(0, covered + spare - request.kept)
    return Bucket(level - drawn, now), SliceGrant(drawn, level - drawn)


def refilled(bucket: Bucket, limit: int, now: float) -> float:
    """A bucket holds one minute's worth."""
    return min(limit, bucket.level + max(0, now - bucket.updated_at) * limit / 60)


def _cover(waiting: Iterable[int], available: int) -> int:
    """The sum of the waiting amounts that fit, first come first served."""
    covered = 0
    for amount in waiting:
        if covered + amount <= available:
            covered += amount
    return covered
