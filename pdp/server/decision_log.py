"""The decision log: JSON lines, written by a thread of their own so that no decision waits for a disk."""

import json
import logging
import os
import random
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pdp.core.errors import Invalid
from pdp.core.snapshot import Snapshot
from pdp.live.clock import Clock

log = logging.getLogger(__name__)

MAX_QUEUED = 20_000
_FLUSH_SECONDS = 0.1
_LINES_A_WRITE = 200
_STANDARD_OUTPUT = "-"


class DecisionLog:
    def __init__(self, path: str, clock: Clock, capacity: int = MAX_QUEUED) -> None:
        self.dropped = 0
        self._path = path
        self._clock = clock
        self._capacity = capacity
        self._queue: deque[tuple[float, dict[str, Any]]] = deque()
        self._failing = False
        # The rest of a line that a full disk cut short. It is written first, so that no line stays broken.
        self._unfinished = b""
        try:
            self._descriptor = 1 if path == _STANDARD_OUTPUT else self._open()
        except OSError as error:
            raise Invalid(f"the decision log {path} cannot be opened: {error.strerror}") from None
        if path != _STANDARD_OUTPUT and _ends_within_a_line(path):
            self._unfinished = b"\n"

    def record(self, snapshot: Snapshot, method: str, allowed: bool, reason: str, **details: Any) -> None:
        """Denials are always logged; what is allowed is sampled."""
        if allowed and random.random() * 100 >= snapshot.serving.decision_log_percent:
            return
        if len(self._queue) >= self._capacity:
            self.dropped += 1
            return
        entry = {"method": method, "allowed": allowed, "reason": reason, **details, "snapshot": snapshot.id}
        self._queue.append((self._clock.time(), entry))

    def flush(self) -> float:
        while self._queue:
            self._write(
                b"".join(_line(*self._queue.popleft()) for _ in range(min(_LINES_A_WRITE, len(self._queue))))
            )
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


def _line(at: float, entry: dict[str, Any]) -> bytes:
    time = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": time, **entry}, separators=(",", ":")).encode() + b"\n"
