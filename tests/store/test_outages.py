"""PostgreSQL stopped, frozen, and refusing to let a sidecar in."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import grpc
import pytest

from harness.postgres import PASSWORD, Postgres
from harness.sidecars import status
from harness.waiting import eventually
from pdp.core.errors import Unavailable
from pdp.v1 import admin_pb2 as pb
from pdp.v1 import decision_pb2
from tests.support.admin import apply, authorize, bind, callers, overrides, pdp, token_of
from tests.support.certificates import Authority


def decisions(sidecar):
    ask = sidecar.decisions
    reading = {"window": "five_hour", "utilization": 0.5}
    return (
        ask.Allows(decision_pb2.AllowsRequest(caller={"team": "off"}, model="small")).reason,
        ask.TeamLimits(decision_pb2.TeamLimitsRequest(team="off")).rpm.value,
        ask.UsageCap(decision_pb2.UsageCapRequest(credential="c", readings=[reading])).blocked,
        ask.Status(decision_pb2.StatusRequest()).serving_revision,
    )


def failure_of(call, *arguments):
    with pytest.raises(grpc.RpcError) as failure:
        call(*arguments)
    return failure.value.code().name, failure.value.details()


@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_decisions_keep_their_values_and_the_sidecar_recovers_by_itself(start, postgres, outage):
    sidecar = start(database=postgres.url(), ttl=0.2)
    sidecar.admin.PutTeam(pb.PutTeamRequest(team=pb.Team(name="off", rpm=5, suspended=True)))
    sidecar.admin.UpdateUsageCaps(pb.UpdateUsageCapsRequest(set={"five_hour_pct": 40}))
    apply(sidecar.admin, overrides(max_batch_size=7))
    bind(sidecar.admin, "user:kim", "owner")
    known = (decision_pb2.REASON_TEAM_SUSPENDED, 5, True, 1)
    with getattr(postgres.server, outage)(), ThreadPoolExecutor() as pool:
        waiting = [
            pool.submit(failure_of, authorize, sidecar, "user:kim", "run.read"),
            pool.submit(failure_of, sidecar.admin.DeleteTeam, pb.DeleteTeamRequest(name="off")),
        ]
        assert decisions(sidecar) == known
        # Answered while the calls that need the frozen server are still waiting for it.
        assert outage == "stopped" or not any(call.done() for call in waiting)
        eventually(lambda: sidecar.healthz()["database"]["error"])
        for code, message in (call.result() for call in waiting):
            assert code == "UNAVAILABLE" and message.startswith("the database is unavailable")
            assert not any(word in message for word in (PASSWORD, "127.0.0.1", "pdp_runtime", "SELECT"))
        assert decisions(sidecar) == known and sidecar.http("/readyz")[0] == 200
    postgres.sql("UPDATE teams SET rpm = 6")
    eventually(lambda: decisions(sidecar)[1] == 6 and not sidecar.healthz()["database"]["error"])
    assert authorize(sidecar, "user:kim", "run.read")[0] == "allow"


def test_a_restart_in_an_outage_keeps_what_was_last_read(start, postgres, tmp_path):
    config = {"database": postgres.url(), "stateDir": str(tmp_path / "kept")}
    first = start(**config)
    first.admin.PutTeam(pb.PutTeamRequest(team=pb.Team(name="off", rpm=5, suspended=True)))
    first.admin.UpdateUsageCaps(pb.UpdateUsageCapsRequest(set={"five_hour_pct": 40}))
    for user in ("kim", "lee"):
        first.admin.AddOverride(pb.AddOverrideRequest(scope={"user": user}, suspended=True, until="never"))
    first.admin.RemoveOverride(pb.RemoveOverrideRequest(id=2))
    assert first.cli("overrides", "add", "--team=ml", "--model=small", "--rpm=1", "--until=1h").returncode == 0
    first.stop()
    with postgres.server.stopped():
        second = start(**config)
        assert decisions(second)[:3] == (decision_pb2.REASON_TEAM_SUSPENDED, 5, True)
        allowed = [bool(second.client.allows(team="ml", user=user, model="small")) for user in ("kim", "lee")]
        assert allowed == [False, True] and second.client.team_limits(team="ml").database_unread
        assert start(**config | {"database": f"{postgres.url()}_other"}).client.allows(team="off", model="small")
        [kept] = (tmp_path / "kept").glob("last-read*")
        kept.write_bytes(kept.read_bytes()[:-9])
        assert start(**config).client.allows(team="off", model="small")
    postgres.sql("DELETE FROM teams")
    second.app.refresh()
    assert second.client.allows(team="off", model="small")


def test_a_kind_of_record_that_cannot_be_read_at_a_restart_keeps_what_was_last_read(start, postgres, tmp_path):
    config = {"database": postgres.url(), "stateDir": str(tmp_path / "kept")}
    first = start(**config)
    first.admin.AddOverride(pb.AddOverrideRequest(scope={"user": "kim"}, suspended=True, until="never"))
    first.stop()
    with patch("pdp.store.overrides.read_all", side_effect=Unavailable("it did not answer in time")):
        assert not start(**config).client.allows(team="ml", user="kim", model="small")


def test_after_starting_in_an_outage_no_row_is_used_before_the_contract_passes(start, postgres):
    bind(start(database=postgres.url()).admin, "user:kim", "owner")
    postgres.sql("CREATE TABLE notes (note text)")
    with postgres.server.stopped():
        sidecar, strict = start(database=postgres.url()), start(database=postgres.url(), requireDatabase=True)
        assert (sidecar.http("/readyz")[0], strict.http("/readyz")[0]) == (200, 503)
    for _ in range(2):
        with status("UNAVAILABLE"):
            authorize(sidecar, "user:kim", "run.read")
        sidecar.app.refresh()
    postgres.sql("DROP TABLE notes")
    for each in (sidecar, strict):
        each.app.refresh()
        assert each.http("/readyz")[0] == 200 and authorize(each, "user:kim", "run.read")[0] == "allow"


def test_no_export_log_error_or_probe_holds_a_password_or_token(spawn, postgres):
    """Every password and token of the tests ends in "never-shown"."""
    sidecar = spawn(database=postgres.url(), ttl=0.2, decisionLog="decisions.log", **callers("user:kim"))
    bind(sidecar.admin, "user:kim", "viewer")
    authorize(sidecar, "user:kim", "run.stop")
    shown = [
        sidecar.admin.ExportServingConfig(pb.ExportServingConfigRequest()),
        sidecar.admin.ListAudit(pb.ListAuditRequest()),
        *(
            failure_of(sidecar.admin_as(token_of(who)).ListTeams, pb.ListTeamsRequest())
            for who in ("user:kim", "x")
        ),
    ]
    with postgres.server.stopped():
        # The first error may be the server's farewell. It is a failure to connect that could quote the URL.
        eventually(lambda: re.search("refused|connection failed", sidecar.log_file.read_text()))
        shown += [sidecar.http(path) for path in ("/healthz", "/readyz", "/metrics")]
        shown += [sidecar.decisions.Status(decision_pb2.StatusRequest())]
        shown += [failure_of(bind, sidecar.admin, "user:lee", "viewer")]
    sidecar.stop()
    shown += [sidecar.log_file.read_text(), (sidecar.folder / "decisions.log").read_text()]
    assert "never-shown" not in repr(shown)


def test_a_url_that_does_not_work_is_explained_without_its_password(postgres):
    url = postgres.url()
    postgres.sql(f"REVOKE CONNECT ON DATABASE {postgres.name} FROM PUBLIC")
    for bad, words in [
        (url, "may not connect"),
        (url.replace(PASSWORD, "wrong-never-shown"), "the password was refused"),
        (url + "_absent", "does not exist"),
        (url + "?sslmode=never-shown", "not valid"),
        (url + "?never-shown=1", "not valid"),
        (url + "?port=never-shown", "not valid"),
        (url + "?connect_timeout=never-shown", "not valid"),
        (url + "?row_factory=never-shown", "not valid"),
        (url + "?application_name=never-shown%00", "not valid"),
        (url + "?sslmode=require", "does not offer TLS"),
        (url.replace(PASSWORD, "a@never-shown"), "%40"),
        (url.replace("postgresql", "mysql"), "must be a URL like"),
        (f"host=127.0.0.1 password={PASSWORD}", "must be a URL like"),
    ]:
        result = pdp("db", "check", "--database", bad)
        assert result.returncode and words in result.stderr and "never-shown" not in result.stdout + result.stderr


def test_tls_to_postgres_works_and_a_missing_or_wrong_ca_is_explained(tmp_path):
    def check(ca):
        return pdp("db", "check", "--database", f"{url}?sslmode=verify-full&sslrootcert={ca}")

    authority = Authority(tmp_path)
    with Postgres() as server:
        url = server.create_database().url()
        [(data,)] = server.sql("SHOW data_directory")
        for file in authority.issue("server").values():
            shutil.chown(copy := shutil.copy(file, data), os.stat(data).st_uid)
            os.chmod(copy, 0o600)
        server.sql("ALTER SYSTEM SET ssl = on")
        server.stop()
        server.start()
        assert check(authority.ca).stdout == "The database keeps the contract.\n"
        assert "sslrootcert" in check(tmp_path / "absent.crt").stderr
        assert "certificate was not accepted" in check(Authority(tmp_path, "other").ca).stderr
