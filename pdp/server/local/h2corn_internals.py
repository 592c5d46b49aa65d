"""All that the local listener relies on and h2corn does not promise. This is why its version is pinned exactly.

tests/server/local/test_h2corn_internals.py checks each of these against a bare h2corn.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import h2corn._lib
import uvloop


def silence_banner() -> None:
    """No setting turns h2corn's banner off, and its lines are not in the form of this server's log."""
    h2corn._lib.emit_banner = lambda config, tls: None


class EagerLoop(uvloop.Loop):
    """Lets the application return None, in place of a coroutine, for a call that it has already answered.

    h2corn passes whatever the application returns to `create_task`, and only waits for the result.
    """

    def __init__(self) -> None:
        super().__init__()
        self._ended = self.create_future()
        self._ended.set_result(None)

    def create_task(self, coro: Any, **options: Any) -> Any:
        return self._ended if coro is None else super().create_task(coro, **options)


def socket_threads() -> list[int]:
    """The Linux ids of h2corn's threads, which keep the name that its Rust runtime, Tokio, gives them."""
    found = []
    for thread in os.listdir("/proc/self/task"):
        with suppress(OSError):  # The thread has ended meanwhile.
            if Path("/proc/self/task", thread, "comm").read_bytes().startswith(b"tokio"):
                found.append(int(thread))
    return found
