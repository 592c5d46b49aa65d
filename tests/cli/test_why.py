import json
import shlex

import pytest

from harness.policies import allow, deny, policy, rate, usd
from pdp.v1 import reports_pb2 as pb
from tests.support.admin import admin_cli, pdp
from tests.support.reports import admit, lose_lease, spend

TEAM = "R&D's lab"
POLICIES = [
    policy("lab", allow("small", "big"), usd(10, contact="#help"), usd(4, "Day", per="user"), team=TEAM),
    policy("temps", deny("big"), group="temps"),
    policy("slow", rate(rpm=1), team="slow"),
    policy("all", usd(100, per="all"), everyone=True),
]


@pytest.fixture
def sidecar(start, clock, tmp_path):
    url = f"sqlite:///{tmp_path}/shared.db"
    sidecar = start(POLICIES, clock=clock, database=url, groups={"temps": {}}, models={"big": {"aliases": ["b"]}})
    sidecar.url = url
    return sidecar


def why(sidecar, *options, team=TEAM):
    result = pdp("why", "--team", team, *options, "--server", sidecar.address)
    assert result.returncode == result.stdout.startswith("BLOCKED") or "--json" in options, result
    return result.stdout


def follow(sidecar, advice, word):
    """Run the first of the printed commands that has the word."""
    command = next(line for line in advice.splitlines() if line.startswith("    pdp admin") and word in line)
    admin_cli(sidecar)(*shlex.split(command)[2:])


def test_the_first_line_is_what_admit_says_and_asking_takes_nothing(sidecar):
    spend(sidecar, 3.88, TEAM, "kim")
    kim = "--user", "kim", "--model", "small"
    allowed = why(sidecar, *kim)
    assert allowed.splitlines()[0].endswith("may use model 'small', for a call estimated at up to $0.12.")
    assert why(sidecar, *kim, "--usd", "0.12").splitlines()[0] == allowed.splitlines()[0]
    assert why(sidecar, *kim) == allowed
    blocked = why(sidecar, *kim, "--usd", "0.40")
    assert blocked.splitlines()[0] == f"BLOCKED (402): {admit(sidecar, 0.4, TEAM, 'kim').message}"
    assert "97%" in blocked and "policies/p.yaml:" in blocked
    follow(sidecar, blocked, "overrides add")
    assert admit(sidecar, 0.4, TEAM, "kim").allowed


def test_every_limit_that_the_estimate_does_not_fit_has_its_remedy(sidecar):
    spend(sidecar, 3.9, TEAM, "kim")
    for user in ("lee", "sam"):
        spend(sidecar, 3, TEAM, user)
    advice = why(sidecar, "--user", "kim", "--usd", "0.5")
    assert advice.count("overrides add") == 2
    for period in ("day", "month"):
        follow(sidecar, advice, f"--period {period}")
    assert admit(sidecar, 0.5, TEAM, "kim").allowed


def test_forfeits_and_estimates_show_apart_with_the_commands_that_release_them(sidecar):
    spend(sidecar, 1, TEAM, "kim")
    spend(sidecar, 2, TEAM, "lee", estimated=True)
    lose_lease(sidecar.url, 7, TEAM.replace("'", "''"))
    advice = why(sidecar, "--user", "kim")
    [line] = [line for line in advice.splitlines() if line.startswith("monthly budget of $10.00")]
    assert "█▓▓xxxxxxx 100%" in line and line.split("100%")[1].split()[:3] == ["$3.00", "$2.00", "$7.00"]
    assert "█▓▓xxxxxxx 100%" in admin_cli(sidecar)("usage")
    follow(sidecar, advice, "--release-forfeited")
    follow(sidecar, advice, "--release-estimated")
    assert admit(sidecar, 3, TEAM, "kim").allowed and admit(sidecar, 4, TEAM, "lee").allowed


def test_each_kind_of_block_names_what_lifts_it(sidecar):
    denied = why(sidecar, "--model", "b", "--group", "temps")
    assert "'b' stands for 'big'" in denied and "Let rule temps/r0 allow model 'big', at " in denied
    for suspending in (("teams", "set", TEAM), ("overrides", "add", "--user", "kim", "--until", "1h")):
        admin_cli(sidecar)(*suspending, "--suspended")
        follow(sidecar, why(sidecar, "--user", "kim"), "")
        assert why(sidecar, "--user", "kim").startswith("ALLOWED")
    spend(sidecar, 0, "slow")
    assert "overrides add --team slow --rpm 2 --until 2h" in why(sidecar, team="slow")
    spend(sidecar, 100, "big spender")
    follow(sidecar, why(sidecar, team="other"), "--everyone")
    assert admit(sidecar, 1, "other").allowed


def test_the_admin_api_gives_the_same_answer_and_more(sidecar):
    spend(sidecar, 4, TEAM, "kim", "small")
    printed = json.loads(why(sidecar, "--user", "kim", "--model", "big", "--json"))
    caller = {"team": TEAM, "user": "kim", "groups": []}
    found = sidecar.admin.ExplainCaller(pb.ExplainCallerRequest(caller=caller, model="big"))
    assert (found.answer, [remedy.command for remedy in found.remedies]) == (
        printed["answer"],
        [remedy["command"] for remedy in printed["remedies"]],
    )
    forecasts = {limit.standing.value // 10**6: limit.runs_out_on for limit in found.limits}
    assert forecasts == {4: "2026-12-25", 10: "2026-12-27", 100: ""}
    temp = sidecar.admin.ExplainCaller(pb.ExplainCallerRequest(caller=caller | {"groups": ["temps"]}))
    assert [(each.model, each.allowed) for each in temp.models] == [("big", False), ("small", True)]
    assert not temp.unknown_team
    assert sidecar.admin.ExplainCaller(pb.ExplainCallerRequest(caller={"team": "typo"})).unknown_team


def test_a_question_that_cannot_be_answered_does_not_look_like_a_block(sidecar):
    for options, words in (
        (["--server", sidecar.address], "give --team"),
        (["--server", sidecar.address, "--team", "a", "--usd", "lots"], "--usd must be dollars"),
        (["--server", sidecar.admin_address, "--team", "a"], "separate listeners"),
        (["--server", f"unix:{sidecar.folder}/none", "--team", "a"], "cannot reach"),
        (["--server", sidecar.address, "--team", "a", "--tls-ca", f"{sidecar.folder}/none"], "cannot be read"),
    ):
        result = pdp("why", *options)
        assert result.returncode == 2 and words in result.stderr
