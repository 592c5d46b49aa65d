"""A background task."""

import logging
from collections.abc import Callable
from threading import Event, Thread

log = logging.getLogger(__name__)


class Loop(Thread):
    """Runs `step`, which returns how many seconds to wait, until stopped; then runs `finish`.

    It is a daemon, so that a step that hangs cannot keep the process from exiting.
    """

    def __init__(self, name: str, step: Callable[[], float], finish: Callable[[], object] | None = None) -> None:
        super().__init__(name=name, daemon=True)
        self._step = step
        self._finish = finish
        self._woken = Event()
        self._stopping = False
        self._first_wait = 0.0

    def start_after(self, seconds: float) -> None:
        self._first_wait = seconds
        self.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def run(self) -> None:
        wait = self._first_wait
        while True:
            self._woken.wait(wait)
            self._woken.clear()
            if self._stopping:
                break
            try:
                wait = self._step()
            except Exception:
                log.exception("the %s task failed, and will run again", self.name)
                wait = 1
        if self._finish:
            self._finish()
