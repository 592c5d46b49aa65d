"""Whether an amount fits a limit."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol

from pdp.core.counters import Counter, Window
from pdp.core.limits import Limit

# A lease is valid for this many renewal intervals.
LIFETIME_INTERVALS = 3
# What is not urgent waits this long for company, so that one renewal serves many counters.
SOON_SECONDS = 0.9


class Fit(Enum):
    FITS = "fits"
    NEEDS_TOP_UP = "needs a top-up"
    HELD = "is held by other calls"
    EXCEEDS = "exceeds the limit"
    UNKNOWN = "cannot be checked"


# Looking a member up on its enum is slow enough to show in a replay.
_FITS = Fit.FITS


class Figures(NamedTuple):
    """Where a counter stands, across the fleet."""

    used: int = 0
    held: int = 0
    forfeited: int = 0
    estimated: int = 0

    def left_of(self, value: int) -> int:
        return value - self.used - self.forfeited

    def fit(self, counter: Counter, value: int, amount: int) -> Fit:
        if amount > self.left_of(value):
            return Fit.HELD if counter.window is Window.IN_FLIGHT else Fit.EXCEEDS
        return Fit.HELD if amount > self.left_of(value) - self.held else Fit.FITS


class Gauge(Protocol):
    """What the judge reads one counter from. Times are on the monotonic clock."""

    @property
    def used(self) -> int:
        """The same as in its figures, but quick to read. Only budgets and quotas are asked."""

    def fit(self, limit: Limit, amount: int, now: float, cut_off: bool) -> Fit:
        """`cut_off` means that the database cannot be asked."""

    def figures_under(self, limit: Limit, now: float) -> Figures: ...

    def is_current(self, now: float) -> bool:
        """Whether its figures are recent enough to go by."""

    def seconds_until(self, limit: Limit, amount: int, now: float) -> float:
        """How long a rate needs to refill for this amount."""


@dataclass(eq=False, slots=True)
class Tally:
    """A gauge that has the whole fleet's figures, and so never needs to ask the database."""

    counter: Counter
    used: int = 0
    held: int = 0
    forfeited: int = 0
    estimated: int = 0

    def fit(self, limit: Limit, amount: int, now: float, cut_off: bool) -> Fit:
        if not limit.blocks or self.used + self.held + self.forfeited + amount <= limit.value:
            return _FITS
        return self.figures_under(limit, now).fit(self.counter, limit.value, amount)

    def figures_under(self, limit: Limit, now: float) -> Figures:
        return Figures(self.used, self.held, self.forfeited, self.estimated)

    def is_current(self, now: float) -> bool:
        return True

    def seconds_until(self, limit: Limit, amount: int, now: float) -> float:
        return max(0, amount - self.figures_under(limit, now).left_of(limit.value)) * 60 / limit.value


def top_up_delay(takes: int, seconds: float) -> float:
    """For a gauge that ran low in this many calls and seconds: a busy one would be empty before long."""
    return 0 if takes >= 3 and seconds < 3 * SOON_SECONDS else SOON_SECONDS
