"""Throwaway PostgreSQL servers on loopback, and their standbys."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path

import psutil
import psycopg

from harness.programs import from_conda_forge, missing
from harness.waiting import eventually, free_port
from pdp.store.database import Database
from pdp.store.migrate import to_version

PASSWORD = "hunter2-never-shown"
ROLES = {"pdp_runtime": "runtime", "pdp_sidecar": "sidecar"}
# initdb refuses to run as root. Popen's own `user` forks, which is unsafe with gRPC calls under way.
AS_USER = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"] if os.getuid() == 0 else []


def unprivileged_folder(prefix, parent=None):
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    if AS_USER:
        shutil.chown(folder, "nobody")
    return folder


@cache
def installed():
    """Major version to the folder of its programs."""
    candidates = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    versions = (subprocess.check_output([initdb, "--version"], text=True) for initdb in candidates)
    majors = (int(re.search(r"\) (\d+)", version)[1]) for version in versions)
    return {major: Path(initdb).resolve().parent for major, initdb in zip(majors, candidates, strict=True)}


def programs(major=None):
    """With no version: the newest installed if it is 16 or newer, else conda-forge's 18."""
    found = installed()
    if major is None:
        major = max(found) if found and max(found) >= 16 else 18
    folder = found.get(major) or from_conda_forge(f"postgresql={major}")
    return folder or missing(f"PostgreSQL {major}", "install PostgreSQL 16 or newer, or micromamba")


@dataclass
class PostgresDatabase:
    server: "Postgres"
    name: str

    def url(self, role="pdp_runtime", through=()):
        """The roles are postgres, pdp_owner, pdp_runtime and pdp_sidecar. `through` lists poolers or servers."""
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in through or [self.server])
        return f"postgresql://{role}:{PASSWORD}@{hosts}/{self.name}"

    def sql(self, statement, role="pdp_owner"):
        with psycopg.connect(self.url(role), autocommit=True, options="-c search_path=pdp") as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def migrate(self, target=None, **options):
        owner = Database(self.url("pdp_owner"), patient=True)
        try:
            return owner.unverified("migrate", lambda connection: to_version(connection, target, ROLES, **options))
        finally:
            owner.close()


class Postgres:
    def __init__(self, major=None, parent_folder=None):
        self.major = major
        self.programs = programs(major)
        self.port = free_port()
        self._folder = self.socket_folder = unprivileged_folder("pdp-postgres-", parent_folder)
        self._names = count()
        self._process = None

    def __enter__(self):
        password = self._folder / "password"
        password.write_text(PASSWORD)
        initdb = [self.programs / "initdb", "-D", "data", "-U", "postgres", "-A", "scram-sha-256", "-E", "UTF8"]
        initdb += ["--locale=C", "--no-sync", f"--pwfile={password}"]
        subprocess.run([*AS_USER, *initdb], cwd=self._folder, check=True, stdout=subprocess.DEVNULL)
        self.start()
        for role in ("pdp_owner", *ROLES):
            self.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
        return self

    def __exit__(self, *_):
        self._signal_all(signal.SIGCONT)
        self.crash()  # Its data is about to be deleted, so it needs no checkpoint.
        shutil.rmtree(self._folder)

    def sql(self, statement):
        return PostgresDatabase(self, "postgres").sql(statement, role="postgres")

    def create_database(self, migrated=True):
        database = PostgresDatabase(self, f"test_{next(self._names)}")
        self.sql(f"CREATE DATABASE {database.name} OWNER pdp_owner")
        if migrated:
            database.migrate()
        return database

    def start(self):
        listening = ["-p", str(self.port), "-h", "127.0.0.1", "-k", self.socket_folder]
        command = [self.programs / "postgres", "-D", "data", "-F", *listening]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen([*AS_USER, *command], cwd=self._folder, stdout=log, stderr=log)
        eventually(self._answers)

    def stop(self):
        self._signal_all(signal.SIGCONT)
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def crash(self):
        """As a power cut: no checkpoint, and nothing more is sent to a standby."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        self._signal_all(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        if self._process.poll() is None:
            self._process.send_signal(number)
            for child in psutil.Process(self._process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    child.send_signal(number)

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")


class Standby(Postgres):
    """A streaming replica. While a synchronous one is away, its primary's commits wait."""

    def __init__(self, primary, synchronous=True):
        super().__init__(primary.major)
        self._primary, self._synchronous = primary, synchronous

    def __enter__(self):
        source = PostgresDatabase(self._primary, "postgres").url("postgres")
        copy = [self.programs / "pg_basebackup", "-d", source, "-D", "data", "-R", "--checkpoint=fast", "--no-sync"]
        subprocess.run([*AS_USER, *copy], cwd=self._folder, check=True)
        self.start()
        if self._synchronous:
            self._primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
            self._primary.sql("SELECT pg_reload_conf()")
        state = "sync" if self._synchronous else "async"
        eventually(lambda: (state,) in self._primary.sql("SELECT sync_state FROM pg_stat_replication"))
        return self

    def promote(self):
        assert self.sql("SELECT pg_promote()") == [(True,)]
