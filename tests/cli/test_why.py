import json

import pytest

from harness.policies import allow, deny, policy, rate, usd
from pdp.v1 import reports_pb2 as pb
from tests.support.admin import admin_cli, paste, pdp
from tests.support.keys import make_key
from tests.support.reports import admit, lose_lease, spend

TEAM = "R&D's lab"
POLICIES = [
    policy("lab", allow("small", "big"), usd(10, contact="#help"), usd(4, "Day", per="user"), team=TEAM),
    policy("temps", deny("big"), group="temps"),
    policy("slow", rate(rpm=1), team="slow"),
    policy("tokens", rate(tpm=10_000), team="tokens"),
    policy("dash", usd(5), usd(2, models=["big"]), team="-dash"),
    policy("all", usd(100, per="all"), everyone=True),
]


@pytest.fixture
def sidecar(start, clock, tmp_path):
    url = f"sqlite:///{tmp_path}/shared.db"
    price = {"price": {"input": 1, "output": 1}}
    models = {"big": {"aliases": ["b"], **price}, "small": price, "local": {"price": {"input": 0, "output": 0}}}
    config = {"database": url, "groups": {"temps": {}}, "models": models, "env": {"PDP_USAGE_CAP_5H_PCT": "80"}}
    sidecar = start(POLICIES, clock=clock, **config)
    sidecar.url = url
    return sidecar


def why(sidecar, *options, team=TEAM):
    result = pdp("why", *(["--team", team] if team else []), *options, "--server", sidecar.address)
    assert result.returncode == result.stdout.startswith("BLOCKED") or "--json" in options, result
    return result.stdout


def follow(sidecar, advice, word):
    """Run the first of the printed commands that has the word."""
    command = next(line for line in advice.splitlines() if line.startswith("    pdp admin") and word in line)
    paste(sidecar, command)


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


def test_the_sentence_and_the_table_round_an_amount_alike(sidecar):
    ticket = admit(sidecar, 3.724, TEAM, "kim").ticket
    sidecar.client.settle(ticket=ticket, micro_usd=3_724_000)
    sidecar.client.settle(ticket=admit(sidecar, 0.276, TEAM, "kim").ticket, micro_usd=275_900, estimated=True)
    sidecar.app.state.meter.flush()
    said = why(sidecar, "--user", "kim", "--model", "small", "--usd", "1")
    assert "$0.28 is estimated" in said and "$0.27 " not in said


def test_every_limit_that_the_estimate_does_not_fit_has_its_remedy(sidecar):
    spend(sidecar, 3.9, TEAM, "kim")
    for user in ("lee", "sam"):
        spend(sidecar, 3, TEAM, user)
    advice = why(sidecar, "--user", "kim", "--usd", "0.5")
    assert advice.count("overrides add") == 2 and "  And: Raise the daily budget" in advice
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
    assert "overrides add --team slow --rpm 3 --until 2h" in why(sidecar, team="slow")
    spend(sidecar, 100, "big spender")
    follow(sidecar, why(sidecar, team="other"), "--everyone")
    assert admit(sidecar, 1, "other").allowed


def test_a_person_with_no_team_is_looked_up_in_theirs(sidecar):
    spend(sidecar, 4, TEAM, "kim")
    spend(sidecar, 1, "-dash", "kim")
    told = why(sidecar, "--user", "kim", team=None)
    assert (
        told.startswith("BLOCKED (402)")
        and f"This is with --team {TEAM!r}. The user also calls in '-dash'." in told
    )
    assert why(sidecar, "--user", "kim", "--team", "", team=None).startswith("ALLOWED")


def test_with_no_model_one_whose_budget_is_spent_is_named(sidecar):
    spend(sidecar, 2, "-dash", model="big")
    told = why(sidecar, team="-dash")
    assert "is blocked on big, and has room on other models, for a call estimated at up to $3.00." in told
    assert "Blocked on big: The monthly budget of $2.00 for team '-dash' on big has $0.00 left" in told
    models = sidecar.admin.ExplainCaller(pb.ExplainCallerRequest(caller={"team": "-dash"})).models
    assert [each.model for each in models if not each.allowed] == ["big"]


def test_a_model_is_priced_as_a_gateway_would_have_it_priced(sidecar):
    assert "has no price" in why(sidecar, "--model", "unlisted", team="-dash")
    assert why(sidecar, "--model", "unlisted", "--usd", "1", team="-dash").startswith("ALLOWED")
    assert "could never fit" in why(sidecar, "--model", "small", "--tokens", "6000000", team="-dash")
    spend(sidecar, 5, "-dash")
    assert why(sidecar, "--model", "local", team="-dash").startswith("ALLOWED")


