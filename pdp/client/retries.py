"""Sending usage again in the background, so that a sidecar's restart does not leave calls charged at estimates."""

import logging
import time
from collections import deque
from collections.abc import Callable
from threading import Event, Lock, Thread
from typing import Any

import grpc

from pdp.client.answers import Error
from pdp.client.calls import Call

# Kubernetes waits up to five minutes before it restarts a container.
RETRY_SECONDS = 600
MAX_WAITING = 10_000
PAUSE_SECONDS = 0.5

_PASSING = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.CANCELLED,
}

log = logging.getLogger("pdp.client")


class Retries:
    """Its thread runs only while something waits. It sends one call at a time, to spare a starting sidecar."""

    def __init__(self, send: Callable[[Call[Any]], object], clock: Callable[[], float] = time.monotonic) -> None:
        self._send = send
        self._clock = clock
        self._lock = Lock()
        self._waiting: deque[tuple[float, Call[Any]]] = deque()
        self._thread: Thread | None = None
        self._finishing = Event()

    def add(self, call: Call[Any], error: Error) -> bool:
        """Whether the call, which failed with this error, will be sent again."""
        with self._lock:
            if error.code not in _PASSING or len(self._waiting) >= MAX_WAITING:
                return False
            self._waiting.append((self._clock() + RETRY_SECONDS, call))
            if not self._thread:
                self._thread = Thread(target=self._run, name="pdp retries", daemon=True)
                self._thread.start()
        return True

    def finish(self) -> None:
        """Send what waits now, and give up at the first call that is not answered."""
        self._finishing.set()
        if thread := self._thread:
            thread.join()

    def _run(self) -> None:
        answered = False
        while True:
            last_try = self._finishing.wait(0 if answered else PAUSE_SECONDS)
            answered = self._send_first()
            with self._lock:
                if not answered:
                    self._give_up(float("inf") if last_try else self._clock())
                if not self._waiting:
                    self._thread = None
                    return

    def _send_first(self) -> bool:
        try:
            self._send(self._waiting[0][1])
        except Error as error:
            if error.code in _PASSING:
                self._waiting.rotate(-1)  # So that one call that always fails holds up no other.
                return False
            log.warning(
                "Usage was refused when sent again, so its request stays charged at its estimate: %s", error
            )
        self._waiting.popleft()
        return True

    def _give_up(self, now: float) -> None:
        kept = deque(entry for entry in self._waiting if entry[0] > now)
        if lost := len(self._waiting) - len(kept):
            log.warning("The sidecar did not answer, so %d requests stay charged at their estimates", lost)
        self._waiting = kept
