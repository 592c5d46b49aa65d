import json

import yaml

from bench import workload
from bench.servers.sidecar import allows_request
from pdp.v1.decision_pb2 import TeamLimitsRequest

POLICIES = 40


def test_every_server_is_given_the_same_allow_lists():
    data = json.loads(workload.opa_data(range(POLICIES)))["teams"]
    documents = list(yaml.safe_load_all(workload.pdp_file(range(POLICIES))))
    assert len(data) == len(documents) == POLICIES
    for number, document in enumerate(documents):
        team, allowed = document["spec"]["subject"]["team"], document["spec"]["rules"][0]["modelAccess"]["allow"]
        cerbos = yaml.safe_load(workload.cerbos_file(number))["resourcePolicy"]
        assert cerbos["resource"] == team
        assert cerbos["rules"][0]["actions"] == list(data[team]) == allowed


def test_a_sidecar_gives_the_expected_answers_and_tells_revisions_apart(start):
    decisions = start(list(yaml.safe_load_all(workload.pdp_file(range(POLICIES), revision=2)))).decisions

    def allows(team, model):
        return decisions.Allows(allows_request(team, model)).allowed

    questions, answers = workload.mixed_questions(POLICIES, 20)
    assert [allows(*question) for question in questions] == answers
    assert answers.count(False) == 5
    last = workload.team(POLICIES - 1)
    assert questions[-1][0] == last
    assert [allows(last, workload.preview(revision)) for revision in (1, 2, 3)] == [False, True, False]
    assert decisions.TeamLimits(TeamLimitsRequest(team=last)).rpm.value == workload.rpm(POLICIES - 1)
