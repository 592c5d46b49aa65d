"""A copy in the state folder of the stored records that bind callers, for a start while the database is away."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile

from pydantic import ConfigDict, TypeAdapter, with_config

from pdp.core.caps import CapOverrides
from pdp.core.errors import Invalid
from pdp.core.limits import Team
from pdp.core.overrides import Override
from pdp.core.sessions import SessionName
from pdp.core.snapshot import Stored
from pdp.store.urls import parse_url

log = logging.getLogger(__name__)


# A suspension may end at infinity.
@with_config(ConfigDict(ser_json_inf_nan="constants"))
@dataclass(frozen=True)
class _Records:
    """Named as in `Stored`."""

    teams: dict[str, Team] = field(default_factory=dict)
    overrides: tuple[Override, ...] = ()
    stopped_sessions: frozenset[SessionName] = frozenset()
    caps: CapOverrides = field(default_factory=CapOverrides)


class LastRead:
    def __init__(self, state_dir: Path, database_url: str) -> None:
        # The name holds which database it is of, whatever the role and the password.
        url = parse_url(database_url)
        place = url.database, *map(url.query.get, ("host", "port", "dbname"))
        self._file = state_dir / f"last-read-{sha256(repr(place).encode()).hexdigest()[:12]}.json"
        self._kept: _Records | None = None

    def keep(self, stored: Stored) -> None:
        records = _Records(dict(stored.teams), stored.overrides, stored.stopped_sessions, stored.caps)
        if not stored.read or records == self._kept:
            return
        # Status already tells of a state folder that cannot be written.
        with suppress(OSError):
            if records == _Records():
                self._file.unlink(missing_ok=True)
            else:
                self._write(_format().dump_json(records, exclude_defaults=True))
            self._kept = records

    def restored(self, stored: Stored) -> Stored | None:
        """It stays unread, since the database may hold more by now."""
        try:
            text = self._file.read_bytes()
            return replace(stored, **vars(_format().validate_json(text)))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, Invalid):
            log.warning("%s cannot be read, so no stored record applies until the database answers", self._file)
            return None

    def _write(self, data: bytes) -> None:
        """By a rename, since sidecars may share the folder."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=self._file.parent, prefix=".last-read-", delete=False) as new:
            try:
                new.write(data)
                new.flush()
                os.replace(new.name, self._file)
            finally:
                Path(new.name).unlink(missing_ok=True)


@cache
def _format() -> TypeAdapter[_Records]:
    return TypeAdapter(_Records)
