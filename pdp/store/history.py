"""The record of applied migrations, and of the roles that they were granted to."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Column, Connection, Integer, MetaData, Table, Text, inspect, select

from pdp.core.errors import ContractBroken
from pdp.store.tables import Instant

metadata = MetaData()
schema_migrations = Table(
    "schema_migrations",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("checksum", Text, nullable=False),
    Column("capabilities", Text, nullable=False),
    Column("oldest_compatible", Integer, nullable=False),
    # The whole schema and every grant as they stood after the migration. With these, older code can
    # tell what a newer migration added from what someone changed by hand.
    Column("shape", Text, nullable=False),
    Column("grants", Text, nullable=False),
    Column("applied_at", Instant, nullable=False),
)
database_roles = Table(
    "database_roles",
    metadata,
    Column("name", Text, primary_key=True),
    Column("kind", Text, nullable=False),
)
ROLE_KINDS = ("runtime", "sidecar")
GRANTS = dict.fromkeys(metadata.tables, ("SELECT", "SELECT"))


class Applied(NamedTuple):
    version: int
    name: str
    checksum: str
    oldest_compatible: int
    shape: dict[str, str]
    grants: dict[str, list[str]]

    def privileges(self, role_kind: str) -> dict[str, set[str]]:
        return {table: set(kinds[ROLE_KINDS.index(role_kind)].split()) for table, kinds in self.grants.items()}


def applied(connection: Connection) -> list[Applied]:
    if not inspect(connection).has_table(schema_migrations.name):
        return []
    present = connection.exec_driver_sql(f"SELECT * FROM {schema_migrations.name} LIMIT 0")
    with present:
        if missing := sorted(set(Applied._fields) - set(present.keys())):
            raise ContractBroken(f"column {schema_migrations.name}.{name} is missing" for name in missing)
    columns = (schema_migrations.c[name] for name in Applied._fields)
    rows = connection.execute(select(*columns).order_by(schema_migrations.c.version)).all()
    try:
        return [
            Applied(version, name, checksum, oldest, dict(json.loads(shape)), dict(json.loads(grants)))
            for version, name, checksum, oldest, shape, grants in rows
        ]
    except (ValueError, TypeError):
        raise ContractBroken(["the migration history is altered"]) from None


def version(migrations: Sequence[Applied]) -> int:
    return migrations[-1].version if migrations else 0
