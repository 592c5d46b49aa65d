import json
from functools import partial

from harness.sidecars import status
from pdp.v1 import admin_pb2 as pb
from pdp.v1 import decision_pb2
from tests.support.admin import at_once, audit


def put(sidecar, name="ml", expected_version=None, **fields):
    request = pb.PutTeamRequest(team=pb.Team(name=name, **fields), expected_version=expected_version)
    return sidecar.admin.PutTeam(request).team


def limits(sidecar, team="ml"):
    return sidecar.decisions.TeamLimits(decision_pb2.TeamLimitsRequest(team=team))


def test_a_record_replaces_the_config_entry_at_once_until_it_is_deleted(start, database_url):
    sidecar = start(database=database_url, teams={"ml": {"rpm": 5, "tpm": 50}})
    saved = put(sidecar, rpm=60, budget_milli_usd=1500, budget_on_exceeded="ON_EXCEEDED_WARN", version=9)
    assert (saved.version, saved.quota_on_exceeded) == (1, decision_pb2.ON_EXCEEDED_BLOCK)
    assert sidecar.admin.GetTeam(pb.GetTeamRequest(name="ml")).team == saved
    found = limits(sidecar)
    assert (found.rpm.value, found.rpm.source, found.HasField("tpm")) == (60, "database", False)
    assert (found.budget_micro_usd.value, found.HasField("hard_cap_micro_usd")) == (1_500_000, False)

    put(sidecar, suspended=True)
    question = decision_pb2.AllowsRequest(caller={"team": "ml"}, model="small")
    assert sidecar.decisions.Allows(question).reason == decision_pb2.REASON_TEAM_SUSPENDED

    sidecar.admin.DeleteTeam(pb.DeleteTeamRequest(name="ml"))
    assert (limits(sidecar).rpm.value, limits(sidecar).rpm.source) == (5, "config")
    with status("NOT_FOUND", "'ml'"):
        sidecar.admin.GetTeam(pb.GetTeamRequest(name="ml"))
    with status("NOT_FOUND", "'ml'"):
        sidecar.admin.DeleteTeam(pb.DeleteTeamRequest(name="ml"))
    deleted, changed, created = audit(sidecar.admin, target="team:ml")
    assert (deleted.action, deleted.after, created.before) == ("team.delete", "null", "null")
    assert changed.before == created.after and json.loads(changed.before)["rpm"] == 60


def test_of_writers_that_expect_one_version_exactly_one_wins(start, database_url):
    sidecars = [start(database=database_url) for _ in range(3)]
    for version in (0, 1):
        results = at_once([partial(put, sidecar, expected_version=version, rpm=7) for sidecar in sidecars * 2])
        assert results.count("ABORTED") == 5
    assert len(audit(sidecars[0].admin)) == 2


def test_names_stay_text_and_the_largest_limits_survive(start, database_url):
    sidecar = start(database=database_url)
    for name in ["x'); DROP TABLE teams; --", "100% :name %s", "研究", "n" * 255, "cafe\u0301"]:
        put(sidecar, name, rpm=2**63 - 1, budget_milli_usd=(2**63 - 1) // 1000)
        sidecar.app.refresh()
        assert limits(sidecar, name).rpm.value == 2**63 - 1
    assert sidecar.admin.GetTeam(pb.GetTeamRequest(name="caf\xe9")).team.version == 1


def test_a_bad_record_is_refused_by_field_and_stores_nothing(start, database_url):
    sidecar = start(database=database_url)
    for field, value in [
        *(("name", name) for name in ("", " ml", "a\0b", "n" * 256)),
        ("rpm", 0),
        ("tpm", -1),
        ("tokens_per_day", 0),
        ("budget_milli_usd", 2**63 - 1),
        ("quota_on_exceeded", 7),
        ("budget_on_exceeded", 7),
    ]:
        with status("INVALID_ARGUMENT", f"team.{field}"):
            put(sidecar, **{field: value})
    assert sidecar.admin.ListTeams(pb.ListTeamsRequest()).teams == [] and audit(sidecar.admin) == []
