"""Live reload: all or nothing, and only from files that their writers have finished.

A lost rule widens access, so a half-written file or a mix of two generations must never apply. Nothing is read
while a file is known to be open for writing. Otherwise a change waits, from the last time that any file moved:

| The changed files       | It removes no rule | It removes one  |
|-------------------------|--------------------|-----------------|
| Were renamed into place | Not at all         | STILL_SECONDS   |
| Were written or deleted | STILL_SECONDS      | REMOVAL_SECONDS |
| Are in a new folder     | REMOVAL_SECONDS    | REMOVAL_SECONDS |
"""

from collections.abc import Callable
from typing import NamedTuple

from pdp.core.rules import Policy
from pdp.live.writers import Writers
from pdp.loader import Loader, PolicySet
from pdp.policy.problems import FilesRefused, Problem
from pdp.policy.scan import Scan

POLL_SECONDS = 0.5
STILL_SECONDS = 0.25
# A change that removes a rule waits this long, in case the file is only half written. Edits are promised in 2 s.
REMOVAL_SECONDS = 1.75
# A file that is open for longer than this is reported.
STALL_SECONDS = 2
# A refusal is tried again although no file changed, because its cause may have been a passing one.
_RETRY_SECONDS = 10


class Reload(NamedTuple):
    loaded: PolicySet
    # As POLICY/RULE, or as an entry of the config, such as teams.web.
    removed: list[str]


class Watcher:
    def __init__(self, loader: Loader, writers: Writers, monotonic: Callable[[], float]) -> None:
        self._loader = loader
        self._writers = writers
        self._monotonic = monotonic
        self._seen = self._applied = Scan()
        self._in_force: PolicySet | None = None
        self._open: list[str] = []
        self._opened_at = self._moved_at = self._removal_at = 0.0
        self._whole = False
        self._load_at: float | None = None

    @property
    def wait_seconds(self) -> float:
        """How long until the next poll is of use."""
        if self._load_at is None or self._open:
            return POLL_SECONDS
        return min(POLL_SECONDS, max(0, self._load_at - self._monotonic()))

    def boot(self) -> PolicySet:
        """The first load. Raises FilesRefused."""
        self._moved()
        while (reload := self.load()) is None:
            pass
        return reload.loaded

    def settled(self) -> bool:
        """Look at the files, and say if it is time to load them. Raises FilesRefused if a writer has stalled."""
        self._moved()
        if self._open and self._monotonic() >= self._opened_at + STALL_SECONDS:
            message = "is still open for writing; no change applies until its writer closes it"
            raise FilesRefused([Problem(file, 0, message) for file in self._open])
        return not self._open and self._load_at is not None and self._monotonic() >= self._load_at

    def load(self) -> Reload | None:
        """The new set, or None if it has to wait longer. Raises FilesRefused for a bad one."""
        now, still_at = self._monotonic(), self._moved_at + STILL_SECONDS
        self._load_at = now + _RETRY_SECONDS
        try:
            loaded = self._loader.load(self._seen, serving=bool(self._in_force))
        except FilesRefused:
            if self._moved():
                return None
            # The next rename may bring what is missing, such as the config that declares a group.
            if self._in_force and now < still_at:
                self._load_at = still_at
                return None
            raise
        if self._moved():
            return None
        removed = _removed(self._in_force, loaded) if self._in_force else []
        if removed and now < (due := still_at if self._whole else self._removal_at):
            self._load_at = due
            return None
        self._load_at, self._in_force, self._applied = None, loaded, self._seen
        self._loader.mark_in_force()
        return Reload(loaded, removed)

    def _moved(self) -> bool:
        found, now = self._loader.scan(), self._monotonic()
        if changed := found != self._seen:
            self._writers.follow(found)
        was_open, self._open = self._open, self._writers.open_files()
        heard = self._writers.take_heard()
        if not changed and self._open == was_open:
            return False
        if not was_open:
            self._opened_at = now
        files, applied = found.identities, self._applied.identities
        changed_files = [file for file, identity in files.items() if identity != applied.get(file)]
        written = [file for file in changed_files if not self._writers.arrived_whole(file)]
        self._whole = applied.keys() <= files.keys() and not written
        self._seen, self._moved_at = found, now
        self._load_at = now if self._whole else now + STILL_SECONDS
        # A change that was found by polling, with no notice from the kernel, may already be one poll old.
        self._removal_at = now + REMOVAL_SECONDS - (0 if heard else POLL_SECONDS)
        if any(map(self._writers.arrived_unheard, written)):
            self._load_at = self._removal_at
        return True


def _removed(before: PolicySet, after: PolicySet) -> list[str]:
    # Policy by policy, since one operation on a set of all their rules would hold the GIL for 30 ms.
    new = {policy.name: policy for policy in after.not_in(before)}
    rules = [f"{old.name}/{rule}" for old in before.not_in(after) for rule in _lost_rules(old, new.get(old.name))]
    entries = [
        f"{section}.{name}"
        for section in ("models", "teams", "groups", "tags")
        for name in getattr(before.config, section).keys() - getattr(after.config, section).keys()
    ]
    return sorted({*rules, *entries})


def _lost_rules(old: Policy, new: Policy | None) -> set[str]:
    """A rule that binds somebody else now is gone for those whom it bound."""
    names = {rule.name for rule in old.access + old.limits}
    if new and new.subject == old.subject:
        return names - {rule.name for rule in new.access + new.limits}
    return names
