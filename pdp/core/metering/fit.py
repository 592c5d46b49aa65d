"""Whether an amount fits a limit."""

from enum import Enum
from typing import NamedTuple

from pdp.core.counters import Counter, Window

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


def top_up_delay(takes: int, seconds: float) -> float:
    """For a gauge that ran low in this many calls and seconds: a busy one would be empty before long."""
    return 0 if takes >= 3 and seconds < 3 * SOON_SECONDS else SOON_SECONDS
