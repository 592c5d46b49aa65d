"""Admit's answer, and the checks that need no counter."""

from collections.abc import Iterable
from typing import NamedTuple

from pdp.core import access, caps
from pdp.core.access import Reason
from pdp.core.counters import Counter
from pdp.core.limits import Limit
from pdp.core.metering.calls import Kind, Request
from pdp.core.metering.fit import Figures
from pdp.core.rules import Dimension
from pdp.core.snapshot import Snapshot

# What the database may hold a blocking limit of.
_STORED = frozenset({Dimension.BUDGET, Dimension.TOKENS_PER_DAY})
UNMETERED = (Kind.TOKEN_COUNT, Kind.LOOKUP)


class Standing(NamedTuple):
    """One limit, and how much of it is gone."""

    counter: Counter
    limit: Limit
    figures: Figures
    resets_at: float | None = None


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
    limits: tuple[Standing, ...] = ()


_BY_POLICY, _BY_DEFAULT = Admission(True, Reason.POLICY_ALLOWS), Admission(True, Reason.NO_POLICY)


def screen(snapshot: Snapshot, request: Request, readings: Iterable[caps.Reading], wall: float) -> Admission:
    """Model access, then usage caps. What passes still has to be metered."""
    return screen_further(snapshot, request, screen_access(snapshot, request), capped(snapshot, readings, wall))


def screen_access(snapshot: Snapshot, request: Request) -> Admission:
    caller, passed = request.caller, _BY_DEFAULT
    verdicts = [access.allows(snapshot, caller, model.name) for model in request.models]
    for verdict in verdicts or filter(None, [access.suspension(snapshot, caller)]):
        if not verdict.allowed and Dimension.MODEL_ACCESS in snapshot.deployment.enforces:
            message = access.denial_message(caller, verdict)
            return Admission(False, verdict.reason, 403, message, denied_by=verdict.denied_by)
        if verdict.reason is Reason.POLICY_ALLOWS:
            passed = _BY_POLICY
    return passed


def capped(snapshot: Snapshot, readings: Iterable[caps.Reading], wall: float) -> Admission | None:
    if readings and Dimension.USAGE_CAP in snapshot.deployment.enforces:
        verdict = caps.decide(snapshot.caps, snapshot.serving, readings, wall)
        if verdict.blocked:
            return Admission(False, Reason.USAGE_CAP, 429, verdict.message, verdict.retry_at - wall)
    return None


def screen_further(snapshot: Snapshot, request: Request, access: Admission, cap: Admission | None) -> Admission:
    if (cap is None and snapshot.database_read) or not access.allowed or request.kind in UNMETERED:
        return access
    if cap is None and not _STORED.isdisjoint(snapshot.deployment.enforces):
        message = "The database has not been read since start, and it may hold a limit for this team."
        return Admission(False, Reason.DATABASE_UNAVAILABLE, 503, message, retry_after=1)
    return cap or access
