"""What Admit would answer, without taking anything."""

from collections.abc import Mapping

from pdp.core.metering import refusals
from pdp.core.metering.account import Account
from pdp.core.metering.admission import Admission
from pdp.core.metering.calls import Key, Model, Now, Request
from pdp.core.metering.claims import Plan
from pdp.core.metering.fit import Figures, Fit
from pdp.core.metering.meter import Meter
from pdp.core.metering.rates import Slice
from pdp.core.snapshot import Snapshot


def answer(
    meter: Meter,
    snapshot: Snapshot,
    request: Request,
    screened: Admission,
    plan: Plan,
    figures: Mapping[Key, Figures] | None,
    now: Now,
) -> Admission:
    """`figures` are the database's, if it answered. With no model, limits on some models are only listed."""
    shares, zone = meter.shares, snapshot.deployment.timezone
    known = figures or {claim.key: shares.remembered(claim, now.monotonic) for claim in plan.claims if claim.limit}
    limits = refusals.standings(plan, lambda claim: known[claim.key], zone)
    if refused := meter.cannot_meter(plan) if screened.allowed else screened:
        return refused._replace(limits=limits)
    asked = request if request.models else request._replace(models=(Model(""),))
    refusing, warnings = [], []
    for claim in plan.claims:
        (counter, period), limit, warn, is_rate, _ = claim
        if limit is None or (counter.scope.models and not request.models):
            continue
        amount, found = claim.amount(asked), known[claim.key]
        fit = found.fit(counter, limit.value, amount or 1) if limit.blocks else Fit.FITS
        if fit is Fit.FITS and (figures is None or shares.cut_off):
            gauge = shares.slices.get(claim.key) or shares.accounts.get(claim.key)
            gauge = gauge or (Slice(limit) if is_rate else Account(claim.key))
            fit = gauge.fit(limit, amount or 1, now.monotonic, cut_off=True)
        if fit is not Fit.FITS:
            refill = ((amount or 1) - found.left_of(limit.value)) * 60 / limit.value
            standing = refusals.standing_of(claim, limit, found, zone)
            is_spent = fit is Fit.EXCEEDS and bool(period)
            refusing.append((not is_spent, refusals.refusal(fit, standing, amount, now.wall, zone, max(0, refill))))
        elif warn and period:
            warnings.append(refusals.warning(counter, warn, found.used, snapshot.serving.budget_warn_percent))
    if refusing:
        refused = min(refusing, key=lambda pair: pair[0])[1]
        return refusals.with_limits(refused, limits)
    return screened._replace(warnings=tuple(filter(None, warnings)), limits=limits)
