"""Which calls a rule binds and counts when they leave out the provider, or the user."""

import json

import pytest
import yaml

from harness.policies import allow, deny, policy, save, usd
from harness.waiting import eventually
from pdp.client import ModelUsage
from pdp.units import Units
from pdp.v1.admin_pb2 import AddOverrideRequest
from pdp.v1.reports_pb2 import ListBudgetsRequest
from tests.support.authoring import pdp

PROVIDERS = {
    "openai": {"url": "http://127.0.0.1:1"},
    "eu": {"url": "https://acme.openai.azure.com", "api": "azure", "models": ["prod"]},
}


def spend(client, dollars, **call):
    admission = client.admit(micro_usd=dollars * 10**6, **{"model": "gpt-5", **call})
    if admission:
        client.settle(ticket=admission.ticket, micro_usd=dollars * 10**6)
    return bool(admission)


def test_a_deny_of_a_host_binds_the_provider_that_the_gateway_names(start):
    client = start([policy("p", deny("openai/*"), team="ml")]).client
    assert client.admit(team="ml", model="gpt-5", provider="api.openai.com").http_status == 403
    assert client.admit(team="ml", model="gpt-5", provider="azure")


@pytest.mark.parametrize("entry", ["azure/gpt-5", "azure/gpt-*", "azure/*"])
def test_a_rule_on_a_hosts_model_binds_the_deployments_that_stand_for_it(start, entry):
    policies = [policy("p", deny(entry), team="ml"), policy("q", usd(5, models=[entry]), team="web")]
    client = start(policies, models={"prod": {"pricedAs": "gpt-5"}}).client
    calls = {"model": "prod"}, {"model": "smart", "stands_for": {"smart": ["azure/dep1", "gpt-5"]}}
    assert [spend(client, 1, team="ml", provider="azure", **call) for call in calls] == [False, False]
    assert [spend(client, 3, team="web", provider="azure", **call) for call in calls] == [True, False]
    assert spend(client, 1, team="ml", provider="openai", model="prod")


@pytest.mark.parametrize(
    ("model", "provider"), [("gpt-5", "openai"), ("gpt-5", "claude-proxy"), ("qwen3", "llamacpp"), ("own", "llama")]
)
def test_only_a_prefix_with_a_slash_names_a_provider(start, model, provider):
    models = ["op*", "claude-*", "llama*"]
    policies = [
        policy("p", deny(*models), team="ml"),
        policy("q", usd(1, models=models), team="ml"),
        policy("r", deny(f"{provider}/{model[:2]}*"), team="web"),
        policy("s", usd(1, models=[f"{provider}/*"]), team="ops"),
    ]
    client = start(policies).client
    allowed = [spend(client, 2, team=team, model=model, provider=provider) for team in ("ml", "web", "ops")]
    assert allowed == [True, False, False]


def test_a_model_that_admit_was_not_told_of_counts_as_the_one_that_answered(start):
    sidecar = start([policy("p", usd(5, models=["gpt-5-mini"]), team="ml")])
    client, side = sidecar.client, ModelUsage("cheap", micro_usd=10**6, answered_model="gpt-5-mini-2025-08-07")
    client.settle(
        ticket=client.admit(team="ml", model="gpt-5", micro_usd=1).ticket, micro_usd=1, other_models=[side]
    )
    assert sidecar.app.state.meter.flush()
    save(sidecar.folder / "policies" / "late.yaml", policy("late", usd(5, "Day", models=["gpt-5-mini"]), team="ml"))
    eventually(lambda: [each.used for each in client.standing(team="ml", model="gpt-5-mini").limits] == [10**6] * 2)


@pytest.mark.parametrize("estimated", [False, True])
def test_such_a_model_with_no_price_is_not_charged_the_calls_reservation(start, estimated):
    client = start([policy("p", usd(100), team="ml")]).client
    guard = ModelUsage("guard", input_tokens=50, output_tokens=2, provider="hosted_vllm")
    ticket = client.admit(team="ml", model="claude-opus-4-5", input_tokens=1000, output_tokens=32_000).ticket
    used = {"input_tokens": 1000, "output_tokens": 20, "other_models": [guard]}
    assert client.settle(ticket=ticket, estimated=estimated, **used) == 5500


def test_a_late_budget_on_a_host_counts_only_what_that_provider_served(start):
    sidecar = start([policy("p", allow("*"), team="ml")])
    client = sidecar.client
    assert spend(client, 3, team="ml", provider="openai") and spend(client, 4, team="ml", provider="azure")
    save(sidecar.folder / "policies" / "late.yaml", policy("late", usd(5, models=["openai/*"]), team="ml"))

    def used():
        return [each.used for each in client.standing(team="ml", model="openai/gpt-5").limits]

    eventually(lambda: used() == [3 * 10**6])
    assert not spend(client, 3, team="ml", provider="openai")
    assert spend(client, 3, team="ml", provider="azure")


