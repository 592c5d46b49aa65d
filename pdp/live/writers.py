"""What the system tells of the programs that write the policy files and the config."""

import os
from collections.abc import Callable
from threading import Lock
from typing import NamedTuple

from pdp.live import inotify
from pdp.policy.scan import Identity, Scan, is_policy_name

_LISTEN_SECONDS = 1
# A log beside the config is written all the time, and must not keep a thread busy.
_REST_SECONDS = 0.01
# Kubernetes swaps a whole ConfigMap by renaming this link.
_CONFIG_MAP_LINK = "..data"

# A watch and a name in it.
_Place = tuple[int, str]


class _Location(NamedTuple):
    identity: Identity
    # With every link followed.
    path: str
    places: tuple[_Place, ...]
    # Its folder was not watched while it was written, so it may still be open.
    unheard: bool


class Writers:
    """On a file system that gives no events, no file is ever known to be open or renamed."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._inotify = inotify.Inotify()
        self._locations: dict[str, _Location] = {}
        self._files: dict[_Place, str] = {}
        self._watches: set[int] = set()
        # Written to, and not closed since.
        self._open: set[_Place] = set()
        # Each with the file that it brought, once that is seen, since a later write may give no event.
        self._renamed: dict[_Place, Identity | None] = {}
        # The cookie of the last rename of a file that was open.
        self._moving = 0
        self._heard = False

    def follow(self, found: Scan) -> None:
        """Watch the files where they are now."""
        with self._lock:
            named = {*found.paths, found.config_file} - {""}
            watches = {self._inotify.watch(path if os.path.isdir(path) else _folder(path)) for path in named}
            known, self._locations = self._locations, {}
            for file, identity in found.identities.items():
                location = known.get(file)
                if not location or location.identity != identity:
                    location = self._locate(file, identity, location, file in named)
                self._locations[file] = location
            self._files = {place: file for file, location in self._locations.items() for place in location.places}
            # A link whose target is missing is no file, and the target may come back half written.
            watches |= self._watches if found.problems else {watch for watch, _ in self._files}
            for watch in self._watches - watches:
                self._inotify.forget(watch)
            self._watches = watches
            self._open = {place for place in self._open if place[0] in watches}
            self._renamed = {place: file for place, file in self._renamed.items() if place[0] in watches}

    def open_files(self) -> list[str]:
        with self._lock:
            self._read_events()
            return sorted({self._files[place] for place in self._open if place in self._files})

    def arrived_whole(self, file: str) -> bool:
        """Whether it was renamed into place, or a link was turned to it, and nothing has written to it since."""
        with self._lock:
            identity, _, (place, *_), _ = self._locations[file]
            if self._renamed.get(place, identity) is None:
                self._renamed[place] = identity
            return self._renamed.get(place) == identity

    def arrived_unheard(self, file: str) -> bool:
        with self._lock:
            return self._locations[file].unheard

    def take_heard(self) -> bool:
        """Whether an event has told of a change since this was last asked."""
        with self._lock:
            heard, self._heard = self._heard, False
            return heard

    def listen(self, on_change: Callable[[], None]) -> float:
        """The step of a background task."""
        if not self._inotify.wait(_LISTEN_SECONDS):
            return 0
        with self._lock:
            matters = self._read_events()
        if matters:
            on_change()
        return 0 if matters else _REST_SECONDS

    def close(self) -> None:
        with self._lock:
            self._inotify.close()

    def _locate(self, file: str, identity: Identity, before: _Location | None, named: bool) -> _Location:
        path = os.path.realpath(file)
        folder, name = os.path.split(path)
        places = [(self._inotify.watch(folder), name)]
        # A file that is mounted by itself into a container tells its folder nothing.
        if named:
            places.append((self._inotify.watch(path), ""))
        if before and before.path != path:
            self._renamed[places[0]] = identity
        # A new link, such as a ConfigMap's new key, leads to a file that was there before it.
        return _Location(
            identity, path, tuple(places), places[0][0] not in self._watches and not os.path.islink(file)
        )

    def _read_events(self) -> bool:
        """Returns whether one of them may have changed a policy file or the config."""
        matters = False
        for watch, name, kind, cookie in self._inotify.events():
            place = watch, name
            if kind & inotify.OVERFLOW:
                self._open.clear()
                self._renamed.clear()
            if kind & inotify.MOVED_FROM and place in self._open:
                self._moving = cookie
            if kind & inotify.MODIFY or (kind & inotify.MOVED_TO and cookie == self._moving):
                self._open.add(place)
            else:
                self._open.discard(place)
            relevant = place in self._files or is_policy_name(name) or name == _CONFIG_MAP_LINK
            if kind & inotify.MOVED_TO and relevant:
                self._renamed[place] = None
            elif not kind & inotify.CLOSE_WRITE:
                self._renamed.pop(place, None)
            matters |= relevant and not kind & inotify.MODIFY
        self._heard |= matters
        return matters


def _folder(file: str) -> str:
    return os.path.dirname(os.path.realpath(file))
