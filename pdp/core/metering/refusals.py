"""The words of refusals and warnings: which limit, whose, what is left, when it resets and whom to ask."""

from collections.abc import Callable, Iterable
from datetime import datetime, tzinfo
from math import ceil, floor

from pdp.core.access import Reason
from pdp.core.counters import Counter, Unit, Window
from pdp.core.limits import Limit
from pdp.core.metering.admission import Admission, Standing
from pdp.core.metering.claims import Claim, Plan
from pdp.core.metering.fit import Figures, Fit
from pdp.core.periods import period_named
from pdp.core.prices import no_price

_HELD_SECONDS = 2
_CENT = 10_000


def standing_of(claim: Claim, limit: Limit, figures: Figures, zone: tzinfo) -> Standing:
    counter, period = claim.key
    return Standing(counter, limit, figures, period_named(counter.window, period).ends_at(zone) if period else None)


def standings(plan: Plan, figures: Callable[[Claim], Figures], zone: tzinfo) -> tuple[Standing, ...]:
    """Every limit of a plan. A counter has two if a smaller one warns before the one that blocks."""
    found = []
    for claim in plan.claims:
        if claim.limit:
            warns = [claim.warn] if claim.warn and claim.warn.value < claim.limit.value else []
            found += [standing_of(claim, limit, figures(claim), zone) for limit in (claim.limit, *warns)]
    return tuple(found)


def with_limits(admission: Admission, limits: Iterable[Standing]) -> Admission:
    """The one that refused stays first."""
    return admission._replace(limits=tuple(dict.fromkeys((*admission.limits, *limits))))


def refusal(fit: Fit, standing: Standing, amount: int, wall: float, zone: tzinfo, refill: float = 0) -> Admission:
    """`refill` is how long a rate needs before the amount fits."""
    counter, limit, figures, resets_at = standing
    what = counter.describe(limit.value)
    reason, status = _exceeded(counter)
    retry_after: float | None = None
    if fit is Fit.UNKNOWN:
        message = f"The {what} cannot be checked, because the database does not answer."
        return Admission(False, Reason.DATABASE_UNAVAILABLE, 503, message, retry_after=1, denied_by=limit.source)
    if amount > limit.value:
        smaller = (
            "a shorter prompt" if counter.window is Window.MINUTE else "a shorter prompt or a lower max_tokens"
        )
        estimate = _rounded(counter.unit, amount, ceil)
        message = f"The estimate of {estimate} could never fit the {what}. Use {smaller}, or have it raised."
    elif counter.window is Window.IN_FLIGHT:
        message, retry_after = f"The {what} is reached. Retry when a call has ended.", 1
    elif resets_at is None:
        message, retry_after = f"The {what} is exceeded.", refill
    elif fit is Fit.HELD:
        reason, status, retry_after = Reason.LIMIT_HELD, 429, _HELD_SECONDS
        message = f"The {what} has {_left(standing, amount)}, but calls in flight hold the rest. Retry shortly."
    else:
        resets = datetime.fromtimestamp(resets_at, zone)
        message = f"The {what} has {_left(standing, amount)}.{_not_really_spent(counter, figures)}"
        message += f" It resets on {resets.day} {resets:%B, %H:%M %Z}."
        retry_after = resets_at - wall
    for kind, name in (("user", counter.scope.user), ("team", counter.scope.team)):
        if name == "":
            message += f" This call names no {kind}, and all such calls share one limit."
    if limit.admin_contact:
        message += f" Ask {limit.admin_contact}."
    return Admission(False, reason, status, message, retry_after, denied_by=limit.source, limits=(standing,))


def unpriced(model: str, claim: Claim) -> Admission:
    assert claim.limit
    message = no_price(model, f"the {claim.key.counter.describe(claim.limit.value)}")
    return Admission(False, Reason.UNPRICED, 403, message, denied_by=claim.limit.source)


def overloaded(why: str) -> Admission:
    return Admission(False, Reason.OVERLOADED, 503, f"This sidecar {why}.", retry_after=1)


def warning(counter: Counter, limit: Limit, used: int, warn_percent: int) -> str | None:
    """By what is settled, since an estimate may be a hundred times the cost."""
    if used > limit.value:
        return f"The {counter.describe(limit.value)} has been passed."
    if counter.unit is Unit.MICRO_USD and used * 100 >= limit.value * warn_percent:
        return f"The {counter.describe(limit.value)} is {used * 100 // limit.value}% used."
    return None


def _exceeded(counter: Counter) -> tuple[Reason, int]:
    if counter.window.is_calendar:
        return (Reason.BUDGET_EXCEEDED, 402) if counter.unit is Unit.MICRO_USD else (Reason.QUOTA_EXCEEDED, 429)
    return Reason.RATE_LIMITED if counter.window is Window.MINUTE else Reason.CONCURRENCY_LIMITED, 429


def _left(standing: Standing, amount: int) -> str:
    unit = standing.counter.unit
    left = f"{_rounded(unit, max(0, standing.figures.left_of(standing.limit.value)), floor)} left"
    verb = "cost" if unit is Unit.MICRO_USD else "use"
    return f"{left}, and this request may {verb} {_rounded(unit, amount, ceil)}" if amount else left


def _rounded(unit: Unit, amount: int, way: Callable[[float], int]) -> str:
    """Money to the cent, unless it is less than one."""
    return unit.show(way(amount / _CENT) * _CENT if unit is Unit.MICRO_USD and amount > _CENT else amount)


def _not_really_spent(counter: Counter, figures: Figures) -> str:
    kinds = (
        (figures.forfeited, "is forfeited by a sidecar that stopped reporting"),
        (figures.estimated, "is estimated for calls whose usage never arrived"),
    )
    parts = [f"{_rounded(counter.unit, amount, floor)} {words}" for amount, words in kinds if amount > 0]
    return f" Of what is gone, {' and '.join(parts)}; `pdp admin usage adjust` can release that." if parts else ""
