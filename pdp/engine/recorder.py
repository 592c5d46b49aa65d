"""Where every decision is counted and, if there is a decision log, logged."""

from collections import defaultdict

from pdp.core.snapshot import Snapshot
from pdp.engine.decision_log import DecisionLog
from pdp.engine.records import DecisionRecord


class Recorder:
    """Counts are plain numbers: prometheus-client's own counters lock, which costs as much as a decision.

    The GIL does not change hands within `+=` on a number in a dict.
    """

    def __init__(self, log: DecisionLog | None) -> None:
        self.log = log
        # By method, whether it allowed, and reason.
        self.decisions: defaultdict[tuple[str, bool, str], int] = defaultdict(int)
        self.warnings = 0

    def count(self, method: str, allowed: bool, reason: str, warnings: int = 0) -> None:
        """With `if log: log.write(...)`, this spares a hot call the building of a record that nobody reads."""
        self.decisions[method, allowed, reason] += 1
        if warnings:
            self.warnings += warnings

    def record(self, snapshot: Snapshot, record: DecisionRecord) -> None:
        """Count it and log it."""
        self.count(record["method"], record["allowed"], record["reason"], len(record.get("warnings", ())))
        if self.log:
            self.log.write(snapshot, record)
