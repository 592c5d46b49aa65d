import socket
import time

_HOLDERS = []


def eventually(condition, seconds=30):
    """The condition's first true value. For real processes; the bound only keeps a failure from hanging."""
    deadline, pause = time.monotonic() + seconds, 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause := min(2 * pause, 0.02))
    return value


def free_port():
    """A port on loopback that refuses connections until a server listens there, and again after it has stopped.

    This process keeps it bound, so that the system gives it to nobody else. Linux still lets a server take it,
    if that sets SO_REUSEADDR, as servers do.
    """
    _HOLDERS.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


class FakeClock:
    def __init__(self, wall=1_798_200_000.0):  # 2026-12-25 12:00 UTC
        self._wall = wall
        self._elapsed = 0.0

    def time(self):
        return self._wall + self._elapsed

    def monotonic(self):
        return 1000 + self._elapsed

    def advance(self, seconds):
        self._elapsed += seconds
