"""Migrating SQLite in a child process. Once imported, Alembic would hold 8 MB of a sidecar's memory for good."""

import os
import subprocess
import sys
from contextlib import closing, suppress

from pdp.core.errors import PdpError
from pdp.store.database import Database
from pdp.store.migrate import to_version


def migrate_in_child(database: Database, url: str) -> None:
    """The resolver meets any failure again, and reports it."""
    with suppress(PdpError, OSError, subprocess.TimeoutExpired):
        if database.is_old_sqlite():
            subprocess.run([sys.executable, "-P", "-m", __name__, url], capture_output=True, timeout=10)


if __name__ == "__main__":
    with closing(Database(sys.argv[1], patient=True)) as child_database:
        child_database.unverified("migrate", to_version)
    os._exit(0)  # The sidecar is waiting, and Python is slow to take its modules apart.
