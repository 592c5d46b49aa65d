from typing import Protocol


class Clock(Protocol):
    """The `time` module, or a test's stand-in."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...
