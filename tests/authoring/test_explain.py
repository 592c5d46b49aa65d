from pathlib import Path

import pytest

from harness.policies import allow, budget, policy, rate
from harness.sidecars import write_setup
from pdp.v1 import admin_pb2
from tests.support.authoring import pdp
from tests.test_decision_cases import documents, each_group, expected

POLICIES = [
    policy("ml", allow("fast", "llama-*"), rate(rpm=5), budget(1500), team="ml"),
    policy("kim", allow("llama-3*", "[bold]"), user="kim"),
]
CONFIG = {"models": {"small": {"aliases": ["fast"]}}, "teams": {"ml": {"rpm": 9, "tpm": 1000}}}


@pytest.fixture
def explain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_setup(".", POLICIES, **CONFIG)
    return lambda *arguments: pdp("explain", "--config", "pdp.yaml", *arguments)


def words(result):
    return [" ".join(line.split()) for line in result.out.splitlines() if line]


@each_group
def test_the_decision_cases(group, tmp_path):
    config = write_setup(tmp_path, documents(group), **group.get("config", {}))
    for case in group.get("allows", []):
        flags = [f"--{name}={case[name]}" for name in ("team", "user", "model") if name in case]
        flags += [f"--key-allow={entry}" for entry in case["key"] or [""]] if "key" in case else []
        result = pdp("explain", "--json", "--config", config, *flags)
        answer = result.json["allows"]
        reason = answer["reason"].removeprefix("REASON_").lower()
        assert (answer["allowed"], reason, answer["model"], answer["denied_by"]) == expected(case), case
        assert result.code == (0 if case["allowed"] else 1)
    for team, wanted in group.get("limits", {}).items():
        answer = pdp("explain", "--json", "--config", config, "--team", team).json["team_limits"]
        found = {
            name.removesuffix("_micro_usd"): [
                int(limit["value"]),
                limit["on_exceeded"].removeprefix("ON_EXCEEDED_").lower(),
                limit["source"],
            ]
            for name, limit in answer.items()
            if isinstance(limit, dict)
        }
        assert {"governed": answer["governed"], **found} == wanted, team


def test_a_decision_shows_every_rule_and_each_limit_its_layer(explain):
    result = explain("--team", "ml", "--user", "kim", "--model", "fast")
    config_line = Path("pdp.yaml").read_text().splitlines().index("  ml:") + 1
    assert words(result)[:-1] == [
        "DENIED: Rule 'kim/r0' does not let user 'kim' in team 'ml' use model 'small'.",
        "'fast' stands for 'small'.",
        "RULE ANSWER ALLOW-LIST LOCATION",
        "kim/r0 denies llama-3*, [bold] policies/p.yaml:33",
        "ml/r0 allows fast, llama-* policies/p.yaml:9",
        "LIMIT VALUE PAST IT FROM",
        "rpm 5 blocks policy:ml/r1 at policies/p.yaml:15, replacing the config's 9",
        f"tpm 1,000 blocks config at pdp.yaml:{config_line}",
        "budget $1.50 warns policy:ml/r2 at policies/p.yaml:19",
    ]


def test_without_a_model_it_lists_those_that_the_caller_may_use(explain):
    assert explain("--team", "ml", "--json").json["models"] == ["llama-*", "small"]
    assert words(explain("--team", "ml", "--user", "kim"))[0] == "Models of user 'kim' in team 'ml': llama-3*"
    assert words(explain("--team", "ml", "--key-allow", "other"))[0] == "Models of team 'ml': none"
    assert words(explain("--team", "ops"))[:3] == [
        "Models of team 'ops': any",
        "No modelAccess rule matches, and ungoverned is allow.",
        "Team 'ops' has no limits.",
    ]


def test_a_sidecar_answers_as_its_files_do_until_the_database_speaks(start):
    sidecar = start(POLICIES, **CONFIG)
    question = "explain", "--team", "ml", "--user", "kim", "--model", "llama-3b"
    offline = pdp(*question, "--json", "--config", sidecar.folder / "pdp.yaml").json
    online = pdp(*question, "--json", "--server", sidecar.address).json
    assert online["allows"] == offline["allows"] and len(online["allows"]["trace"]) == 2
    assert online["team_limits"] == offline["team_limits"] | {"database_unread": False}
    sidecar.admin.PutTeam(admin_pb2.PutTeamRequest(team={"name": "ml", "tpm": 77}))
    sidecar.app.refresh()
    assert words(pdp(*question, "--server", sidecar.address))[-2] == "tpm 77 blocks database"
    assert words(pdp(*question[:3], "--server", sidecar.address))[:2] == [
        "Model rules of team 'ml':",
        "RULE LOCATION",
    ]


def test_no_answer_never_looks_like_a_denial(explain, tmp_path):
    assert explain("--model", "fast").code == 2
    assert explain("--team", " ml").code == explain("--team", "ml", "--model", "").code == 2
    assert explain("--team", "ml", "missing").code == 2
    unreachable = explain("--team", "ml", "--server", f"unix:{tmp_path}/nobody.sock")
    assert unreachable.code == 2 and "cannot reach" in unreachable.err
