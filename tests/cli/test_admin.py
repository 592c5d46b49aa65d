import json
import re

import pytest

from harness.sidecars import TOKEN
from harness.waiting import free_port
from pdp.cli.remote import Admin
from pdp.core.errors import Unavailable
from pdp.store.database import Database
from pdp.v1 import admin_pb2 as pb
from tests.support.admin import admin_cli, apply, audit, authorize, callers, overrides, pdp, token_of


def rows(table):
    return [re.split(r" {2,}", line) for line in table.splitlines()]


@pytest.fixture
def sidecar(start):
    return start(**callers("user:kim"))


@pytest.fixture
def cli(sidecar):
    return admin_cli(sidecar)


def test_the_real_command_prints_plain_lines_to_a_pipe(sidecar):
    name = "[bold]:smile:" + "x" * 200
    assert sidecar.cli("teams", "set", name, "--rpm", "60").returncode == 0
    lines = sidecar.cli("audit").stdout.splitlines()
    assert len(lines) == 2 and f"team:{name}" in lines[1]
    assert all(line == line.rstrip() and line.isprintable() for line in lines)


def test_caps(cli):
    assert rows(cli("caps", "set", "--five-hour", "80%", "--week", "60"))[1:3] == [
        ["five-hour", "no cap", "80%", "80% soft"],
        ["week", "no cap", "60%", "60% hard"],
    ]
    cli("caps", "set", "--five-hour", "70", "--clear-week")
    assert json.loads(cli("caps", "--json"))["overrides"] == {"five_hour_pct": 70}
    assert cli("caps") == cli("caps", "show")
    assert "cleared" in cli("caps", "clear-readings", "c")
    for flags, words in [
        ([], "empty"),
        (["--week", "101"], "0 to 100"),
        (["--week", "9" * 30], "--week"),
        (["--week", "0.8"], "--week"),
        (["--week", "5", "--clear-week"], "both set and cleared"),
    ]:
        assert words in cli("caps", "set", *flags, fails=2)


def test_teams_set_changes_only_the_given_fields(cli):
    assert cli("teams") == "No team has a record.\n"
    cli(
        "teams",
        "set",
        "ml",
        "--tpm",
        "1000",
        "--budget-usd",
        "$12.50",
        "--budget-on-exceeded",
        "warn",
        "--suspended",
    )
    assert rows(cli("teams", "set", "ml", "--rpm", "60"))[1] == [
        "ml",
        "60",
        "1,000",
        "-",
        "$12.50 (warns)",
        "yes",
        "2",
    ]
    cli("teams", "set", "ml", "--tpm", "none", "--no-suspended")
    team = json.loads(cli("teams", "show", "ml", "--json"))
    assert (team["rpm"], team["budget_milli_usd"], team["suspended"], "tpm" in team) == (
        "60",
        "12500",
        False,
        False,
    )
    for flags, words in [
        ([], "nothing to set"),
        (["--rpm", "0"], "team.rpm is 0"),
        (["--rpm", "fast"], "--rpm"),
        (["--budget-usd", "0.0001"], "three decimals"),
        (["--budget-usd", "1", "--budget-milli-usd", "1"], "not both"),
    ]:
        assert words in cli("teams", "set", "ml", *flags, fails=2)
    assert "not UTF-8" in cli("teams", "show", "caf\udce9", fails=2)
    assert json.loads(cli("teams", "list", "--json")) == [team]
    cli("teams", "delete", "ml")
    assert "no record of team 'ml'" in cli("teams", "show", "ml", fails=1)


def before_first(monkeypatch, method, interruption):
    """Someone else acts just before the command line first makes this call."""
    call, pending = Admin.call, [interruption]

    def interrupted(admin, name, request):
        if name == method and pending:
            pending.pop()()
        return call(admin, name, request)

    monkeypatch.setattr(Admin, "call", interrupted)


def test_the_first_set_keeps_the_config_entrys_other_fields(start):
    sidecar = start(teams={"ml": {"rpm": 5, "budgetMilliUSD": 7, "suspended": True}})
    assert sidecar.cli("teams", "set", "ml", "--rpm", "60").returncode == 0
    limits = sidecar.client.team_limits(team="ml")
    assert (limits.rpm.value, limits.hard_cap_micro_usd.value, limits.rpm.source) == (60, 7000, "database")
    assert sidecar.client.allows(team="ml", model="small").reason == "team_suspended"


def test_teams_set_keeps_a_concurrent_change_to_another_field(sidecar, cli, monkeypatch):
    other = pb.PutTeamRequest(team=pb.Team(name="ml", tpm=9))
    before_first(monkeypatch, "PutTeam", lambda: sidecar.admin.PutTeam(other))
    assert rows(cli("teams", "set", "ml", "--rpm", "60"))[1][:3] == ["ml", "60", "9"]


