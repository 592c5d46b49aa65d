"""Keeping one HTTP/2 connection from filling the event loop.

A connection may start a few calls each time the loop comes round. The rest queue here, so a call on another
connection waits behind those few, and not behind hundreds.
"""

from asyncio import Future, get_running_loop
from collections import defaultdict, deque
from collections.abc import Hashable

from pdp.server.limits import MAX_CONNECTIONS

# Also for the messages of one stream.
CALLS_A_TURN = 8


class Turns:
    def __init__(self) -> None:
        self._started: dict[Hashable, int] = {}
        self._queues: defaultdict[Hashable, deque[Future[None]]] = defaultdict(deque)

    def wait(self, connection: Hashable) -> Future[None] | None:
        """What a new call must await first, if anything."""
        count = self._started[connection] = self._started.get(connection, 0) + 1
        if count > CALLS_A_TURN:
            self._queues[connection].append(turn := get_running_loop().create_future())
            return turn
        # The count is cleared only once it is full, which spares most calls the cost of a callback.
        if count == CALLS_A_TURN:
            get_running_loop().call_soon(self._next_turn, connection)
        elif len(self._started) > 2 * MAX_CONNECTIONS:  # Most of these have closed.
            self._started.clear()
        return None

    def _next_turn(self, connection: Hashable) -> None:
        if not (queue := self._queues.get(connection)):
            self._queues.pop(connection, None)
            self._started.pop(connection, None)
            return
        for _ in range(min(CALLS_A_TURN, len(queue))):
            if not (turn := queue.popleft()).cancelled():
                turn.set_result(None)
        get_running_loop().call_soon(self._next_turn, connection)
