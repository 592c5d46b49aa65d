"""The decision log: JSON lines, written by a thread of their own so that no decision waits for a disk."""

import json
import logging
import os
import random
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

from pdp.core.errors import Invalid
from pdp.core.snapshot import Snapshot
from pdp.engine.records import FORMAT, DecisionRecord
from pdp.live.clock import Clock

log = logging.getLogger(__name__)

MAX_QUEUED = 20_000
# A line holds the whole question, which may be long.
MAX_QUEUED_BYTES = 32 * 1024 * 1024
_FLUSH_SECONDS = 0.1
_LINES_A_WRITE = 200
_STANDARD_OUTPUT = "-"
_encode = json.JSONEncoder(separators=(",", ":")).encode


class DecisionLog:
    def __init__(self, path: str, clock: Clock, capacity: int = MAX_QUEUED) -> None:
        self.dropped = 0
        self._path = path
        self._clock = clock
        self._capacity = capacity
        self._queue: deque[bytes] = deque()
        self._bytes_in = self._bytes_out = 0
        self._failing = False
        # The rest of a line that a full disk cut short. It is written first, so that no line stays broken.
        self._unfinished = b""
        try:
            self._descriptor = 1 if path == _STANDARD_OUTPUT else self._open()
        except OSError as error:
            raise Invalid(f"the decision log {path} cannot be opened: {error.strerror}") from None
        if path != _STANDARD_OUTPUT and _ends_within_a_line(path):
            self._unfinished = b"\n"

    def write(self, snapshot: Snapshot, record: DecisionRecord) -> None:
        """Denials are always logged; what is allowed is sampled."""
        percent = snapshot.serving.decision_log_percent
        if record["allowed"] and percent < 100 and _lot(record) >= percent:
            return
        if len(self._queue) >= self._capacity or self._bytes_in - self._bytes_out >= MAX_QUEUED_BYTES:
            self.dropped += 1
            return
        if record["reason"] == "team_suspended" and not record["rule"] and record["team"] in snapshot.stored_teams:
            record["rule"] = "database"  # So that a replay, which has only the files, does not lift it.
        time = datetime.fromtimestamp(self._clock.time(), UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "format": FORMAT, **record, "sample_percent": percent, "snapshot": snapshot.id}
        size = len(line := _encode(entry).encode() + b"\n")
        self._bytes_in += size
        self._queue.append(line)

    def flush(self) -> float:
        while self._queue:
            lines = b"".join(self._queue.popleft() for _ in range(min(_LINES_A_WRITE, len(self._queue))))
            self._bytes_out += len(lines)
            self._write(lines)
        return _FLUSH_SECONDS

    def close(self) -> None:
        self.flush()
        if self._path != _STANDARD_OUTPUT:
            os.close(self._descriptor)

    def _write(self, lines: bytes) -> None:
        pending = lines
        try:
            self._follow_rotation()
            while self._unfinished:
                self._unfinished = self._unfinished[os.write(self._descriptor, self._unfinished) :]
            while pending:
                pending = pending[os.write(self._descriptor, pending) :]
        except OSError as error:
            if pending != lines and not lines[: -len(pending)].endswith(b"\n"):
                rest, _, pending = pending.partition(b"\n")
                self._unfinished = rest + b"\n"
            lost = pending.count(b"\n")
            self.dropped += lost
            if not self._failing:
                log.error("the decision log cannot be written, so lines are dropped: %s", error.strerror)
            self._failing = True
        else:
            if self._failing:
                log.info("the decision log recovered")
            self._failing = False

    def _follow_rotation(self) -> None:
        if self._path == _STANDARD_OUTPUT:
            return
        current = os.fstat(self._descriptor)
        moved = not (os.path.exists(self._path) and os.path.samestat(os.stat(self._path), current))
        if moved:
            old, self._descriptor = self._descriptor, self._open()
            os.close(old)
        if self._unfinished and (moved or current.st_size == 0):
            self._unfinished = b""
            self.dropped += 1

    def _open(self) -> int:
        return os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)


def _ends_within_a_line(path: str) -> bool:
    """As an earlier process leaves it, if it ended while the disk was full."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read(1) != b"\n"
    return False


def _lot(record: DecisionRecord) -> float:
    """From 0 to 100. A ticket draws the same lot each time, so a Settle is logged if its Admit was."""
    return int(record["ticket"], 16) % 100 if "ticket" in record else random.random() * 100
