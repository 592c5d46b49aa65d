"""The fleet's side of metering: what a sidecar asks of the database, and how much it gets."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from time import gmtime, strftime
from typing import NamedTuple

from pdp.core.rules import INT64_MAX, Dimension

SECONDS_A_DAY = 86_400
# A sidecar takes at most this fraction of what is left as spare, so grants shrink as the cap nears.
SPARE_SHARE = 10
# A bucket forgives what it could not repay in this many minutes.
_DEEPEST_DEBT_MINUTES = 60


class Key(NamedTuple):
    team: str
    dimension: Dimension
    # "2026-12" for a budget, "2026-12-25" for a quota, empty for a rate.
    period: str = ""


class LeaseRequest(NamedTuple):
    # `used` counts up from zero within one epoch, so repeating or losing a report is harmless.
    epoch: int
    used: int
    # Zero when nothing blocks: the request is then only a report.
    cap: int
    reserved: int
    # The unused lease that the sidecar may go on spending while this request is under way.
    kept: int
    waiting: Sequence[int]
    spare: int
    lifetime: float


class LeaseGrant(NamedTuple):
    spent_by_others: int
    # How high used plus reserved may go: on this lease, and if this sidecar took all that is left.
    ceiling: int
    reach: int


class Lease(NamedTuple):
    epoch: int
    sequence: int
    used: int
    held: int
    expires_at: float


class SliceRequest(NamedTuple):
    limit: int
    # Negative for tokens that were used beyond their estimates.
    returned: int
    kept: int
    waiting: Sequence[int]
    spare: int
    # The size of a typical request. Spare tokens come in whole ones, since a part would be stranded.
    unit: int


class SliceGrant(NamedTuple):
    added: int
    level: float


class Bucket(NamedTuple):
    level: float
    updated_at: float


class Renewal(NamedTuple):
    sequence: int
    leases: Mapping[Key, LeaseRequest]
    slices: Mapping[Key, SliceRequest]
    # Whether a request waits for it.
    awaited: bool = False


class Grants(NamedTuple):
    leases: Mapping[Key, LeaseGrant]
    slices: Mapping[Key, SliceGrant]


class TeamUsage(NamedTuple):
    team: str
    month_micro_usd: int = 0
    day_tokens: int = 0
    leased_micro_usd: int = 0
    forfeited_micro_usd: int = 0


def periods(wall: float) -> tuple[str, str]:
    """The UTC month and day."""
    return _periods_of_day(int(wall // SECONDS_A_DAY))


@lru_cache(maxsize=4)
def _periods_of_day(day_number: int) -> tuple[str, str]:
    day = strftime("%Y-%m-%d", gmtime(day_number * SECONDS_A_DAY))
    return day[:7], day


def renew_lease(
    request: LeaseRequest, sequence: int, previous: Lease | None, spent: int, held_by_others: int, now: float
) -> tuple[Lease, int, LeaseGrant]:
    """The sidecar's new lease, the team's new total, and the reply."""
    if previous is not None and sequence < previous.sequence:
        # Overtaken by a later report, so nobody waits for this reply.
        return previous, spent, LeaseGrant(0, 0, 0)
    reported = previous.used if previous is not None and previous.epoch == request.epoch else 0
    spent = min(INT64_MAX, spent + request.used - reported)
    committed = request.used + request.reserved
    room = request.cap - spent - held_by_others - request.reserved
    covered = _cover(request.waiting, room)
    free = max(request.kept, covered + min(request.spare, (room - covered) // SPARE_SHARE))
    held = min(INT64_MAX, request.reserved + free) if request.cap else 0
    lease = Lease(request.epoch, sequence, request.used, held, now + request.lifetime)
    return lease, spent, LeaseGrant(spent - request.used, committed + min(free, room), committed + room)


def draw_slice(request: SliceRequest, bucket: Bucket, now: float) -> tuple[Bucket, SliceGrant]:
    level = refilled(bucket, request.limit, now) + request.returned
    level = min(request.limit, max(-request.limit * _DEEPEST_DEBT_MINUTES, level))
    pool = int(level) + request.kept
    covered = _cover(request.waiting, pool)
    spare = min(request.spare, pool - covered) // request.unit * request.unit
    added = max(0, covered + spare - request.kept)
    return Bucket(level - added, now), SliceGrant(added, level - added)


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
