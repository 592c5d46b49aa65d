"""The PostgreSQL server that a whole session shares, and that makes a database for each of hundreds of tests."""

import shutil
from functools import cached_property
from pathlib import Path

from harness.postgres import PASSWORD, ROLES, Postgres, PostgresDatabase

_MEMORY = Path("/dev/shm")


class SharedPostgres(Postgres):
    def __init__(self, major):
        # A container's is often only 64 MB.
        roomy = _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > 2**31
        super().__init__(major, _MEMORY if roomy else None)
        self._databases = []

    def __enter__(self):
        super().__enter__()
        # Every connection would otherwise hash its password 4,096 times.
        cheap = "SELECT set_config(name, '1', false) FROM pg_settings WHERE name = 'scram_iterations'"
        self.sql(
            "; ".join([cheap, *(f"ALTER ROLE {role} PASSWORD '{PASSWORD}'" for role in ("pdp_owner", *ROLES))])
        )
        return self

    def create_database(self, migrated=True):
        template = self._migrated.name if migrated else "template1"
        database = PostgresDatabase(self, f"test_{next(self._names)}")
        self.sql(f"CREATE DATABASE {database.name} OWNER pdp_owner TEMPLATE {template} STRATEGY file_copy")
        self._databases.append(database)
        return database

    def drop_databases(self):
        while self._databases:
            self.sql(f"DROP DATABASE {self._databases.pop().name} WITH (FORCE)")

    @cached_property
    def _migrated(self):
        return super().create_database()