def test_a_late_budget_on_a_model_counts_the_calls_whose_name_stood_for_it_then(start, database_url):
    sidecar = start([policy("p", allow("*"), team="ml")], database=database_url, tags={"repo": {}})
    client, smart = sidecar.client, {"team": "ml", "model": "smart", "tags": {"repo": "shop"}}
    assert spend(client, 3, **smart, stands_for={"smart": ["bedrock/claude-opus-4-5", "x" * 255]})
    assert spend(client, 4, **smart, stands_for={"smart": ["gpt-5"]})
    many = {"smart": [f"{number}" + "é" * 250 for number in range(200)]}
    assert spend(client, 1, **smart, stands_for=many) and sidecar.app.state.meter.flush()
    save(sidecar.folder / "policies" / "late.yaml", policy("late", usd(5, models=["claude-opus-4-5"]), team="ml"))

    opus = {"team": "ml", "model": "claude-opus-4-5"}
    eventually(lambda: [each.used for each in client.standing(**opus).limits] == [3 * 10**6])
    assert not spend(client, 3, **opus)
    [budget] = json.loads(sidecar.cli("usage", "budgets", "--json").stdout)
    assert int(budget["daily_pace"]) > 0
    assert "stands for" not in sidecar.cli("usage", "report", "--focus").stdout


def test_explain_and_diff_know_where_the_gateway_sends_a_model(tmp_path):
    def side(name, *rules, providers=PROVIDERS):
        save(tmp_path / name / "pdp.yaml", {"policies": "p.yaml", "providers": providers})
        save(tmp_path / name / "p.yaml", policy("p", allow("gpt-*", "prod"), *rules, team="ml"))
        return tmp_path / name

    free, bound = side("free"), side("bound", deny("openai/gpt-5", "azure/*"))
    moved = PROVIDERS | {"ours": {"url": "http://127.0.0.1:1", "api": "openai", "models": ["gpt-5"]}}
    for model, status in (("gpt-5", 1), ("prod", 1), ("gpt-5-mini", 0)):
        assert pdp("explain", bound, "--team", "ml", "--model", model).code == status
    assert pdp("validate", "--strict", side("plain", deny("openai/gpt-5"))).code == 0
    gains = pdp("diff", bound, free, "--fail-on-widen")
    assert gains.code == 1 and "gpt-5" in gains.out and "prod" in gains.out
    rerouted = side("moved", deny("openai/gpt-5", "azure/*"), providers=moved)
    assert pdp("diff", bound, rerouted, "--fail-on-widen").code == 1


def test_callers_with_no_user_cannot_spend_what_another_teams_have(start):
    everyone = policy("all", usd(50, "Day", per="user", default=True), everyone=True)
    sidecar = start([everyone, policy("web", usd(80, "Day", per="user"), team="web")])
    client = sidecar.client
    assert spend(client, 50, team="web") and not spend(client, 1, team="web")
    assert spend(client, 50, team="ops") and not spend(client, 1, team="ops")
    assert spend(client, 50, team="web", user="kim") and not spend(client, 1, team="ops", user="kim")
    assert "in rule all/r0" in pdp("why", "--server", sidecar.address, "--team", "web", "--usd", "1").out


@pytest.mark.parametrize(
    ("models", "model", "provider"),
    [
        (["mistral*", "mistral/*"], "codestral-latest", "mistral"),
        (["o*", "openai/*"], "gpt-5", "openai"),
        (["o*", "openai/gpt-5"], "gpt-5", "openai"),
        (["anthropic/*", "openrouter/anthropic/claude-opus-4-5"], "openrouter/anthropic/claude-opus-4-5", ""),
    ],
)
def test_a_shorter_prefix_does_not_take_a_hosts_entry_out_of_a_limit(start, models, model, provider):
    client = start([policy("p", usd(1, models=models), team="ml")]).client
    assert not spend(client, 5, team="ml", model=model, provider=provider)


def test_a_fallback_with_names_of_its_own_is_not_taken_for_the_first_models_provider(start):
    client = start([policy("p", deny("azure/gpt-5"), team="ml")]).client
    call = {
        "team": "ml",
        "model": "gpt-4o",
        "provider": "azure",
        "other_models": [ModelUsage("big", fallback=True)],
    }
    assert client.admit(**call, stands_for={"big": ["openai/gpt-5", "gpt-5"]})
    assert not client.admit(**call, stands_for={"big": ["openai/gpt-5", "azure/gpt-5"]})
    assert not client.admit(**call, stands_for={"big": ["gpt-5"]})


def test_why_shows_the_rule_that_binds_through_the_provider(start):
    sidecar = start([policy("p", deny("azure/*"), team="ml")])
    asked = "why", "--server", sidecar.address, "--team", "ml", "--model", "gpt-5", "--provider", "azure", "--json"
    assert json.loads(pdp(*asked).out)["access"]["allowed"] is False