def test_a_name_that_nothing_knows_gets_a_warning(sidecar):
    spend(sidecar, 1, TEAM, "kimberly")
    assert "Warning" not in why(sidecar, "--user", "kimberly", "--group", "temps")
    told = why(sidecar, "--user", "kimbrely", "--group", "tmeps", "--tag", "a=b")
    assert "names user 'kimbrely'; did you mean kimberly?" in told and "no tag 'a'" in told
    assert "Warning: The config declares no group 'tmeps'; did you mean temps?" in told
    assert "names team 'slwo'; did you mean slow?" in why(sidecar, team="slwo")
    assert f"is known in {TEAM!r}, and not in team 'slow'" in why(sidecar, "--user", "kimberly", team="slow")


def test_what_the_callers_key_gives_is_not_left_out_silently(sidecar):
    make_key(sidecar, team=TEAM, user="kim", groups=["temps", "undeclared"])
    assert "leaves out what the caller's API keys give: group 'temps'." in why(sidecar, "--user", "kim", team=None)
    assert "Warning" not in why(sidecar, "--user", "kim", "--group", "temps")


def test_a_debt_of_tokens_has_an_end_and_an_override_clears_it(sidecar):
    sidecar.client.settle(ticket=admit(sidecar, 0, "tokens").ticket, tokens=150_000)
    assert not admit(sidecar, 0, "tokens").allowed and sidecar.app.state.meter.flush()
    advice = why(sidecar, team="tokens")
    assert "- Wait until 25 December, 12:15 UTC." in advice and "for good" not in advice
    follow(sidecar, advice, "--tpm")
    assert admit(sidecar, 0, "tokens").allowed


def test_what_would_not_be_enough_is_not_offered(sidecar):
    spend(sidecar, 0.5, "-dash", estimated=True)
    admin_cli(sidecar)("overrides", "add", "--team", "-dash", "--budget-usd", "7", "--until", "1h")
    spend(sidecar, 6.5, "-dash")
    advice = why(sidecar, "--usd", "1", team="-dash")
    assert "overrides add" in advice and "overrides remove" not in advice and "--release" not in advice
    follow(sidecar, why(sidecar, "--usd", "0.5", team="-dash"), "--release-estimated")
    assert admit(sidecar, 0.5, "-dash").allowed


def test_every_suspension_is_told_with_its_end_and_its_reason_and_one_remedy_ends_them_all(sidecar):
    suspend = "overrides", "add", "--suspended", "--user", "kim"
    admin_cli(sidecar)(*suspend, "--until", "2h", "--comment", "Runaway loop")
    admin_cli(sidecar)(*suspend, "--team", TEAM, "--until", "3h")
    advice = why(sidecar, "--user", "kim")
    assert "(override 1) ends on 25 December, 14:00 UTC. It was set by " in advice and ": Runaway loop" in advice
    assert "(override 2) ends on" in advice and "- Wait until 25 December, 15:00 UTC." in advice
    assert advice.count("\n- ") == 2 and advice.count("overrides remove") == 2


def test_a_usage_cap_and_a_teams_record_get_commands_that_work(sidecar):
    sidecar.client.usage_cap(credential="c", readings=[{"window": "five_hour", "utilization": 0.85}])
    follow(sidecar, why(sidecar, "--credential", "c"), "caps set --five-hour 95")
    assert why(sidecar, "--credential", "c").startswith("ALLOWED")
    paste(sidecar, "pdp admin teams set --tokens-per-day 100 -- -dash")
    spend(sidecar, 0, "-dash")
    follow(sidecar, why(sidecar, team="-dash"), "teams set")
    assert why(sidecar, team="-dash").startswith("ALLOWED")


def test_a_stopped_session_is_told_to_start_another(sidecar):
    sidecar.client.settle(ticket=sidecar.client.admit(team="slow", model="small", session="loop").ticket, tokens=1)
    assert sidecar.app.state.meter.flush()
    admin_cli(sidecar)("sessions", "stop", "loop")
    advice = why(sidecar, "--session", "loop", team="slow")
    assert "was stopped" in advice and "- Start a new session.\n  And: Raise the rate of 1 requests" in advice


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
    assert [(each.model, each.allowed) for each in temp.models] == [
        ("big", False),
        ("local", False),
        ("small", True),
    ]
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
