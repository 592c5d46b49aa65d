"""Asks each logged question again, and notes where the answer differs."""

from collections.abc import Callable, Sequence
from datetime import date
from functools import lru_cache
from typing import Any

from cachetools import FIFOCache

from pdp.core import access
from pdp.core.errors import Invalid
from pdp.core.metering.admission import Admission
from pdp.core.metering.calls import Estimate, Model, Request, Usage, estimate_of
from pdp.core.metering.charges import Pricing
from pdp.core.metering.claims import Plan
from pdp.core.metering.sizing import changed
from pdp.core.metering.tickets import MAX_OPEN_TICKETS
from pdp.core.prices import Price, Terms
from pdp.core.snapshot import Snapshot
from pdp.engine import wire
from pdp.live.prices import PriceBook
from pdp.replay import questions
from pdp.replay.findings import CallTally, Findings, VerdictChange
from pdp.replay.logs import Line, Log, in_order
from pdp.replay.meter import PlainMeter
from pdp.replay.questions import Shape

# Refusals that follow from the files alone, and those that follow from the files and all earlier traffic.
_OF_ACCESS = {"no_policy", "policy_denies", "key_denies", "team_suspended", "user_suspended", "unpriced"}
_OF_LIMITS = {"budget_exceeded", "quota_exceeded", "rate_limited", "concurrency_limited", "limit_held"}
_CACHED_SHAPES = 16_384
_LINES_A_STEP = 4096

# The reason and the rule, or None for a call that is allowed.
Refusal = tuple[str, str] | None


def replay(logs: Sequence[Log], snapshot: Snapshot, progress: Callable[[], object] | None = None) -> Findings:
    findings = Findings(logs)
    replayer = _Replayer(snapshot, findings)
    for wall, line, log, number in in_order(logs):
        try:
            replayer.take(wall, line)
        except (ValueError, TypeError):  # It has a line's shape, but holds no valid request.
            log.skip(number)
            continue
        findings.lines += 1
        findings.first, findings.last = findings.first or line["time"], line["time"]
        if progress and findings.lines % _LINES_A_STEP == 0:
            progress()
    if not findings.lines:
        raise Invalid("no line of the log holds a valid request")
    return findings