def test_a_listing_follows_every_page(cli, monkeypatch):
    monkeypatch.setattr("pdp.store.pages.DEFAULT_SIZE", 2)
    for name in "abcde":
        cli("projects", "create", name)
    assert [row[0] for row in rows(cli("projects"))] == ["Project", "a", "b", "c", "d", "default", "e"]
    assert len(json.loads(cli("audit", "--limit", "3", "--json"))) == 3
    assert cli("projects", "archive", "e") == "e is archived.\n"


def test_config_shows_before_and_after_and_asks(cli):
    for answer in ("n\n", "\n", ""):
        assert "nothing was applied" in cli("config", "set", "max_batch_size=5", stdin=answer, fails=1)
    assert "5 (override)" in cli("config", "set", "max_batch_size=5", "--json", fails=1)
    assert cli("config", "history") == "Nothing has been applied.\n"
    shown = rows(cli("config", "set", "max_batch_size=5", stdin="y\n"))
    assert shown[:2] == [["Setting", "Before", "After"], ["max_batch_size", "1000 (baseline)", "5 (override)"]]
    cli("config", "set", "budget_warn_percent", "50", "--yes", "--comment", "[red]earlier")
    cli("config", "unset", "max_batch_size", "--yes")
    assert json.loads(cli("config", "rollback", "1", "--yes", "--json")) == {"revision": "4", "acknowledged": True}
    assert [row[3:] for row in rows(cli("config", "history"))[1:]] == [
        ["max_batch_size=5"],
        ["budget_warn_percent=50"],
        ["budget_warn_percent=50 max_batch_size=5", "[red]earlier"],
        ["max_batch_size=5"],
    ]
    assert rows(cli("config"))[2] == ["max_batch_size", "1000", "1000", "5", "5", "1 to 10000"]


def test_config_takes_a_digest_only_while_it_is_current(cli):
    change = "config", "set", "max_batch_size=5"
    digest = json.loads(cli(*change, "--preview", "--json"))["digest"]
    assert "digest does not match" in cli("config", "set", "max_batch_size=6", "--digest", digest, fails=1)
    assert "digest is required" in cli(*change, "--digest", "", fails=2)
    assert "Revision 1 is in force" in cli(*change, "--digest", digest)
    assert "digest does not match" in cli(*change, "--digest", digest, "--yes", fails=1)


@pytest.mark.parametrize("method", ["PreviewServingConfig", "ApplyServingConfig"])
def test_config_set_never_undoes_a_concurrent_change(sidecar, cli, monkeypatch, method):
    before_first(monkeypatch, method, lambda: apply(sidecar.admin, overrides(budget_warn_percent=9)))
    cli("config", "set", "max_batch_size=5", "--yes", fails=1)
    assert json.loads(cli("config", "export"))["overrides"] == {"budget_warn_percent": 9}


def test_config_imports_an_export_as_editors_save_it(cli, tmp_path):
    cli("config", "set", "max_batch_size=5", "--yes")
    export, file = cli("config", "export"), tmp_path / "serving.json"
    file.write_text(export, encoding="utf-8-sig", newline="\r\n")
    for source in (file, "-"):
        cli("config", "rollback", "0", "--yes")
        cli("config", "import", source, "--yes", stdin=export)
        assert cli("config", "export") == export


def test_config_refuses_bad_input_by_name(sidecar, cli, tmp_path):
    (tmp_path / "utf16").write_text("{}", encoding="utf-16")
    (tmp_path / "large").write_text(" " * 5_000_000)
    (tmp_path / "outside").write_text('{"format": 1, "overrides": {"ttl": 5}}')
    for arguments, words in [
        (["set", "max_batch=5"], "did you mean max_batch_size?"),
        (["unset", "max_batch"], "did you mean max_batch_size?"),
        (["set", "max_batch_size=0"], "from 1 to 10000"),
        (["set", "max_batch_size=many"], "max_batch_size"),
        (["set", "max_batch_size=1", "max_batch_size=2"], "once"),
        (["rollback", "last"], "the revision"),
        (["import", tmp_path / "utf16"], "save it as UTF-8"),
        (["import", tmp_path / "large"], "64 KiB"),
        (["import", tmp_path / "outside"], "'ttl' is not a serving setting"),
        (["import", tmp_path / "absent"], "No such file"),
    ]:
        assert words in cli("config", *arguments, "--yes", fails=2)
    assert audit(sidecar.admin) == []


