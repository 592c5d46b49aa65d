"""Asks each logged question again, and notes where the answer differs."""

from collections.abc import Callable, Sequence

from cachetools import FIFOCache

from pdp.core import access
from pdp.core.metering.admission import UNMETERED, screen
from pdp.core.metering.charges import Pricing
from pdp.core.metering.tickets import MAX_OPEN_TICKETS
from pdp.core.prices import Price
from pdp.core.snapshot import Snapshot
from pdp.engine import meter_wire, wire
from pdp.live import prices
from pdp.replay import questions
from pdp.replay.findings import Calls, Change, Findings
from pdp.replay.logs import Line, Log, in_order
from pdp.replay.meter import Meter

# Refusals that follow from the files alone, and those that follow from the files and all earlier traffic.
_OF_ACCESS = {"no_policy", "policy_denies", "key_denies", "team_suspended", "user_suspended", "unpriced"}
_OF_LIMITS = {"budget_exceeded", "quota_exceeded", "rate_limited", "concurrency_limited", "limit_held"}
# Envoy's ext_authz, which never sees a response.
_NEVER_SETTLES = "Check"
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
    return findings


class _Replayer:
    def __init__(self, snapshot: Snapshot, findings: Findings) -> None:
        self._snapshot = snapshot
        self._findings = findings
        self._meter = Meter(snapshot, Pricing(self._price_of, snapshot.deployment.count_cache_reads))
        # By ticket, the calls that ran and would now be refused, until their Settle says what they cost.
        self._lost: FIFOCache[str, Calls] = FIFOCache(MAX_OPEN_TICKETS // 10)

    def take(self, wall: float, line: Line) -> None:
        findings, method = self._findings, line["method"]
        self._meter.advance(wall)
        if "format" not in line:
            findings.old_lines += 1
        elif line.get("sample_percent", 100) < findings.least_percent:
            findings.least_percent = line["sample_percent"]
        if method == "Settle":
            self._settle(line)
        elif method == "Allows" or "estimate" in line:
            self._ask(line)
        elif method == "Extend":
            self._meter.extend(line.get("ticket", ""))
        elif method == "Correct":
            used = meter_wire.used_of(self._snapshot, questions.settle_of(line))
            self._meter.correct(line.get("reference", ""), used)

    def _ask(self, line: Line) -> None:
        if not line["allowed"] and (cause := _beyond_replay(line)):
            self._findings.left[cause] += 1
            return
        refusal = self._allows(line) if line["method"] == "Allows" else self._admit(line)
        self._findings.decisions += 1
        if (refusal is None) == line["allowed"]:
            return
        reason, rule = refusal or (line["reason"], line.get("rule", ""))
        change = Change(refusal is None, reason, rule, line.get("team", ""), line.get("user", ""))
        calls = self._findings.changes.setdefault(change, Calls(line["time"]))
        calls.add(line.get("model", ""))
        if "ticket" in line:
            self._lost[line["ticket"]] = calls

    def _allows(self, line: Line) -> Refusal:
        caller = wire.caller_of(self._snapshot, questions.caller_of(line))
        verdict = access.allows(self._snapshot, caller, questions.model_of(line))
        return None if verdict.allowed else (wire.REASON_LABELS[verdict.reason], verdict.denied_by)

    def _admit(self, line: Line) -> Refusal:
        snapshot, ticket = self._snapshot, line.get("ticket", "")
        if ticket in self._meter.open:  # A retry, which got the same admission.
            return None
        # With no usage to correct it, an estimate would spend a limit many times too fast.
        knows_usage = "format" in line
        asked = questions.admit_of(line, knows_usage)
        settles = knows_usage and line["method"] != _NEVER_SETTLES
        estimates = meter_wire.estimates_of(snapshot, asked)
        request = meter_wire.request_of(snapshot, asked, estimates, self._price_of, settles)
        if not (screened := screen(snapshot, request, (), 0)).allowed:
            return wire.REASON_LABELS[screened.reason], screened.denied_by
        if request.kind in UNMETERED:
            return None
        self._findings.metered = True
        if (plan := self._meter.plan(request)).unpriced:
            limit = plan.unpriced[1].limit
            return "unpriced", limit.source if limit else ""
        return self._meter.admit(request, plan, ticket, line["allowed"])

    def _settle(self, line: Line) -> None:
        ticket, used = line.get("ticket", ""), meter_wire.used_of(self._snapshot, questions.settle_of(line))
        if self._findings.changes and (calls := self._lost.pop(ticket, None)):
            calls.micro_usd += line.get("charged_micro_usd", 0)
        self._meter.settle(ticket, used, line.get("estimated", False), line.get("reference", ""))

    def _price_of(self, model: str) -> Price | None:
        return prices.price_of(self._snapshot, model, self._meter.now)


def _beyond_replay(line: Line) -> str:
    """What caused this refusal, if asking again could not find it."""
    reason, rule, is_old = line["reason"], line.get("rule", ""), "format" not in line
    if rule == "database" or rule.startswith("override:"):
        return rule.partition(":")[0]
    if reason in _OF_LIMITS:
        return reason if is_old or line.get("sample_percent", 100) < 100 else ""
    return reason if reason not in _OF_ACCESS or (is_old and reason == "key_denies") else ""