def test_callers_with_no_user_are_listed_under_their_groups_budget(start):
    everyone = policy("all", usd(20, per="user", default=True), everyone=True)
    sidecar = start([everyone, policy("g", usd(5000, per="user"), group="power")], groups={"power": {}})
    assert spend(sidecar.client, 300, team="web", groups=["power"]) and sidecar.app.state.meter.flush()
    [budget] = sidecar.admin.ListBudgets(ListBudgetsRequest()).budgets
    assert (budget.standing.value, budget.standing.used) == (5000 * 10**6, 300 * 10**6)


@pytest.mark.parametrize("kind", ["team", "user"])
@pytest.mark.parametrize("is_ruled", [False, True])
def test_an_override_never_adds_a_second_spelling_of_a_name(start, database_url, kind, is_ruled):
    named = [policy("q", allow("*"), **{kind: "bot"})] * is_ruled
    sidecar = start([policy("p", usd(50, per=kind), everyone=True), *named], database=database_url)
    caller = {"team": "ml", kind: "bot"}
    assert spend(sidecar.client, 40, **caller) and sidecar.app.state.meter.flush()
    refused = sidecar.cli("overrides", "add", f"--{kind}=Bot", "--budget-usd=45", "--until=1h")
    assert refused.returncode == 2 and f"is known as {kind} 'bot'" in refused.stderr
    assert not spend(sidecar.client, 20, **caller)
    sidecar.admin.AddOverride(AddOverrideRequest(scope={kind: "Bot"}, suspended=True, until="1h"))
    assert sidecar.cli("overrides", "add", f"--{kind}=bot", "--rpm=10", "--until=1h").returncode == 0
    assert sidecar.client.admit(model="gpt-5", **caller).http_status == 403


def used_by(sidecar, **call):
    assert sidecar.app.state.meter.flush()
    return [
        each.used / 10**6 for each in sidecar.client.standing(**{"team": "ml", "model": "gpt-5", **call}).limits
    ]


def estimated(sidecar, dollars, **call):
    ticket = sidecar.client.admit(team="ml", model="gpt-5", micro_usd=dollars * 10**6, **call).ticket
    sidecar.client.settle(ticket=ticket, micro_usd=dollars * 10**6, estimated=True, reference="later")
    assert sidecar.app.state.meter.flush()


def test_a_member_who_joins_at_a_restart_brings_no_earlier_spend(start, tmp_path):
    pool = [policy("g", usd(50, per="all"), group="g")]
    config = {"database": f"sqlite:///{tmp_path}/pdp.db", "stateDir": str(tmp_path / "kept")}
    before = start(pool, groups={"g": {"users": ["lee"]}}, **config)
    assert spend(before.client, 1, team="ml", user="lee") and spend(before.client, 80, team="ml", user="kim")
    estimated(before, 1, user="kim")
    before.stop()
    after = start(pool, groups={"g": {"users": ["lee", "kim"]}}, **config)
    assert after.client.correct(reference="later", micro_usd=10**6)
    assert used_by(after, user="lee") == [1] and spend(after.client, 1, team="ml", user="lee")


def test_a_correction_reaches_the_new_budget_of_a_group_that_has_gained_a_member(start):
    sidecar = start([policy("p", allow("*"), team="ml")], groups={"g": {"users": ["kim"]}})
    estimated(sidecar, 40, user="kim")
    config = yaml.safe_load((sidecar.folder / "pdp.yaml").read_text())
    save(sidecar.folder / "pdp.yaml", config | {"groups": {"g": {"users": ["kim", "lee"]}}})
    save(sidecar.folder / "policies" / "late.yaml", policy("g", usd(50, per="all"), group="g"))
    eventually(lambda: used_by(sidecar, user="lee"))
    assert spend(sidecar.client, 1, team="ml", user="kim") and used_by(sidecar, user="kim") == [41]
    assert sidecar.client.correct(reference="later", micro_usd=10**6)
    eventually(lambda: used_by(sidecar, user="kim") == [2])


def test_a_call_that_lapses_after_its_model_reported_usage_is_not_charged_to_a_fallback(start, clock):
    prices = {"a": {"price": {"input": 3, "output": 0}}, "b": {"price": {"input": 5, "output": 0}}}
    sidecar = start(
        [policy("p", usd(50, models=["a"]), usd(50, models=["b"]), team="ml")], models=prices, clock=clock
    )
    call = {"input_tokens": 10**6, "other_models": [ModelUsage("b", fallback=True, input_tokens=10**6)]}
    ticket = sidecar.client.admit(team="ml", model="a", lapse_after=5, **call).ticket
    assert sidecar.client.extend(ticket=ticket, reported=Units(input_tokens=10**6), **call)
    clock.advance(6)
    eventually(lambda: [used_by(sidecar, model=model) for model in "ab"] == [[3], [0]])
