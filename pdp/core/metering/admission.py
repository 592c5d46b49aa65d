"""Admit's question and answer, the checks that need no counter, and the words of each refusal."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from pdp.core import access, caps
from pdp.core.access import Caller, Reason
from pdp.core.errors import Invalid
from pdp.core.limits import Limit
from pdp.core.metering.ledger import SECONDS_A_DAY, Key
from pdp.core.rules import Dimension, amount
from pdp.core.snapshot import Snapshot

# A billion dollars: far above any request, and far below what would overflow a counter.
MAX_AMOUNT = 10**15

_NAMES = {
    Dimension.BUDGET: "monthly budget of {}",
    Dimension.TOKENS_PER_DAY: "daily quota of {} tokens",
    Dimension.RPM: "rate of {} requests a minute",
    Dimension.TPM: "rate of {} tokens a minute",
}


class Now(NamedTuple):
    # The wall clock only picks periods; every age is measured on the monotonic one.
    wall: float
    monotonic: float


class Request(NamedTuple):
    caller: Caller
    model: str
    tokens: int = 0
    micro_usd: int = 0
    request_id: str = ""
    # False for a gateway that never sees the response, and so could not settle.
    wants_ticket: bool = True

    def amount(self, dimension: Dimension) -> int:
        return self.micro_usd if dimension == "budget" else 1 if dimension == "rpm" else self.tokens


class Admission(NamedTuple):
    allowed: bool
    reason: Reason
    http_status: int = 0
    message: str = ""
    retry_after: float | None = None
    warnings: tuple[str, ...] = ()
    ticket: str = ""
    # The rule or layer that refused.
    denied_by: str = ""


_BY_POLICY, _BY_DEFAULT = Admission(True, Reason.POLICY_ALLOWS), Admission(True, Reason.NO_POLICY)


def check_amount(value: int, field: str) -> int:
    if not 0 <= value <= MAX_AMOUNT:
        raise Invalid(f"{field} must be from 0 to {MAX_AMOUNT}, not {value}")
    return value


def screen(snapshot: Snapshot, request: Request, readings: Iterable[caps.Reading], wall: float) -> Admission:
    """Model access, then usage caps. What passes still has to be metered."""
    enforces = snapshot.deployment.enforces
    verdict = access.allows(snapshot, request.caller, request.model)
    if not verdict.allowed and Dimension.MODEL_ACCESS in enforces:
        message = access.denial_message(request.caller, verdict)
        return Admission(False, verdict.reason, 403, message, denied_by=verdict.denied_by)
    if readings and Dimension.USAGE_CAP in enforces:
        capped = caps.decide(snapshot.caps, snapshot.serving, readings, wall)
        if capped.blocked:
            return Admission(False, Reason.USAGE_CAP, 429, capped.message, capped.retry_at - wall)
    if not snapshot.database_read and (Dimension.BUDGET in enforces or Dimension.TOKENS_PER_DAY in enforces):
        message = "The database has not been read since start, and it may hold a limit for this team."
        return Admission(False, Reason.DATABASE_UNAVAILABLE, 503, message, retry_after=5)
    return _BY_POLICY if verdict.reason is Reason.POLICY_ALLOWS else _BY_DEFAULT


def exceeded(key: Key, limit: Limit, needed: int, wall: float, refill_seconds: float) -> Admission:
    what = _described(key, limit)
    retry_after: float | None
    if needed > limit.value:
        estimate = amount(key.dimension, needed)
        message, retry_after = f"The estimate of {estimate} could never fit the {what}.", None
    elif key.period:
        message, retry_after = f"Too little is left of the {what}.", _period_end(key, wall) - wall
    else:
        message, retry_after = f"The {what} is exceeded.", refill_seconds
    reason, status = {
        Dimension.BUDGET: (Reason.BUDGET_EXCEEDED, 402),
        Dimension.TOKENS_PER_DAY: (Reason.QUOTA_EXCEEDED, 429),
    }.get(key.dimension, (Reason.RATE_LIMITED, 429))
    return Admission(False, reason, status, message, retry_after, denied_by=limit.source)


def unchecked(key: Key, limit: Limit) -> Admission:
    message = f"The {_described(key, limit)} cannot be checked, because the database does not answer."
    return Admission(False, Reason.DATABASE_UNAVAILABLE, 503, message, retry_after=1, denied_by=limit.source)


def overloaded(why: str) -> Admission:
    return Admission(False, Reason.OVERLOADED, 503, f"This sidecar {why}.", retry_after=1)


def warning(key: Key, limit: Limit, total: int, warn_percent: int) -> str | None:
    if total > limit.value:
        return f"The {_described(key, limit)} has been passed."
    if key.dimension is Dimension.BUDGET and total * 100 >= limit.value * warn_percent:
        return f"The {_described(key, limit)} is {total * 100 // limit.value}% used."
    return None


def _described(key: Key, limit: Limit) -> str:
    return f"{_NAMES[key.dimension].format(amount(key.dimension, limit.value))} for team {key.team!r}"


def _period_end(key: Key, wall: float) -> float:
    if key.dimension is Dimension.TOKENS_PER_DAY:
        return (wall // SECONDS_A_DAY + 1) * SECONDS_A_DAY
    first = datetime.fromtimestamp(wall, UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return (first + timedelta(days=31)).replace(day=1).timestamp()
