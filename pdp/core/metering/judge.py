"""The rules that decide a call, in their order: model access, usage caps, prices, then each limit.

Admit, Standing, `pdp why`, `pdp test` and `pdp replay` all ask `judge`. They differ only in the gauges that they
give it: a sidecar's leases, the database's figures, or plain counters. Judging takes nothing from them.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import tzinfo
from functools import lru_cache
from typing import TypeVar

from pdp.core import access, caps
from pdp.core.access import Reason
from pdp.core.counters import Unit, Window
from pdp.core.limits import Limit
from pdp.core.metering.admission import Admission, DatabaseUnread, LimitState, NoAccess, NoPrice, NoRoom, refused
from pdp.core.metering.calls import Now, Request
from pdp.core.metering.claims import UNMETERED, Claim, Plan
from pdp.core.metering.fit import Figures, Fit, Gauge
from pdp.core.periods import period_named
from pdp.core.rules import Dimension
from pdp.core.snapshot import Snapshot

# The kinds of limit that the database may hold for a team, and that must hold in an outage.
_STORED = frozenset({Dimension.BUDGET, Dimension.TOKENS_PER_DAY})
_HELD_RETRY_SECONDS = 2
_FITS = Fit.FITS
_BY_POLICY, _BY_DEFAULT = Admission(True, Reason.POLICY_ALLOWS), Admission(True, Reason.NO_POLICY)

AnyGauge = TypeVar("AnyGauge", bound=Gauge)
# A claim, its gauge, and the amount that the call takes from it.
Take = tuple[Claim, AnyGauge, int]


def judge(
    snapshot: Snapshot,
    request: Request,
    plan: Plan,
    gauges_of: Callable[[Plan, float], Sequence[AnyGauge]],
    now: Now,
    obstacle: Admission | None = None,
    cut_off: bool = False,
    doubts_forfeits: bool = False,
) -> tuple[Admission | list[Take[AnyGauge]], list[Take[AnyGauge]]]:
    """The answer, or else the takes to ask the database about first. With it, all that the call would take.

    `obstacle` is a refusal that only a running sidecar knows of: a usage cap, or an overload. `cut_off` says that
    the database cannot be asked. `doubts_forfeits` says that expired leases are probably about to be renewed.
    """
    if request.caller.key_allow is not None:
        admission = judge_access(snapshot, request)
    else:
        admission = plan.access = plan.access or judge_access(snapshot, request)
    if not admission.allowed or request.kind in UNMETERED:
        return admission, []
    if obstacle:
        return obstacle, []
    if (snapshot.unknown_limits or not snapshot.database_read) and _may_miss_a_limit(snapshot, request):
        return refused(Reason.DATABASE_UNAVAILABLE, DatabaseUnread(), retry_after=1), []
    if plan.unpriced:
        model, claim = plan.unpriced
        budget = _state(claim, Figures(), snapshot.deployment.timezone)
        return refused(Reason.UNPRICED, NoPrice(model, budget), budget.limit.source), []

    moment, percent = now.monotonic, snapshot.serving.budget_warn_percent
    takes = [*zip(plan.claims, gauges_of(plan, moment), plan.amounts(request.estimates))]  # noqa: B905
    unfit: list[tuple[Fit, Take[AnyGauge]]] = []
    for claim, gauge, amount in takes:
        if limit := claim.limit:
            # A request with no estimate still needs something left.
            if (fit := gauge.fit(limit, amount or 1, moment, cut_off)) is not _FITS:
                unfit.append((fit, (claim, gauge, amount)))
            elif (warn := claim.warn) and gauge.used * 100 >= warn.value * percent:
                more = _warnings(claim, warn, gauge.figures_under(warn, moment), snapshot.deployment.timezone)
                admission = admission._replace(warnings=admission.warnings + more)
    if unfit:
        return _refusal(unfit, snapshot.deployment.timezone, now, doubts_forfeits), takes
    return admission, takes


def judge_access(snapshot: Snapshot, request: Request) -> Admission:
    """Every model that the request names must be allowed. With none, only a suspension refuses it."""
    caller, passed = request.caller, _BY_DEFAULT
    verdicts = [access.allows(snapshot, caller, model.restricted) for model in request.models]
    for verdict in verdicts or filter(None, [access.suspension(snapshot, caller)]):
        if not verdict.allowed and Dimension.MODEL_ACCESS in snapshot.deployment.enforces:
            return refused(verdict.reason, NoAccess(caller, verdict), verdict.denied_by)
        if verdict.reason is Reason.POLICY_ALLOWS:
            passed = _BY_POLICY
    return passed


def capped(snapshot: Snapshot, readings: Iterable[caps.Reading], wall: float) -> Admission | None:
    """The refusal, if a provider's credential is at a usage cap."""
    if readings and Dimension.USAGE_CAP in snapshot.deployment.enforces:
        verdict = caps.decide(snapshot.caps, snapshot.serving, readings, wall)
        if verdict.blocked:
            return refused(Reason.USAGE_CAP, verdict, retry_after=verdict.retry_at - wall)
    return None


