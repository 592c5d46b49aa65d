"""UsageCap: may work start, or go on, given a provider's readings of its subscription windows?"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum
from typing import NamedTuple

from pdp.core.errors import Invalid
from pdp.core.serving import Serving

CAP_FIELDS = ("five_hour_pct", "week_pct")
# In binary, 0.29 * 100 is just under 29.
_ROUNDING = 1e-9


class CapMode(IntEnum):
    """Numbered as in the API."""

    OFF = 1
    SOFT = 2
    HARD = 3


class Cap(NamedTuple):
    percent: float
    mode: CapMode

    @property
    def armed(self) -> bool:
        return self.percent > 0 and self.mode is not CapMode.OFF

    def __str__(self) -> str:
        return f"{self.percent:g}%/{self.mode.name.lower()}" if self.armed else "off"


@dataclass(frozen=True, slots=True)
class CapOverrides:
    """What the database holds. None inherits the environment; 0 is a real override."""

    five_hour_pct: int | None = None
    week_pct: int | None = None

    def __post_init__(self) -> None:
        for field in CAP_FIELDS:
            value = getattr(self, field)
            if value is not None and (type(value) is not int or not 0 <= value <= 100):
                raise Invalid(f"{field} must be a whole number from 0 to 100")


class Caps(NamedTuple):
    five_hour: Cap = Cap(0.0, CapMode.SOFT)
    week: Cap = Cap(0.0, CapMode.HARD)
    source: str = "env"

    @property
    def armed(self) -> bool:
        return self.five_hour.armed or self.week.armed

    def overridden(self, overrides: CapOverrides) -> "Caps":
        """Modes stay as they are, so no write can arm what the environment disarmed."""
        five_hour, week = overrides.five_hour_pct, overrides.week_pct
        return Caps(
            self.five_hour if five_hour is None else Cap(float(five_hour), self.five_hour.mode),
            self.week if week is None else Cap(float(week), self.week.mode),
            ("db", "db+env", "env")[(five_hour, week).count(None)],
        )

    def over(self, window: str) -> Cap | None:
        if window == "five_hour":
            return self.five_hour
        return self.week if window == "seven_day" or window.startswith("seven_day_") else None

    def __str__(self) -> str:
        return f"5h={self.five_hour} week={self.week}"


class Reading(NamedTuple):
    """Times are seconds since the epoch."""

    window: str
    utilization: float | None
    rejected: bool
    resets_at: float | None
    observed_at: float

    @property
    def precedence(self) -> tuple[float, bool, float, float]:
        """The newest wins; on equal times, the more restrictive."""
        return self.observed_at, self.rejected, self.utilization or 0, self.resets_at or 0

    def fresh_until(self, serving: Serving) -> float:
        if self.resets_at is None:
            return self.observed_at + serving.undated_reading_seconds
        return min(self.resets_at, self.observed_at + serving.reading_trust_seconds)


class CapVerdict(NamedTuple):
    blocked: bool = False
    stop: bool = False
    window: str = ""
    retry_at: float = 0
    message: str = ""


NOT_BLOCKED = CapVerdict()


def check_utilization(utilization: float, field: str) -> float:
    if not 0 <= utilization <= 2:
        raise Invalid(f"{field} is a fraction from 0 to 2 (0.85 is 85%), not {utilization}")
    return utilization


def decide(caps: Caps, serving: Serving, readings: Iterable[Reading], now: float) -> CapVerdict:
    blocking = [
        (reading, cap)
        for reading in readings
        if (cap := caps.over(reading.window))
        and (reading.rejected or (reading.utilization or 0) * 100 + _ROUNDING >= cap.percent)
        and cap.armed
        and reading.fresh_until(serving) > now
    ]
    if not blocking:
        return NOT_BLOCKED
    last, last_cap = max(blocking, key=lambda pair: (pair[0].fresh_until(serving), pair[0].window))
    retry_at = last.fresh_until(serving)
    if last.rejected:
        cause = f"The provider refused a call because the {last.window} window is exhausted"
    else:
        used = (last.utilization or 0) * 100
        cause = f"The {last.window} window is {used:g}% used and the cap is {last_cap.percent:g}%"
    message = f"{cause}; retry at {datetime.fromtimestamp(retry_at, UTC):%Y-%m-%d %H:%M:%S} UTC."
    return CapVerdict(True, any(cap.mode is CapMode.HARD for _, cap in blocking), last.window, retry_at, message)