class _Replayer:
    def __init__(self, snapshot: Snapshot, findings: Findings) -> None:
        self._snapshot = snapshot
        self._findings = findings
        self._prices = PriceBook(snapshot)
        self._meter = PlainMeter(snapshot, Pricing(self._price_as_served, snapshot.deployment.count_cache_reads))
        # By ticket, the calls that ran and would now be refused, until their Settle says what they cost.
        self._lost: FIFOCache[str, CallTally] = FIFOCache(MAX_OPEN_TICKETS // 10)
        self._allows = lru_cache(_CACHED_SHAPES)(self._decide_allows)
        self._prepared = lru_cache(_CACHED_SHAPES)(self._prepare)

    def take(self, wall: float, line: Line) -> None:
        findings, method = self._findings, line["method"]
        self._meter.advance(wall)
        if "format" not in line:
            findings.old_lines += 1
        elif line.get("sample_percent", 100) < findings.least_percent:
            findings.least_percent = line["sample_percent"]
        if method == "Settle":
            self._settle(line)
        elif method == "Extend":
            if self._meter.extend(line.get("ticket", "")) and "estimate" in line:
                self._ask(line)
        elif method == "Allows" or "estimate" in line:
            self._ask(line)
        elif method == "Correct":
            self._meter.correct(line.get("reference", ""), questions.used_of(line, self._snapshot.aliases))

    def _ask(self, line: Line) -> None:
        if line["reason"] == "rate_limited":
            self._meter.hindsight.rates.add(line.get("rule", ""))
        if not line["allowed"] and (cause := _beyond_replay(line)):
            self._findings.left[cause] += 1
            return
        if line["method"] == "Allows":
            refusal = self._allows(questions.of_allows(line))
        else:
            refusal = self._change(line) if line["method"] == "Extend" else self._admit(line)
        self._findings.decisions += 1
        if (refusal is None) == line["allowed"]:
            return
        reason, rule = refusal or (line["reason"], line.get("rule", ""))
        change = VerdictChange(refusal is None, reason, rule, line.get("team", ""), line.get("user", ""))
        calls = self._findings.changes.setdefault(change, CallTally(line["time"]))
        calls.add(line.get("model", ""))
        if "ticket" in line and line["method"] != "Extend":
            self._lost[line["ticket"]] = calls

    def _decide_allows(self, fields: tuple[Any, ...]) -> Refusal:
        shape = Shape(*fields)
        model = wire.model_of(self._snapshot, shape.model, shape.model_lists())
        verdict = access.allows(self._snapshot, wire.caller_of(self._snapshot, shape.caller()), model)
        return None if verdict.allowed else (wire.REASON_LABELS[verdict.reason], verdict.denied_by)

    def _admit(self, line: Line) -> Refusal:
        snapshot, meter, ticket = self._snapshot, self._meter, line.get("ticket", "")
        if ticket in meter.open:  # A retry, which got the same admission.
            return None
        fields, usages = questions.of_admit(line, snapshot.aliases, self._price_of)
        (caller, models, _, _, kind, _, _, _), plan = self._prepared(fields, meter.day)
        if line.get("free"):
            usages = [usage._replace(micro_usd=0) for usage in usages]
        counts_reads = snapshot.deployment.count_cache_reads
        estimates: tuple[Estimate, ...] = ()
        for at, usage in enumerate(usages):
            estimates += (estimate_of(usage, models[at].price, counts_reads),)
        request = Request(caller, models, estimates, "", kind, False, line.get("lapse_after", 0))
        request = questions.sized_as(line, request, usages, counts_reads)
        meter.hindsight.was_allowed, meter.hindsight.unchanged = line["allowed"], line["snapshot"] == snapshot.id
        return _refusal(meter.admit(request, plan, ticket))

    def _change(self, line: Line) -> Refusal:
        meter, ticket = self._meter, line["ticket"]
        estimates = questions.used_of(line, self._snapshot.aliases)
        request, usages, known = changed(meter.open[ticket].request, estimates, meter.pricing)
        return _refusal(
            meter.change(ticket, questions.sized_as(line, request, usages, meter.pricing.count_cache_reads), known)
        )

    def _prepare(self, fields: tuple[Any, ...], day: date) -> tuple[Request, Plan]:
        """What needs no amount. The counters are those of the day."""
        request = Shape(*fields).request(self._snapshot)
        plan = self._meter.plan(request)
        self._findings.metered |= any(claim.limit for claim in plan.claims)
        return request, plan

    def _settle(self, line: Line) -> None:
        ticket, used = line.get("ticket", ""), questions.used_of(line, self._snapshot.aliases)
        if self._findings.changes and (calls := self._lost.pop(ticket, None)):
            calls.micro_usd += line.get("charged_micro_usd", 0)
        self._meter.settle(ticket, used, line.get("estimated", False), line.get("reference", ""))

    def _price_of(self, estimate: Usage) -> Price | None:
        return self._prices.reserving(estimate, self._meter.now)

    def _price_as_served(self, model: Model, terms: Terms) -> Price | None:
        return self._prices.as_served(model, terms, self._meter.now)


def _refusal(admission: Admission) -> Refusal:
    return None if admission.allowed else (wire.REASON_LABELS[admission.reason], admission.denied_by)


def _beyond_replay(line: Line) -> str:
    """What caused this refusal, if asking again could not find it."""
    reason, rule, is_old = line["reason"], line.get("rule", ""), "format" not in line
    if rule == "database" or rule.startswith("override:"):
        return rule.partition(":")[0]
    if reason in _OF_LIMITS:
        return reason if is_old or line.get("sample_percent", 100) < 100 else ""
    return reason if reason not in _OF_ACCESS or (is_old and reason == "key_denies") else ""
