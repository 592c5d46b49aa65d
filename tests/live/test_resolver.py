import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from harness.policies import policy, rate
from harness.waiting import eventually
from pdp.live.last_read import LastRead
from pdp.live.resolver import Resolver
from pdp.store import caps
from pdp.v1 import admin_pb2 as pb
from tests.support import admin

ENV = {"PDP_USAGE_CAP_5H_PCT": "85"}


def set_cap(sidecar, percent):
    return sidecar.admin.UpdateUsageCaps(pb.UpdateUsageCapsRequest(set={"five_hour_pct": percent})).settings


def cap(sidecar):
    return sidecar.client.usage_cap().caps.five_hour.percent


def sql(file, statement):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(statement)


def test_a_write_is_in_force_here_at_once_and_elsewhere_within_the_ttl(start, database_url):
    writer, other = (start(database=database_url, env=ENV, ttl=3000) for _ in range(2))
    set_cap(writer, 80)
    assert (cap(writer), cap(other)) == (80, 85)
    assert other.app.refresh() == 1500
    assert cap(other) == 80
    assert writer.client.status().snapshot == other.client.status().snapshot


def test_a_record_replaces_the_config_entry_whole_and_files_overlay_it(start):
    sidecar = start([policy("p", rate(rpm=9), team="ml")], teams={"ml": {"tpm": 5, "suspended": True}})
    sidecar.admin.PutTeam(pb.PutTeamRequest(team={"name": "ml", "rpm": 1, "tokens_per_day": 7}))
    limits = sidecar.client.team_limits(team="ml")
    assert (limits.rpm.value, limits.HasField("tpm"), limits.tokens_per_day.source) == (9, False, "database")
    assert sidecar.client.allows(team="ml", model="m")
    sidecar.admin.DeleteTeam(pb.DeleteTeamRequest(name="ml"))
    assert sidecar.client.team_limits(team="ml").tpm.source == "config"
    assert not sidecar.client.allows(team="ml", model="m")


def test_no_write_arms_what_the_kill_switch_disarmed(start):
    sidecar = start(env={"PDP_USAGE_CAP": "off"})
    effective = set_cap(sidecar, 10).effective
    assert effective.five_hour.mode == effective.week.mode == 1
    assert sidecar.client.usage_cap(credential="c", readings=[{"window": "five_hour", "rejected": True}])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("UPDATE platform_settings SET document = '{'", "corrupt row in platform_settings"),
        ("""UPDATE platform_settings SET document = '{"week_pct": 101}'""", "corrupt row in platform_settings"),
        ("INSERT INTO teams VALUES ('t', 'many', 1, 1, 1, 1, 1, 0, 1)", "corrupt row in teams"),
        ("INSERT INTO teams VALUES ('t', 1.5, 1, 1, 1, 1, 1, 0, 1)", "corrupt row in teams"),
        ("DROP TABLE teams", "no such table"),
    ],
)
def test_a_failure_keeps_the_last_values_and_shows_in_status(start, tmp_path, caplog, damage, words):
    sidecar = start(database=f"sqlite:///{tmp_path}/d.db", env=ENV, ttl=3000)
    set_cap(sidecar, 80)
    sql(tmp_path / "d.db", damage)
    assert sidecar.app.refresh() == (1500 if "corrupt" in words else 3000)
    assert words in sidecar.client.status().database.error
    sidecar.app.refresh()
    logged = len(caplog.records)
    sidecar.app.refresh()
    assert len(caplog.records) == logged
    assert cap(sidecar) == 80
    assert sidecar.http("/readyz")[0] == 200


