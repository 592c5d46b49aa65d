"""Every other method, and each kind of error, through the engine and each way in."""

import json
from concurrent.futures import Future

import pytest

from harness.policies import allow, budget, policy, rate
from harness.sidecars import ANY_PORT, Sidecar, status, write_setup
from pdp.v1 import decision_pb2, meter_pb2, project_pb2
from tests.support.ways import WAYS, Way


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    rules = allow("small"), budget(10, hard=True), rate(rpm=100)
    policies = [policy(f"p{number}", *rules, team=name) for number, name in enumerate(WAYS)]
    config = write_setup(tmp_path_factory.mktemp("ways"), policies, localListen=ANY_PORT)
    sidecar = Sidecar(config, {"PDP_USAGE_CAP_5H_PCT": "80"})
    yield sidecar
    sidecar.stop()


@pytest.fixture(params=WAYS)
def team(request):
    return request.param


@pytest.fixture
def way(sidecar, team):
    return Way(sidecar, team)


def test_a_budget_is_reserved_settled_and_spent(way, team):
    def admit(micro_usd):
        return way.Admit(caller={"team": team}, model="small", estimate={"micro_usd": micro_usd})

    way.Settle(ticket=admit(9000).ticket, used={"micro_usd": 6000})
    refusal = admit(4001)
    assert (refusal.allowed, refusal.http_status) == (False, 402)
    assert refusal.retry_after.ToSeconds() > 0
    assert admit(4000).allowed
    assert way.TeamUsage(team=team).usage.team == team


def test_a_usage_cap_blocks(way, team):
    assert not way.UsageCap(credential=team).blocked
    answer = way.UsageCap(credential=team, readings=[{"window": "five_hour", "utilization": 0.85}])
    assert (answer.blocked, answer.window, answer.caps.five_hour.percent) == (True, "five_hour", 80)


def test_status_and_roles(way):
    assert way.Status().policies == len(WAYS)
    subject = {"type": "SUBJECT_TYPE_USER", "id": "kim"}
    answer = way.Authorize(project="none", subject=subject, permission="run.read")
    assert answer.effect not in (project_pb2.EFFECT_UNSPECIFIED, project_pb2.EFFECT_ALLOW)


def test_errors_have_the_same_status_and_cause(way):
    with status("INVALID_ARGUMENT", "caller.team has a space at one end: 'é%20 '"):
        way.Allows(caller={"team": "é%20 "}, model="small")
    with status("INVALID_ARGUMENT", "max_batch_size is 1000"):
        way.Decide(questions=[decision_pb2.Question()] * 1001)
    with status("NOT_FOUND", "ticket"):
        way.Settle(ticket="nonsense")
    with status("INVALID_ARGUMENT", "team"):
        way.TeamUsage()


def test_an_admit_that_must_wait_returns_at_once_with_a_future(start):
    sidecar = start([policy("p", budget(10, hard=True), team="ml")])
    request = meter_pb2.AdmitRequest(caller={"team": "ml"}, model="m", estimate={"micro_usd": 10_000})
    pending = sidecar.app.engine.metering.Admit(request)
    assert isinstance(pending, Future) and pending.result(60).allowed
    sidecar.app.engine.metering.release(request, pending.result())
    assert Way(sidecar, "engine").Admit(request).allowed


def test_the_log_holds_the_whole_question_and_no_ticket(start, tmp_path):
    file, caller = tmp_path / "log", {"team": "ml", "user": "kim", "groups": ["g"], "key_allow": {"models": ["s*"]}}
    sidecar = start(decisionLog=str(file), models={"small": {"aliases": ["s"]}})
    given = {"credential": "main", "request_id": "r1", "trace_id": "t1", "service_tier": "flex"}
    ticket = Way(sidecar, "engine").Admit(caller=caller, model="s", estimate={"tokens": 7}, **given).ticket
    sidecar.stop()
    line = json.loads(file.read_text())
    assert ticket.rpartition(".")[2] not in file.read_text() and len(line["ticket"]) == 20
    expected = {"team": "ml", "user": "kim", "groups": ["g"], "key_allow": ["s*"], "model": "small", **given}
    expected |= {"asked_model": "s", "estimate": {"tokens": 7, "micro_usd": 0}, "estimate_omits": ["micro_usd"]}
    assert {name: line[name] for name in expected} == expected


def test_a_settle_is_logged_with_its_caller_exactly_when_its_admit_was(start, tmp_path):
    sidecar = start(decisionLog=str(tmp_path / "log"), serving={"decision_log_percent": 50})
    way = Way(sidecar, "engine")
    for _ in range(100):
        way.Settle(ticket=way.Admit(caller={"team": "ml", "user": "kim"}, model="small").ticket, used={"tokens": 3})
    sidecar.stop()
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert 0 < len(lines) < 200
    for admit, settle in zip(lines[::2], lines[1::2], strict=True):
        assert (settle["method"], settle["ticket"], settle["sample_percent"]) == ("Settle", admit["ticket"], 50)
        assert (settle["user"], settle["model"], settle["used"]) == ("kim", "small", {"tokens": 3})
