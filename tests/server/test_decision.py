from queue import SimpleQueue

import pytest

from harness.policies import allow, budget, policy
from harness.sidecars import status
from pdp import __version__
from pdp.v1 import admin_pb2
from pdp.v1 import decision_pb2 as pb

SMALL = {"caller": {"team": "ml"}, "model": "small"}


def test_a_bad_request_names_its_field(start):
    decisions = start().decisions
    week = {"window": "seven_day"}
    for method, fields, words in [
        ("Allows", {"model": "m"}, "caller needs a team, a user or both"),
        ("Allows", {"caller": {"team": "ml"}}, "model must not be empty"),
        ("Allows", {"caller": {"team": "ml "}, "model": "m"}, "caller.team has a space"),
        ("Allows", {"caller": {"user": "a\nb"}, "model": "m"}, "caller.user has a character"),
        ("Allows", {"caller": {"team": "ml"}, "model": "m" * 256}, "model is longer than 255"),
        ("Allows", {"caller": {"team": "ml", "key_allow": {"models": ["a*b"]}}, "model": "m"}, "caller.key_allow"),
        ("FilterModels", {"models": []}, "caller"),
        ("FilterModels", {"caller": {"team": "ml"}, "models": [""]}, "models must not be empty"),
        ("TeamLimits", {}, "team must not be empty"),
        ("UsageCap", {"readings": [week]}, "credential"),
        ("UsageCap", {"credential": "c", "readings": [{}]}, "readings[0].window"),
        *(
            ("UsageCap", {"credential": "c", "readings": [{**week, "utilization": bad}]}, "is a fraction")
            for bad in (float("nan"), -0.1, 85)
        ),
        (
            "UsageCap",
            {"credential": "c", "readings": [{**week, "resets_at": {"seconds": 2 * 10**12}}]},
            "resets_at",
        ),
    ]:
        with status("INVALID_ARGUMENT", words):
            getattr(decisions, method)(getattr(pb, f"{method}Request")(**fields))


def test_bytes_that_are_no_message_are_invalid(start):
    with status("INVALID_ARGUMENT", "not a valid protobuf"):
        start().channel.unary_unary("/pdp.v1.DecisionService/Allows")(b"\xff\xff")


def test_explain_gives_every_matching_rule_and_leaves_other_answers_alone(start):
    sidecar = start([policy("b", allow("small"), team="ml"), policy("a", allow("x"), allow("*"), user="kim")])
    answer = sidecar.client.allows(team="ml", user="kim", model="small", explain=True)
    trace = [(rule.rule, rule.allows, rule.location.rpartition("/")[2]) for rule in answer.trace]
    assert trace == [("a/r0", False, "p.yaml:23"), ("a/r1", True, "p.yaml:28"), ("b/r0", True, "p.yaml:9")]
    assert sidecar.client.allows(team="ml", user="kim", model="small").trace == ()


def test_filter_keeps_spelling_and_order(start):
    client = start(models={"small": {"aliases": ["s"]}}).client
    assert client.filter_models(team="ml", models=["s", "large", "small", "s"]) == ["s", "small", "s"]


def test_one_bad_question_leaves_the_others_answered(start):
    questions = [{"allows": SMALL}, {}, {"team_limits": {}}, {"usage_cap": {}}]
    answers = start().decisions.Decide(pb.DecideRequest(questions=questions)).answers
    assert [answer.WhichOneof("kind") for answer in answers] == ["allows", "error", "error", "usage_cap"]
    assert (answers[2].error.code, answers[2].error.message) == (3, "team must not be empty")
    assert answers[0].allows.snapshot == answers[3].usage_cap.snapshot


def test_a_batch_is_bounded_by_the_serving_setting(start):
    decisions = start(serving={"max_batch_size": 2}).decisions
    assert len(decisions.Decide(pb.DecideRequest(questions=[{"allows": SMALL}] * 2)).answers) == 2
    with status("INVALID_ARGUMENT", "max_batch_size is 2"):
        decisions.Decide(pb.DecideRequest(questions=[{"allows": SMALL}] * 3))


def test_a_stream_answers_from_the_newest_snapshot_and_outlives_a_bad_question(start):
    sidecar, outbox = start(), SimpleQueue()
    responses = sidecar.decisions.DecideStream(iter(outbox.get, None))

    def ask(**question):
        outbox.put(pb.DecideStreamRequest(question=question))
        return next(responses).answer

    assert ask(allows=SMALL).allows.allowed
    assert ask().error.code == 3
    sidecar.admin.PutTeam(admin_pb2.PutTeamRequest(team={"name": "ml", "suspended": True}))
    assert ask(allows=SMALL).allows.reason == pb.REASON_TEAM_SUSPENDED
    outbox.put(None)
    assert list(responses) == []


def test_status(start, clock):
    found = start(clock=clock, env={"PDP_USAGE_CAP_5H_PCT": "85"}).client.status()
    assert (found.version, found.policies, found.database_kind, found.warnings) == (__version__, 1, "sqlite", [])
    assert found.files.last_success.seconds == found.database.last_success.seconds == clock.time()
    assert found.caps.five_hour == pb.Cap(percent=85, mode=pb.CAP_MODE_SOFT)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"enforces": ["rpm"], "enforcedElsewhere": ["budget", "tpm"]}, "enforcedElsewhere: budget, tpm"),
        ({"enforces": ["budget"]}, "record of team 'ops' declares tpm, which nothing enforces"),
        ({"enforces": ["budget"]}, "nothing enforces usageCap"),
        ({"teams": {"ml": {"budgetMilliUSD": 5}}}, "team 'ml' has no hard cap"),
        ({"teams": {"ops": {"suspended": True}}}, "team 'ops' is not suspended"),
    ],
)
def test_status_warns_of_what_is_held_but_not_enforced_here(start, config, words):
    sidecar = start([policy("p", budget(9), team="ml")], **config)
    sidecar.admin.PutTeam(admin_pb2.PutTeamRequest(team={"name": "ops", "tpm": 1}))
    sidecar.admin.UpdateUsageCaps(admin_pb2.UpdateUsageCapsRequest(set={"week_pct": 50}))
    assert any(words in warning for warning in sidecar.client.status().warnings)