def test_projects_and_roles(sidecar, cli):
    kim = admin_cli(sidecar, token_of("user:kim"))
    cli("projects", "create", "search")
    assert "already exists" in cli("projects", "create", "search", fails=1)
    assert cli("roles", "grant", "search", "user:kim", "Owner") == "user:kim is now owner in search (version 1).\n"
    kim("roles", "grant", "search", "agent:bot", "viewer")
    kim("roles", "grant", "search", "agent:bot", "operator")
    assert authorize(sidecar, "agent:bot", "run.start", "search")[0] == "require_approval"
    assert "version 2, not 1" in kim("roles", "revoke", "search", "agent:bot", "--expected-version", "1", fails=1)
    assert "never had a role" in kim("roles", "revoke", "search", "agent:bto", fails=1)
    assert "TYPE:ID" in kim("roles", "grant", "search", "bot", "viewer", fails=2)
    kim("roles", "revoke", "search", "agent:bot")
    assert [row[:4] for row in rows(kim("roles", "list", "search"))[1:]] == [
        ["agent:bot", "revoked", "3", "user:kim"],
        ["user:kim", "owner", "1", "system:bootstrap"],
    ]
    history = rows(kim("roles", "history", "search", "agent:bot"))
    assert [row[1] for row in history] == ["Role", "viewer", "operator", "revoked"]
    assert "subject_unbound" in kim("projects", "archive", "default", fails=1)
    kim("projects", "archive", "search")
    assert rows(kim("projects"))[1:] == [["search", "archived", "2"]]
    assert "project_archived" in kim("projects", "unarchive", "search", fails=1)
    assert json.loads(cli("projects", "unarchive", "search", "--json"))["version"] == 3


def test_a_grant_whose_answer_is_lost_is_sent_again_with_the_same_mutation_id(sidecar, cli, monkeypatch):
    write, committed = Database.write, []

    def losing_the_first_answer(database, work, **options):
        committed.append(write(database, work, **options))
        if len(committed) == 1:
            raise Unavailable("the database is unavailable: the connection failed")
        return committed[-1]

    monkeypatch.setattr(Database, "write", losing_the_first_answer)
    assert "(version 1)" in cli("roles", "grant", "default", "user:lee", "viewer")
    [(binding, _), replay] = committed
    assert replay == (binding, True) and len(audit(sidecar.admin)) == 1


def test_audit_shows_what_changed(cli):
    cli("teams", "set", "ml", "--rpm", "5")
    cli("teams", "set", "ml", "--rpm", "6")
    cli("roles", "grant", "default", "user:zoë", "viewer")
    cli("caps", "clear-readings", "c")
    cli("config", "set", "max_batch_size=5", "--yes")
    assert [row[3:] for row in rows(cli("audit", "--limit", "4"))[1:]] == [
        ["config.apply", "serving", 'overrides {} -> {"max_batch_size": 5}, revision 0 -> 1'],
        ["readings.clear", "credential:c", "windows [] -> none"],
        ["role.grant", "project:default", 'user:zoë: role "viewer", version 1'],
        ["team.put", "team:ml", "rpm 5 -> 6, version 1 -> 2"],
    ]
    assert len(rows(cli("audit", "--target", "team:ml", "--since", "2020-01-01"))) == 3
    assert cli("audit", "--actor", "user:kim") == cli("audit", "--since", "2999-01-01") == "No change matches.\n"
    assert "--since must be" in cli("audit", "--since", "yesterday", fails=2)


def test_the_token_comes_from_a_file_then_the_variable_then_the_state_folder(start, tmp_path):
    sidecar = start(env={"PDP_ADMIN_TOKEN": ""})
    command, state = ("admin", "caps", "--server", sidecar.admin_address), sidecar.folder / "state"
    wrong = {"PDP_ADMIN_TOKEN": "wrong"}
    assert pdp(*command, "--state-dir", state).returncode == 0
    assert pdp(*command, "--config", sidecar.folder / "pdp.yaml").returncode == 0
    assert "not one of this server's" in pdp(*command, "--state-dir", state, env=wrong).stderr
    assert pdp(*command, "--token-file", state / "admin.token", env=wrong).returncode == 0
    assert "no admin token" in pdp(*command, "--state-dir", tmp_path).stderr


def test_the_wrong_address_is_explained(sidecar):
    for address, words in [(sidecar.address, "separate listeners"), (f"127.0.0.1:{free_port()}", "cannot reach")]:
        result = pdp("admin", "caps", "--server", address, env={"PDP_ADMIN_TOKEN": TOKEN})
        assert result.returncode == 1 and words in result.stderr
