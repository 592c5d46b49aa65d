import json
from functools import partial
from urllib.parse import quote

import pytest
from psycopg.sql import SQL, Identifier, Literal

from harness.sidecars import run_pdp
from pdp.store.migrations import MIGRATIONS
from tests.support.admin import at_once, bind, pdp, sql
from tests.support.records import findings, inserts

NEWEST = len(MIGRATIONS)
ROLES = "--runtime-role", "pdp_runtime", "--sidecar-role", "pdp_sidecar"


def db(command, url, *flags, fails=0):
    result = pdp("db", command, *flags, env={"PDP_DATABASE": url})
    assert result.returncode == fails, result
    return result.stdout + result.stderr


def test_two_migrations_at_once_both_succeed(tmp_path, postgres):
    new = postgres.server.create_database(migrated=False)
    for arguments in ([f"sqlite:///{tmp_path}/new.db"], [new.url("pdp_owner"), *ROLES]):
        results = at_once([partial(run_pdp, "db", "migrate", "--database", *arguments)] * 2)
        assert sorted((result.returncode, result.stdout) for result in results) == [
            (0, f"Migrated from version 0 to {NEWEST}.\n"),
            (0, f"The schema is already at version {NEWEST}.\n"),
        ]
    for url in (f"sqlite:///{tmp_path}/new.db", new.url(), new.url("pdp_sidecar")):
        assert db("check", url) == "The database keeps the contract.\n"


def test_going_down_needs_agreement(tmp_path):
    db("migrate", url := f"sqlite:///{tmp_path}/a ?%41#.db")
    sql(url, *inserts())
    assert "--drop-data" in db("migrate", url, "--to", "2", fails=2)
    assert sql(url, "SELECT count(*) FROM role_bindings") == [(1,)]
    db("migrate", url, "--to", "3", "--drop-data")
    missing = "migration 4 (metering) is missing: run pdp db migrate"
    assert missing in json.loads(db("check", url, "--json", fails=1))["findings"]
    for version in (-1, NEWEST + 1):
        assert f"versions 0 to {NEWEST}" in db("migrate", url, "--to", version, fails=2)


def test_with_no_url_it_is_the_state_folders_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "there is no database" in db("check", "", fails=2)
    db("migrate", "")
    assert findings(f"sqlite:///{tmp_path}/.pdp/pdp.db") == []
    assert "SQLite has no roles" in db("migrate", "", *ROLES, fails=2)
    (tmp_path / "notes").write_text("not SQLite\n" * 20)
    assert "not a database" in db("migrate", "sqlite:///notes", fails=1)
    assert (tmp_path / "notes").read_text() == "not SQLite\n" * 20


def test_a_mistake_about_roles_is_named_and_changes_nothing(postgres):
    new = postgres.server.create_database(migrated=False)
    owner = new.url("pdp_owner")
    assert "needs --runtime-role" in db("migrate", owner, fails=2)
    assert "'absent' does not exist" in db("migrate", owner, "--runtime-role", "absent", fails=2)
    assert "must differ" in db("migrate", owner, "--runtime-role", "a", "--sidecar-role", "a", fails=2)
    for database in (new, postgres):
        assert "role that owns" in db("migrate", database.url(), *ROLES, fails=2)
    assert new.sql("SELECT 1 FROM pg_namespace WHERE nspname = 'pdp'") == []


def test_migrating_again_puts_privileges_right(postgres):
    postgres.sql("GRANT ALL ON audit TO pdp_sidecar, PUBLIC; GRANT UPDATE (role) ON role_bindings TO pdp_runtime")
    assert "privilege in excess" in db("check", postgres.url(), fails=1)
    db("check", postgres.url(), "--allow-privileged-role")
    postgres.sql("REVOKE SELECT ON teams FROM pdp_runtime")
    assert "privilege missing" in db("check", postgres.url(), "--allow-privileged-role", fails=1)
    db("migrate", postgres.url("pdp_owner"), "--runtime-role", "pdp_runtime")
    assert findings(postgres.url()) == findings(postgres.url("pdp_sidecar")) == []


def test_what_a_superuser_migrates_still_belongs_to_the_owner(postgres):
    postgres.migrate(1)
    db("migrate", postgres.url("postgres"), *ROLES)
    assert postgres.sql("SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'pdp'") == [("pdp_owner",)]
    assert "already at" in db("migrate", postgres.url("pdp_owner"), *ROLES)


@pytest.mark.parametrize("odd", ["100%", "%s %(a)s %%", 'a"; DROP TABLE audit; --', "O'Neil@x/y:z?#\\é"])
def test_role_names_and_passwords_may_hold_any_character(start, postgres, odd):
    postgres.server.sql(SQL("CREATE ROLE {} LOGIN PASSWORD {}").format(Identifier(odd), Literal(odd)))
    db("migrate", postgres.url("pdp_owner"), "--runtime-role", odd)
    escaped = quote(odd, safe="")
    url = f"postgres://{escaped}:{escaped}@127.0.0.1:{postgres.server.port}/{postgres.name}"
    db("check", url)
    assert bind(start(database=url).admin, "user:kim", "viewer").version == 1


def test_a_database_that_initdb_made_with_no_encoding_works(start, postgres):
    postgres.server.sql("CREATE DATABASE ascii OWNER pdp_owner ENCODING SQL_ASCII TEMPLATE template0")
    postgres.name = "ascii"
    db("migrate", postgres.url("pdp_owner"), *ROLES)
    assert bind(start(database=postgres.url()).admin, "user:zoë", "viewer").subject.id == "zoë"


def test_a_database_with_its_own_date_style_and_time_zone_works(start, postgres):
    for setting in ("DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Kolkata'"):
        postgres.sql(f"ALTER DATABASE {postgres.name} SET {setting}")
    created = bind(start(database=postgres.url()).admin, "user:kim", "viewer").created_at
    [(stored,)] = postgres.sql("SELECT extract(epoch FROM created_at) * 1000000 FROM role_bindings")
    assert created.ToMicroseconds() == stored
