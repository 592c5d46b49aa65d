"""The one owner of the snapshot."""

from threading import Lock

from pdp.core.index import FileRules
from pdp.core.snapshot import Deployment, Stored, build


class Holder:
    """Readers read `snapshot` once. Writers lock, so that neither overwrites the other's newer part."""

    def __init__(self, deployment: Deployment, files: FileRules) -> None:
        self._lock = Lock()
        self._deployment = deployment
        self._files = files
        self.stored = Stored()
        self.snapshot = build(deployment, files, self.stored)

    def set_files(self, files: FileRules) -> None:
        with self._lock:
            self.snapshot = build(self._deployment, files, self.stored)
            self._files = files

    def set_stored(self, stored: Stored) -> None:
        with self._lock:
            if stored != self.stored:
                self.snapshot = build(self._deployment, self._files, stored)
                self.stored = stored