DAMAGE = {
    "serving": [
        """INSERT INTO serving_revisions (revision, overrides, actor, comment, created_at)
        VALUES (1, '{"from_a_newer_release": 1}', 'user:kim', '', 0)""",
        "UPDATE serving_active SET revision = 1",
    ],
    "platform_settings": ["INSERT INTO platform_settings VALUES ('usage_caps', '{')"],
    "readings": [
        """INSERT INTO readings (credential, window_name, utilization, rejected, observed_at)
        VALUES ('c', 'five_hour', 0.5, 0, 'soon')"""
    ],
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_kind_of_record_that_cannot_be_read_fails_alone_and_shows(start, tmp_path, kind):
    options = {"database": f"sqlite:///{tmp_path}/d.db", "ttl": 3000, "requireDatabase": True}
    writer, running = start(**options), start(**options)
    for statement in DAMAGE[kind]:
        sql(tmp_path / "d.db", statement)
    writer.admin.PutTeam(pb.PutTeamRequest(team={"name": "ml", "suspended": True}))
    assert running.app.refresh() == 1500
    for sidecar in (running, start(**options)):
        assert sidecar.client.allows(team="ml", model="small").reason == "team_suspended"
        assert sidecar.client.admit(team="other", model="small")
        assert kind in sidecar.client.status().database.error
        assert sidecar.http("/readyz")[0] == 200
        meter = HealthStub(sidecar.channel).Check(HealthCheckRequest(service="pdp.v1.MeterService"))
        assert meter.status == HealthCheckResponse.SERVING


def test_teams_that_have_never_been_read_admit_nobody_but_hold_up_no_other_record(start, tmp_path):
    database = f"sqlite:///{tmp_path}/d.db"
    set_cap(start(database=database, env=ENV), 80)
    sql(tmp_path / "d.db", "INSERT INTO teams VALUES ('t', 'many', 1, 1, 1, 1, 1, 0, 1)")
    sidecar = start(database=database, env=ENV)
    assert cap(sidecar) == 80
    assert sidecar.client.admit(team="t", model="small").http_status == 503


def test_a_corrupt_team_record_keeps_its_last_values_and_holds_up_no_other(start, tmp_path):
    writer, running = (start(database=f"sqlite:///{tmp_path}/d.db", ttl=3000) for _ in range(2))
    writer.admin.PutTeam(pb.PutTeamRequest(team={"name": "t", "rpm": 5}))
    running.app.refresh()
    sql(tmp_path / "d.db", "UPDATE teams SET rpm = 'many'")
    writer.admin.PutTeam(pb.PutTeamRequest(team={"name": "ml", "suspended": True}))
    running.app.refresh()
    assert running.client.allows(team="ml", model="small").reason == "team_suspended"
    assert running.client.team_limits(team="t").rpm.value == 5
    assert running.client.status().database.error.endswith("corrupt row in teams, with name 't'")
    writer.admin.DeleteTeam(pb.DeleteTeamRequest(name="t"))
    running.app.refresh()
    assert not running.client.team_limits(team="t").governed and not running.client.status().database.error


@pytest.mark.parametrize("name", ["web ", "cafe\u0301"])
def test_a_record_under_a_name_that_no_caller_can_have_shows_and_locks_nobody_out(start, database_url, name):
    start(database=database_url).admin.PutTeam(pb.PutTeamRequest(team={"name": "ml", "suspended": True}))
    admin.sql(database_url, f"INSERT INTO teams VALUES ('{name}', 1, 1, 1, true, 1, true, true, 1)")
    sidecar = start(database=database_url)
    assert sidecar.client.admit(team="ml", model="small").reason == "team_suspended"
    assert sidecar.client.admit(team="other", model="small")
    assert sidecar.client.status().database.error.endswith(f"with name {name!r}")


def test_until_the_first_read_the_database_is_tried_again_soon(start, tmp_path):
    (tmp_path / "d.db").write_text("not a database" * 100)
    sidecar = start(database=f"sqlite:///{tmp_path}/d.db", ttl=3000)
    assert sidecar.client.admit(team="ml", model="small").http_status == 503
    state = sidecar.app.state
    another = Resolver(
        state.database, state.holder, state.readings, LastRead(sidecar.folder, "sqlite:///x"), 3000, state.clock
    )
    assert [another.refresh() for _ in range(5)] == [0.5, 1, 2, 4, 4]
    (tmp_path / "d.db").unlink()
    eventually(lambda: sidecar.client.admit(team="ml", model="small"))


def test_before_the_first_read_the_config_and_environment_serve(start, tmp_path):
    (tmp_path / "d.db").write_text("not a database" * 100)
    sidecar = start(database=f"sqlite:///{tmp_path}/d.db", env=ENV, teams={"ml": {"rpm": 5}}, ttl=3000)
    limits = sidecar.client.team_limits(team="ml")
    assert (cap(sidecar), limits.rpm.value, limits.database_unread) == (85, 5, True)
    assert "not a database" in sidecar.healthz()["database"]["error"]
    (tmp_path / "d.db").unlink()
    sidecar.app.refresh()
    assert not sidecar.client.team_limits(team="ml").database_unread
    assert sidecar.client.status().database.error == ""


def test_a_read_in_flight_never_replaces_a_newer_write(start, monkeypatch):
    sidecar, has_read, may_finish, real_read = start(ttl=3000), Event(), Event(), caps.read

    def slow_read(connection):
        old = real_read(connection)
        has_read.set()
        may_finish.wait()
        return old

    monkeypatch.setattr(caps, "read", slow_read)
    with ThreadPoolExecutor() as pool:
        pool.submit(sidecar.app.refresh)
        has_read.wait()
        write = pool.submit(set_cap, sidecar, 80)
        assert sidecar.client.allows(team="ml", model="small")
        may_finish.set()
    assert write.result().overrides.five_hour_pct == cap(sidecar) == 80
