"""Reservations that follow the call: they change while it runs, and shrink to what is left of a limit.

Both are the judge's ordinary work on other inputs. A changed reservation is judged as a new call would be, on
gauges that leave out what the call already has. One that may shrink is judged again at the largest size that
the refusing limit has room for.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic

from pdp.core.access import Reason
from pdp.core.counters import Unit
from pdp.core.limits import Limit
from pdp.core.metering.admission import Admission, NoRoom, OneAtATime
from pdp.core.metering.calls import Estimate, Key, Now, Request, Sizing, Tab, reservation
from pdp.core.metering.claims import Claim, Plan, is_turn
from pdp.core.metering.fit import Figures, Fit
from pdp.core.metering.judge import AnyGauge, Take, judge
from pdp.core.snapshot import Snapshot

_ADMITTED = Admission(True, Reason.POLICY_ALLOWS)
_OUT_OF_ROOM = (Reason.BUDGET_EXCEEDED, Reason.QUOTA_EXCEEDED, Reason.LIMIT_HELD)


def judge_to_fit(
    snapshot: Snapshot,
    request: Request,
    plan: Plan,
    gauges_of: Callable[[Plan, float], Sequence[AnyGauge]],
    now: Now,
    obstacle: Admission | None = None,
    cut_off: bool = False,
    doubts_forfeits: bool = False,
    reserved: Mapping[Key, int] | None = None,
) -> tuple[Admission | list[Take[AnyGauge]], list[Take[AnyGauge]], Request, Plan]:
    """What `judge` gives, then the request and the plan as they were last judged.

    `reserved` is what an open call has on each counter. The takes then hold the differences from that.
    """
    while True:
        sizing = request.sizing
        judged = plan.with_turns(sizing.alone_on) if sizing and sizing.alone_on else plan
        if reserved is None:
            outcome, takes = judge(snapshot, request, judged, gauges_of, now, obstacle, cut_off, doubts_forfeits)
        else:
            gauges = gauges_of(judged, now.monotonic)
            outcome, takes = _judge_change(
                snapshot, request, judged, gauges, now, cut_off, doubts_forfeits, reserved
            )
        if not sizing or isinstance(outcome, list) or not isinstance(cause := outcome.cause, NoRoom):
            return outcome, takes, request, judged
        if is_turn(cause.state.counter) and outcome.reason is Reason.CONCURRENCY_LIMITED:
            return _not_its_turn(outcome, cause, judged), takes, request, judged
        if outcome.reason not in _OUT_OF_ROOM or (smaller := _shrunk(request, sizing, cause)) is None:
            return outcome, takes, request, judged
        request = smaller


def reserved_by(tab: Tab, estimates: Sequence[Estimate]) -> dict[Key, int]:
    return dict(zip(tab.keys, tab.reserved(estimates), strict=True))


def _shrunk(request: Request, sizing: Sizing, refusal: NoRoom) -> Request | None:
    """At the largest size that the limit has room for, or else the least. The unknown context goes first."""
    counter, room = refusal.state.counter, refusal.state.left - refusal.state.figures.held

    def largest(least: int, most: int, size: Callable[[int], tuple[Estimate, ...]]) -> int:
        sizes = range(least + 1, most + 1)
        return least + bisect_right(sizes, room, key=lambda each: reservation(counter, request.models, size(each)))

    context = largest(sizing.least_context, sizing.context, lambda each: sizing.estimates(each, sizing.output))
    output = largest(sizing.least_output, sizing.output, lambda each: sizing.estimates(context, each))
    if (context, output) == (sizing.context, sizing.output):
        return None
    # A call that may use more than it reserved must be the only one that can pass this limit.
    alone_on = (*sizing.alone_on, counter) if context < sizing.context else sizing.alone_on
    smaller = sizing._replace(context=context, output=output, alone_on=alone_on)
    return request._replace(estimates=sizing.estimates(context, output), sizing=smaller)


def _not_its_turn(refusal: Admission, cause: NoRoom, plan: Plan) -> Admission:
    scope, unit, _ = cause.state.counter
    guarded = next(claim for claim in plan.claims if claim.limit and claim.key.counter[:2] == (scope, unit))
    assert guarded.limit
    return refusal._replace(reason=Reason.LIMIT_HELD, cause=OneAtATime(guarded.key.counter, guarded.limit))


def _judge_change(
    snapshot: Snapshot,
    request: Request,
    plan: Plan,
    gauges: Sequence[AnyGauge],
    now: Now,
    cut_off: bool,
    doubts_forfeits: bool,
    reserved: Mapping[Key, int],
) -> tuple[Admission | list[Take[AnyGauge]], list[Take[AnyGauge]]]:
    """Only budgets and quotas can refuse it. A call that has begun keeps its access to the model."""
    besides = [
        _Beside(claim, gauge, reserved.get(claim.key, 0)) for claim, gauge in zip(plan.claims, gauges, strict=True)
    ]
    begun = Plan(plan.tab, plan.claims, plan.kind, plan.snapshot_id, unpriced=None, access=_ADMITTED)
    outcome, takes = judge(snapshot, request, begun, lambda *_: besides, now, None, cut_off, doubts_forfeits)
    return _differences(outcome) if isinstance(outcome, list) else outcome, _differences(takes)


@dataclass(eq=False, slots=True)
class _Beside(Generic[AnyGauge]):
    """A gauge as it would be without one open call's `own` reservation."""

    claim: Claim
    gauge: AnyGauge
    own: int

    @property
    def used(self) -> int:
        return self.gauge.used

    def fit(self, limit: Limit, amount: int, now: float, cut_off: bool) -> Fit:
        if amount <= self.own or self.claim.is_rate or self.claim.key.counter.unit is Unit.REQUESTS:
            return Fit.FITS
        fit = self.gauge.fit(limit, amount - self.own, now, cut_off)
        if (
            fit is Fit.HELD
            and self.claim.key.period
            and amount > self.figures_under(limit, now).left_of(limit.value)
        ):
            return Fit.EXCEEDS
        return fit

    def figures_under(self, limit: Limit, now: float) -> Figures:
        figures = self.gauge.figures_under(limit, now)
        return figures._replace(held=max(0, figures.held - self.own))

    def is_current(self, now: float) -> bool:
        return self.gauge.is_current(now)

    def seconds_until(self, limit: Limit, amount: int, now: float) -> float:
        return 0


def _differences(totals: list[Take[_Beside[AnyGauge]]]) -> list[Take[AnyGauge]]:
    return [(claim, beside.gauge, amount - beside.own) for claim, beside, amount in totals]
