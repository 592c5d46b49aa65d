import socket
import time


def eventually(condition, seconds=30):
    """The condition's first true value. For real processes; the bound only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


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
