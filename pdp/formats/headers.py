"""Usage-cap readings in a provider's headers, and the headers that tell a client where it stands."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from math import ceil
from typing import NamedTuple

# The others, 7d_oi and overage, say "rejected" on healthy accounts.
_ANTHROPIC_WINDOWS = {"5h": "five_hour", "7d": "seven_day"}
_CODEX_WINDOWS: dict[float | None, str] = {300: "five_hour", 10080: "seven_day"}
_CODEX_PREFIXES = ("x-codex-primary", "x-codex-secondary")
# An answer with none of these has no reading.
_TELLING_HEADERS = frozenset(
    [
        f"anthropic-ratelimit-unified-{name}-{part}"
        for name in _ANTHROPIC_WINDOWS
        for part in ("utilization", "status")
    ]
    + [f"{prefix}-used-percent" for prefix in _CODEX_PREFIXES]
)
# The most that the sidecar accepts.
_MAX_UTILIZATION = 2.0
_YEAR_3000 = 32_503_680_000
# Proxies refuse an answer whose headers pass a few kilobytes.
_MAX_WARNINGS_CHARS = 2_000


class HeaderReading(NamedTuple):
    window: str
    # A fraction.
    utilization: float | None
    rejected: bool
    # Seconds since the epoch.
    resets_at: float | None


def readings_in(headers: Mapping[str, str]) -> list[HeaderReading]:
    """From headers with names in lower case. A malformed value is ignored."""
    found: list[HeaderReading] = []
    if _TELLING_HEADERS.isdisjoint(headers):
        return found
    for name, window in _ANTHROPIC_WINDOWS.items():
        prefix = f"anthropic-ratelimit-unified-{name}"
        used, rejected = _number(headers, f"{prefix}-utilization"), headers.get(f"{prefix}-status") == "rejected"
        if used is not None or rejected:
            found.append(_reading(window, used, rejected, _number(headers, f"{prefix}-reset")))
    for prefix in _CODEX_PREFIXES:
        percent = _number(headers, f"{prefix}-used-percent")
        if percent is not None and (window := _CODEX_WINDOWS.get(_number(headers, f"{prefix}-window-minutes"), "")):
            found.append(_reading(window, percent / 100, False, _number(headers, f"{prefix}-reset-at")))
    return found


def client_headers(
    budgets: Iterable[tuple[int, float]], warnings: Sequence[str], retry_after: float | None = None
) -> dict[str, str]:
    """Each budget is the micro-USD that remain, and when it resets in seconds since the epoch."""
    headers = {}
    if tightest := min(budgets, key=lambda budget: (budget[0], -budget[1]), default=None):
        dollars, micro = divmod(max(0, tightest[0]), 10**6)
        headers["x-pdp-budget-remaining-usd"] = f"{dollars}.{micro:06}"
        headers["x-pdp-budget-resets"] = _as_text(tightest[1])
    shown = list(warnings)
    while len(shown) > 1 and len(json.dumps(shown)) > _MAX_WARNINGS_CHARS:
        shown.pop()
    if shown:
        headers["x-pdp-warnings"] = json.dumps(shown)
    if retry_after is not None:
        headers["retry-after"] = str(max(1, ceil(retry_after)))
    return headers


@lru_cache(64)
def _as_text(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _reading(window: str, used: float | None, rejected: bool, resets_at: float | None) -> HeaderReading:
    return HeaderReading(window, used and min(used, _MAX_UTILIZATION), rejected, resets_at or None)


def _number(headers: Mapping[str, str], name: str) -> float | None:
    try:
        number = float(headers.get(name, ""))
    except (TypeError, ValueError):
        return None
    return number if 0 <= number < _YEAR_3000 else None
