"""A bound on the prompts that ext_authz holds in memory.

grpcio takes a message in only when its handler asks for it, and nothing tells its size before then. So every check
takes a turn, and those that wait are held back by HTTP/2's flow control.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition
from time import monotonic

_AT_ONCE = 3
# A sender that stalls loses its turn, since others are waiting. Envoy has the whole prompt before it asks.
_LONGEST_TURN_SECONDS = 2.0


class ReadingTurns:
    def __init__(self) -> None:
        self._changed = Condition()
        # When each turn is lost, soonest first.
        self._ends: dict[object, float] = {}

    @contextmanager
    def turn(self) -> Iterator[None]:
        own = object()
        with self._changed:
            while len(self._ends) >= _AT_ONCE:
                oldest, ends_at = next(iter(self._ends.items()))
                if (left := ends_at - monotonic()) > 0:
                    self._changed.wait(left)
                else:
                    del self._ends[oldest]
            self._ends[own] = monotonic() + _LONGEST_TURN_SECONDS
        try:
            yield
        finally:
            with self._changed:
                self._ends.pop(own, None)
                self._changed.notify()
