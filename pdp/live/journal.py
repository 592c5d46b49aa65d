"""The file in which a holder's books are kept, so that the next process can finish them.

Its owner holds a lock on it. Appends are not synced: they outlive the process, but not the machine.
"""

import fcntl
import logging
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from pdp.core.errors import Invalid
from pdp.core.metering import events
from pdp.core.metering.books import Books, Event
from pdp.core.metering.forms import LaterFormat

log = logging.getLogger(__name__)

SUFFIX = ".journal"
# It is rewritten without what the database has, once it is past this size and three times what it began as.
_REWRITE_BYTES = 2 * 1024 * 1024
# Far above what the limits on tickets and unreported usage allow.
MAX_BYTES = 1024 * 1024 * 1024


class Journal:
    """The lock that guards the books must be held for all but `rewrite`."""

    def __init__(self, path: Path, books: Books, descriptor: int | None = None) -> None:
        self.path = path
        # Why there is no file.
        self.error = ""
        self._books = books
        self._descriptor = descriptor
        self._encoder = events.Encoder()
        self._size = self._first_size = 0
        self._closed = False
        # What has happened since a rewrite began.
        self._tail: list[Event] | None = None
        books.journal = self.append

    @property
    def wants_rewriting(self) -> bool:
        grown = self._size > max(_REWRITE_BYTES, 3 * self._first_size)
        return not self._closed and (grown or self._descriptor is None)

    def append(self, event: Event) -> None:
        if self._tail is not None:
            self._tail.append(event)
        if self._descriptor is not None:
            line = self._encoder.line(event)
            self._size += len(line)
            try:
                if (written := os.write(self._descriptor, line)) < len(line):
                    _write(self._descriptor, line[written:])
            except OSError as error:
                self._invalidate(error)

    def rewrite(self, lock: AbstractContextManager[Any]) -> None:
        """Replace the file with the shortest that gives the same books. Calls go on meanwhile."""
        with lock:
            contents, self._tail = self._books.contents(), []
        encoder, draft, descriptor = events.Encoder(), self.path.with_suffix(".draft"), None
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            size = _write(
                descriptor, b"".join([encoder.header(self._books, _machine()), *map(encoder.line, contents)])
            )
            with lock:
                if not self._closed:
                    size += _write(descriptor, b"".join(map(encoder.line, self._tail)))
                    os.replace(draft, self.path)
                    descriptor, self._descriptor = self._descriptor, descriptor
                    self._encoder, self._size, self._first_size = encoder, size, size
                    self.error, self._tail = "", None
        except OSError as error:
            with lock:
                self._invalidate(error)
        finally:
            self._tail = None
            with suppress(OSError):
                draft.unlink()
            if descriptor is not None:
                os.close(descriptor)

    def seal(self) -> None:
        """Leave it for the next process, even after a reboot."""
        self.append(events.SEAL)
        if self._descriptor is not None:
            with suppress(OSError):
                os.fsync(self._descriptor)
        self._closed = True
        self._let_go()

    def delete(self) -> None:
        self._closed = True
        self._remove()

    def set_aside(self, why: str) -> str:
        """Returns the warning."""
        self._closed = True
        warning = _set_aside(self.path, why)
        self._let_go()
        return warning

    def _invalidate(self, error: OSError) -> None:
        """A journal that lacks an event must never look complete."""
        if not self.error:
            log.warning("the journal in %s cannot be written: %s", self.path.parent, error.strerror)
        self.error = f"there is no journal, so a crash would forfeit leases: {self.path.parent}: {error.strerror}"
        self._remove()

    def _remove(self) -> None:
        if self._descriptor is not None:
            try:
                self.path.unlink()
            except OSError:
                with suppress(OSError):
                    os.ftruncate(self._descriptor, 0)
        self._let_go()

    def _let_go(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def orphans(folder: Path, warn: Callable[[str], None]) -> Iterator[tuple[Books, Journal]]:
    """The journals that no live process has locked, now locked by this one. Each must be rewritten before use."""
    for path in sorted(folder.glob(f"*{SUFFIX}")):
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_APPEND)
        except FileNotFoundError:
            continue
        except OSError as error:
            warn(f"the journal {path} cannot be opened, so its leases are forfeited: {error.strerror}")
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its owner may have replaced it between the opening and the lock.
            if os.path.samestat(os.fstat(descriptor), path.stat()) and (books := _read(descriptor, path)):
                yield books, Journal(path, books, descriptor)
                continue
        except (BlockingIOError, FileNotFoundError):
            pass
        except LaterFormat as error:
            warn(f"the journal {path.name} is left as it is, and its usage is not reported yet: {error}")
        except (Invalid, OSError) as error:
            warn(_set_aside(path, getattr(error, "strerror", None) or str(error)))
        os.close(descriptor)


def _read(descriptor: int, path: Path) -> Books:
    if os.fstat(descriptor).st_size > MAX_BYTES:
        raise Invalid(f"it is larger than the limit of {MAX_BYTES >> 30} GiB")
    with open(descriptor, "rb", closefd=False) as file:
        books, machine, sealed = events.replay(file)
    if books.holder_id != path.stem:
        raise Invalid("it is a copy under another name")
    if machine != _machine():
        if not sealed:
            raise Invalid("the machine has restarted since, so its end may be missing")
        books.lapsed.clear()  # Their calls ended with the machine.
    return books


def _set_aside(path: Path, why: str) -> str:
    with suppress(OSError):
        path.rename(path.with_suffix(".set-aside"))
    return f"the journal {path.name} was set aside, and any leases of its sidecar are forfeited: {why}"


def _write(descriptor: int, data: bytes) -> int:
    written = os.write(descriptor, data)
    while written < len(data):  # The second write gives the cause.
        written += os.write(descriptor, data[written:])
    return written


@cache
def _machine() -> str:
    """Differs after a reboot. Where Linux's boot id is missing, no process trusts another's unsealed journal."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text().strip() if boot_id.exists() else secrets.token_hex()