def limits_of(plan: Plan, figures: Callable[[Claim], Figures], zone: tzinfo) -> tuple[LimitState, ...]:
    """Every limit of a plan. A counter has two if a smaller one warns before the one that blocks."""
    found = []
    for claim in plan.claims:
        if claim.limit:
            found.append(state := _state(claim, figures(claim), zone))
            if claim.warn and claim.warn.value < claim.limit.value:
                found.append(state._replace(limit=claim.warn))
    return tuple(found)


def _may_miss_a_limit(snapshot: Snapshot, request: Request) -> bool:
    """Whether the database may hold a limit on the caller that has not been read."""
    is_known = snapshot.knows_limits_of(access.subjects_of(snapshot, request.caller))
    return not (is_known or _STORED.isdisjoint(snapshot.deployment.enforces))


def _state(claim: Claim, figures: Figures, zone: tzinfo) -> LimitState:
    assert claim.limit
    counter, period = claim.key
    return LimitState(counter, claim.limit, figures, _end_of(counter.window, period, zone))


@lru_cache(maxsize=256)
def _end_of(window: Window, period: str, zone: tzinfo) -> float | None:
    return period_named(window, period).ends_at(zone) if window.is_calendar else None


def _warnings(claim: Claim, warn: Limit, figures: Figures, zone: tzinfo) -> tuple[LimitState, ...]:
    """A budget warns as it fills, and a quota once it is passed. Only settled usage counts, and no estimate."""
    if claim.key.counter.unit is Unit.MICRO_USD or figures.used > warn.value:
        return (_state(claim, figures, zone)._replace(limit=warn),)
    return ()


def _refusal(
    unfit: list[tuple[Fit, Take[AnyGauge]]], zone: tzinfo, now: Now, doubts_forfeits: bool
) -> Admission | list[Take[AnyGauge]]:
    """It names what takes longest to clear: a spent budget or quota, or else the first in the plan's order.

    If that may be a limit which the database must be asked about, there is no answer yet.
    """
    unasked = [take for fit, take in unfit if fit is Fit.NEEDS_TOP_UP]
    likely = [(_likely(fit, take, now.monotonic, doubts_forfeits), take) for fit, take in unfit]
    refusing = [(fit, take) for fit, take in likely if fit is not Fit.FITS]
    spent = [(fit, take) for fit, take in refusing if fit is Fit.EXCEEDS and take[0].key.period]
    if len(unasked) == len(unfit):
        return unasked
    fit, take = (spent or refusing)[0]
    if take in unasked:
        return [take for _, take in refusing if take in unasked]
    claim, gauge, amount = take
    assert claim.limit
    state = _state(claim, gauge.figures_under(claim.limit, now.monotonic), zone)
    retry_after: float | None
    if fit is Fit.UNKNOWN:
        reason, retry_after = Reason.DATABASE_UNAVAILABLE, 1
    elif state.counter.window is Window.IN_FLIGHT:
        reason, retry_after = Reason.CONCURRENCY_LIMITED, 1
    elif state.counter.window is Window.MINUTE:
        reason, retry_after = Reason.RATE_LIMITED, gauge.seconds_until(claim.limit, amount or 1, now.monotonic)
    elif fit is Fit.HELD:
        reason, retry_after = Reason.LIMIT_HELD, _HELD_RETRY_SECONDS
    else:
        reason = Reason.BUDGET_EXCEEDED if state.counter.unit is Unit.MICRO_USD else Reason.QUOTA_EXCEEDED
        retry_after = state.resets_at and state.resets_at - now.wall
    if (amount or 1) > claim.limit.value and fit is not Fit.UNKNOWN:
        retry_after = None
    return refused(reason, NoRoom(state, amount), claim.limit.source, retry_after)


def _likely(fit: Fit, take: Take[AnyGauge], now: float, doubts_forfeits: bool) -> Fit:
    """What the database would probably say. A counter that it has not spoken of lately may be spent."""
    claim, gauge, amount = take
    assert claim.limit
    figures, needed = gauge.figures_under(claim.limit, now), amount or 1
    if fit is Fit.NEEDS_TOP_UP:
        return figures.fit(claim.key.counter, claim.limit.value, needed) if gauge.is_current(now) else Fit.EXCEEDS
    # Just after an outage, forfeited leases are about to be renewed. A call that only they refuse is told to retry.
    if fit is Fit.EXCEEDS and doubts_forfeits and claim.key.period and figures.used + needed <= claim.limit.value:
        return Fit.HELD
    return fit
