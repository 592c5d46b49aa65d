"""Live reload: all or nothing, and only from files that hold still."""

from collections.abc import Callable

from pdp.loader import Loader, PolicySet
from pdp.policy.problems import Refused
from pdp.policy.scan import Scan

POLL_SECONDS = 0.5
STILL_SECONDS = 0.25
# A refusal is tried again although no file changed, because its cause may have been a passing one.
_RETRY_SECONDS = 10


class Watcher:
    """A lost rule widens access, so a half-written file or a mix of two generations must never apply."""

    def __init__(self, loader: Loader, monotonic: Callable[[], float]) -> None:
        self._loader = loader
        self._monotonic = monotonic
        self._seen = Scan()
        self._load_at: float | None = None

    @property
    def wait_seconds(self) -> float:
        """How long until the next poll is of use."""
        if self._load_at is None:
            return POLL_SECONDS
        return min(POLL_SECONDS, max(0, self._load_at - self._monotonic()))

    def boot(self) -> PolicySet:
        """The first load. Raises Refused."""
        self._seen = self._loader.scan()
        while (loaded := self.load(serving=False)) is None:
            pass
        return loaded

    def settled(self) -> bool:
        """Look at the files, and say whether it is time to load them."""
        return not self._moved() and self._load_at is not None and self._monotonic() >= self._load_at

    def load(self, serving: bool = True) -> PolicySet | None:
        """The new set, or None if the files changed while they were read. Raises Refused for a bad one."""
        self._load_at = self._monotonic() + _RETRY_SECONDS
        try:
            loaded = self._loader.load(self._seen, serving=serving)
        except Refused:
            if self._moved():
                return None
            raise
        if self._moved():
            return None
        self._load_at = None
        self._loader.mark_in_force()
        return loaded

    def _moved(self) -> bool:
        found = self._loader.scan()
        if found == self._seen:
            return False
        self._seen, self._load_at = found, self._monotonic() + STILL_SECONDS
        return True
