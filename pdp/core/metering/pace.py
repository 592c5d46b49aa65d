"""How one sidecar has lately used one counter. From this follow the size of its lease, and what it likely owes."""

from collections.abc import Sequence

from pdp.core.limits import Limit
from pdp.core.metering.ledger import Spare

# With little demand, a spare of 0.1% of the limit rides out a burst or an outage, but need not pass this.
_AMPLE_CALLS = 100
# With room for fewer calls than this, the spares of several sidecars are what would refuse the next call.
SCARCE_CALLS = 32
# A counter is taken to be shared for this many intervals after another sidecar was last seen on it.
_SHARED_INTERVALS = 6
# Each call fades the earlier ones by this much, so that about the last fifty make the likely share.
_KEPT = 0.98


class Pace:
    __slots__ = (
        "_charged", "_peak", "_released", "_shared_for", "likely_share", "recent_spend", "takes", "typical",
        "used_at",
    )  # fmt: skip

    def __init__(self) -> None:
        # When a call was last judged under a limit, on the monotonic clock.
        self.used_at: float | None = None
        # Both are halved every interval. The peak is the most that was reserved at once.
        self.recent_spend = self._peak = 0
        # The last reservation, and the number of them since the database last answered.
        self.typical = self.takes = 0
        # The recent ratio of cost to reservation.
        self.likely_share = 1.0
        self._charged = self._released = 0.0
        self._shared_for = 0

    @property
    def is_shared(self) -> bool:
        return self._shared_for > 0

    def was_used_since(self, moment: float) -> bool:
        return self.used_at is not None and self.used_at > moment

    def took(self, amount: int, reserved: int) -> None:
        self.typical = amount
        self.takes += 1
        if reserved > self._peak:
            self._peak = reserved

    def spent(self, amount: int, reservation: int) -> None:
        """`reservation` is that of the call, if `amount` is its real cost."""
        self.recent_spend += amount
        if amount > 0 and reservation:
            self._charged = self._charged * _KEPT + amount
            self._released = self._released * _KEPT + reservation
            self.likely_share = self._charged / self._released if self._charged < self._released else 1.0

    def assume(self, likely_share: float) -> None:
        if not self._released:
            self.likely_share = likely_share

    def answered(self, others_are_at_it: bool) -> None:
        self.takes = 0
        if others_are_at_it:
            self._shared_for = _SHARED_INTERVALS

    def age(self, reserved: int) -> None:
        self.recent_spend //= 2
        self._peak = max(reserved, self._peak // 2)
        self._shared_for = max(0, self._shared_for - 1)

    def spare(self, limit: Limit, waiting: Sequence[int], is_quiet: bool) -> Spare:
        """A sidecar that has gone quiet keeps its spare only while there is plenty."""
        typical = max(waiting, default=self.typical) or 1
        expected = 2 * self.recent_spend + max(self._peak, sum(waiting)) + 2 * typical
        wanted = limit.grant or max(expected, min(limit.value // 1000, _AMPLE_CALLS * typical))
        scarce_below = 0 if limit.grant else typical * SCARCE_CALLS
        return Spare(wanted, wanted if is_quiet else min(wanted, typical), scarce_below)
