"""One sidecar's share of one limit: a lease of a budget or quota, or a slice of a rate."""

from collections.abc import Sequence
from enum import Enum
from math import inf

from pdp.core.limits import Limit
from pdp.core.metering.ledger import (
    SPARE_SHARE,
    Bucket,
    LeaseGrant,
    LeaseRequest,
    SliceGrant,
    SliceRequest,
    refilled,
)
from pdp.core.rules import DEFAULT_RENEW_SECONDS, INT64_MAX

LIFETIME_INTERVALS = 3
# After finding a rate's bucket empty a sidecar refuses on its own for this long, to spare the database.
_DRY_SECONDS = 0.1
# A slice is this many times the demand seen, so that a team that is speeding up waits only once.
_HEADROOM = 4


class Fit(Enum):
    FITS = "fits"
    NEEDS_TOP_UP = "needs a top-up"
    EXCEEDS = "exceeds the limit"
    UNKNOWN = "cannot be checked"


class Account:
    """A team's spend in one month, or its tokens in one day.

    The ceiling here is never above the one in the database, whichever messages are lost.
    """

    __slots__ = ("active_at", "ask_below", "cap", "epoch", "grant", "interval", "reserved", "used", "valid_until")

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        self.used = 0
        self.reserved = 0
        self.active_at = -inf
        self.interval = DEFAULT_RENEW_SECONDS
        # The last reply, and the cap that it was worked out for.
        self.grant = LeaseGrant(0, 0, 0)
        self.cap = 0
        self.valid_until = -inf
        self.ask_below = -inf

    @property
    def free(self) -> int:
        return self.grant.ceiling - self.used - self.reserved

    @property
    def fleet_total(self) -> int:
        return self.grant.spent_by_others + self.used + self.reserved

    @property
    def running_low(self) -> bool:
        return self.free < self.ask_below

    def fit(self, limit: Limit, amount: int, now: float, alone: bool) -> Fit:
        """`limit` is the hard cap if there is one. `alone` means that the database is down."""
        if now < self.valid_until:
            if not limit.blocks:
                return Fit.FITS
            if 0 < self.cap <= limit.value:
                if amount <= self.free:
                    return Fit.FITS
                if self.used + self.reserved + amount > self.grant.reach + limit.value - self.cap:
                    return Fit.EXCEEDS
        if not alone:
            return Fit.NEEDS_TOP_UP
        return Fit.UNKNOWN if limit.fails_closed else Fit.FITS

    def take(self, amount: int) -> None:
        self.reserved += amount

    def request(self, limit: Limit | None, waiting: Sequence[int], now: float, alone: bool) -> LeaseRequest:
        self.interval = limit.renew_seconds if limit else DEFAULT_RENEW_SECONDS
        cap = limit.value if limit and limit.blocks else 0
        spare = _grant_size(limit) if limit and not self.is_idle(now) else 0
        kept = max(0, self.free) if now < self.valid_until and 0 < self.cap <= cap else 0
        if not alone:
            left = self.grant.reach - self.used - self.reserved
            kept = min(kept, spare, max(0, left) // SPARE_SHARE)
        self.grant = self.grant._replace(ceiling=min(self.grant.ceiling, self.used + self.reserved + kept))
        self.ask_below = -inf
        used, lifetime = min(self.used, INT64_MAX), self.interval * LIFETIME_INTERVALS
        return LeaseRequest(self.epoch, used, cap, self.reserved, kept, waiting, spare, lifetime)

    def granted(self, request: LeaseRequest, grant: LeaseGrant, sent_at: float) -> None:
        committed = request.used + request.reserved
        if request.cap:
            spare = grant.ceiling - committed - sum(request.waiting)
            self.ask_below = min(spare, request.spare) / 3 if spare > 1 else -inf
        elif request.spare:
            # A limit that only warns needs no lease, but is reported each time a grant's worth is used.
            grant, self.ask_below = grant._replace(ceiling=committed + request.spare), 0
        self.grant, self.cap = grant, request.cap
        # From when it was sent, so that it ends here before it does by the database's clock.
        self.valid_until = sent_at + request.lifetime

    def is_idle(self, now: float) -> bool:
        return now - self.active_at >= self.interval

    def is_finished(self, request: LeaseRequest, now: float) -> bool:
        """Whether the database now knows all, and holds nothing for this sidecar."""
        nothing_held = not (request.reserved or request.kept or request.spare or request.waiting or self.reserved)
        return nothing_held and self.used == request.used and self.is_idle(now)


class Slice:
    """Tokens drawn from a team's rpm or tpm bucket."""

    __slots__ = (
        "active_at", "ask_below", "balance", "bucket", "demand", "dry_until", "limit", "unit", "valid_until",
    )  # fmt: skip
    interval = DEFAULT_RENEW_SECONDS

    def __init__(self) -> None:
        self.balance = 0
        # The shared bucket as last seen. In an outage it serves as this sidecar's own.
        self.bucket = Bucket(inf, 0)
        self.limit = 0
        # What was taken lately: the meter halves it every interval.
        self.demand = 0.0
        self.unit = 1
        self.active_at = self.valid_until = self.dry_until = self.ask_below = -inf

    @property
    def running_low(self) -> bool:
        """A debt or a large refund is due to the bucket just as promptly."""
        return self.balance < max(0, self.ask_below) or self.balance > self.limit // 30

    def seconds_until(self, limit: Limit, amount: int, now: float) -> float:
        """How long the bucket needs to refill for this amount, if no one else draws."""
        if amount <= min(self.bucket.level, limit.value) + self.balance:
            return 0
        available = refilled(self.bucket, limit.value, now) + self.balance
        return max(0, (amount - available) * 60 / limit.value, self.dry_until - now)

    def fit(self, limit: Limit, amount: int, now: float, alone: bool) -> Fit:
        if amount > limit.value:
            return Fit.EXCEEDS
        known = now < self.valid_until and self.limit <= limit.value
        if known and amount <= self.balance:
            return Fit.FITS
        if alone and limit.fails_closed:
            return Fit.UNKNOWN
        if (alone or known) and self.seconds_until(limit, amount, now) > 0:
            return Fit.EXCEEDS
        return Fit.FITS if alone else Fit.NEEDS_TOP_UP

    def take(self, amount: int) -> None:
        self.balance -= amount
        self.demand += amount
        self.unit = amount or 1

    def request(self, limit: Limit | None, waiting: Sequence[int], now: float, alone: bool) -> SliceRequest:
        value = limit.value if limit else max(1, self.limit)
        # At most a second's worth, so that what sidecars hold is little beside the bucket's minute.
        wanted = int(self.demand + sum(waiting)) * _HEADROOM
        spare = 0 if limit is None or self.is_idle(now) else min(wanted, value // 60)
        unit = min(waiting, default=self.unit)
        spare -= spare % unit
        kept = max(0, self.balance) if now < self.valid_until and self.limit <= value else 0
        kept = min(kept, value // 60 if alone else spare)
        returned, self.balance, self.ask_below = self.balance - kept, kept, -inf
        self.bucket = Bucket(min(value, refilled(self.bucket, value, now) + returned), now)
        return SliceRequest(value, returned, kept, waiting, spare, unit)

    def granted(self, request: SliceRequest, grant: SliceGrant, sent_at: float, now: float) -> None:
        self.balance += grant.added
        self.bucket, self.limit = Bucket(grant.level, now), request.limit
        self.valid_until = sent_at + self.interval * LIFETIME_INTERVALS
        self.dry_until = now + _DRY_SECONDS
        if grant.level >= request.unit:
            self.ask_below = (request.kept + grant.added - sum(request.waiting)) / 2

    def is_idle(self, now: float) -> bool:
        return now - self.active_at >= self.interval

    def is_finished(self, now: float) -> bool:
        return self.balance == 0 and self.is_idle(now)


def _grant_size(limit: Limit) -> int:
    return limit.grant or max(1, limit.value // 1000)
