"""A throwaway PgBouncer in transaction mode."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import psycopg

from harness.postgres import AS_USER, PASSWORD, ROLES, PostgresDatabase, unprivileged_folder
from harness.programs import missing
from harness.waiting import eventually, free_port

_SETTINGS = """\
[databases]
* = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = {pool_size}
max_client_conn = 1000
; By default it turns every client away for 15 s after PostgreSQL has refused one connection.
server_login_retry = 1
"""


class PgBouncer:
    """with PgBouncer(database.server) as pooler: database.url(through=[pooler])"""

    def __init__(self, server, pool_size=2):
        found = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        self._program = found or missing("PgBouncer", "apt-get install pgbouncer")
        self.port = free_port()
        self._settings = _SETTINGS.format(server_port=server.port, port=self.port, pool_size=pool_size)

    def __enter__(self):
        self._folder = unprivileged_folder("pdp-pgbouncer-")
        (self._folder / "pgbouncer.ini").write_text(self._settings)
        (self._folder / "users").write_text("".join(f'"{role}" "{PASSWORD}"\n' for role in ("pdp_owner", *ROLES)))
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        with (self._folder / "log").open("a") as log:
            command = [*AS_USER, self._program, "pgbouncer.ini"]
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        eventually(self._answers)

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(psycopg.OperationalError), psycopg.connect(PostgresDatabase(self, "postgres").url()):
            return True
