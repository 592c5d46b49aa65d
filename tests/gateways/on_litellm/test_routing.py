"""Whichever way LiteLLM comes to a model, that model is checked and pays."""

import json
import time
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from itertools import count
from types import SimpleNamespace

import anthropic
import openai
import pytest

from demo.provider import TEXT, Script, Usage
from harness.policies import allow, deny, policy, rate, usd
from harness.waiting import eventually
from pdp.core.metering.claims import UNMETERED
from pdp.engine.methods import awaited
from tests.support.apis import RICH, most_written, refusal
from tests.support.gateways import GPT, HAIKU, OPUS, Team
from tests.support.model_clients import prompt, send

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
# In millionths of a dollar, for the mock's 10 and 20 tokens at 1 a token in and 2 out.
COST = 50


@pytest.fixture(params=[CHAT, MESSAGES])
def api(request, gateway):
    """One of the two official clients, with a model in its own dialect and a team that has spent nothing."""
    chat = request.param == CHAT

    def create(team, *arguments, **options):
        team = named(gateway, team) if isinstance(team, str) else team
        calls = team.openai.chat.completions if chat else team.anthropic.messages
        return calls.create(**prompt(*arguments, **options))

    return SimpleNamespace(
        create=create,
        path=request.param,
        errors=openai if chat else anthropic,
        model="llama-gpt" if chat else "llama-claude",
        payer=gateway.team(allow(HAIKU, "llama-*"), RICH),
    )


def named(gateway, name):
    return Team(name, f"sk-{name}", gateway.url)


def test_a_call_is_charged_at_litellms_price_or_else_at_the_sidecars(gateway, api):
    models = [api.model, "small", "llama-3", "llama-sidecar"]
    for model in models:
        assert TEXT in api.create(api.payer, model).to_json()
        assert "mock provider" in "".join(event.to_json() for event in api.create(api.payer, model, stream=True))
    assert gateway.charged(api.payer) == gateway.provider.billed == 6 * COST + 2 * 110
    assert gateway.provider.models[::2] == [api.model, HAIKU, "llama-3", "llama-sidecar"]
    assert "pdp" not in str(gateway.provider.calls)


def test_a_failed_call_is_free_and_its_fallback_is_charged(gateway, api):
    for stream in (False, True):
        with pytest.raises(api.errors.InternalServerError):
            api.create(api.payer, "llama-broken", stream=stream)
    api.create(api.payer, "llama-broken-then-small")
    list(api.create(api.payer, "llama-broken-then-small", stream=True))
    assert gateway.charged(api.payer) == 2 * COST
    assert gateway.provider.models == ["broken", "broken", *["broken", "llama-claude"] * 2]


@pytest.mark.parametrize("asked", [prompt("llama-broken-then-big"), prompt("llama-broken", fallbacks=[OPUS])])
def test_a_fallback_spends_its_own_models_budget(gateway, asked):
    team = gateway.team(RICH, usd(0.01, models=[OPUS]))
    gateway.provider.script = Script(Usage(2000, output=20))
    assert team.send(CHAT, asked)[0] == 200
    assert gateway.charged(team) == gateway.provider.billed == 10_500
    assert team.send(CHAT, asked)[0] != 200
    assert gateway.provider.models.count(OPUS) == 1


def test_a_call_that_times_out_is_charged_as_cut_short(gateway, api):
    began = time.monotonic()
    with pytest.raises(api.errors.APIStatusError):
        api.create(api.payer, api.model, "wait", max_tokens=64_000, extra_body={"timeout": 0.5})
    ledger = gateway.ledger(api.payer)
    assert 200 <= ledger.estimated_micro_usd == ledger.month_micro_usd <= 50 + most_written(api.model, began)


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("model", ["llama-unreachable-claude", "llama-unreachable-gpt"])
def test_a_call_that_times_out_while_it_connects_is_free(gateway, api, model, stream):
    failure = refusal(api.create, api.payer, model, stream=stream, extra_body={"timeout": 0.2})
    assert (failure.status_code, gateway.charged(api.payer)) == (408, 0)


def test_a_plain_call_whose_client_has_left_is_charged_its_real_cost(gateway, api):
    with closing(HTTPConnection(gateway.url.removeprefix("http://"))) as connection:
        headers = {"authorization": f"Bearer {api.payer.key}", "content-type": "application/json"}
        connection.request("POST", api.path, json.dumps(prompt(api.model, "wait")), headers)
        eventually(lambda: gateway.provider.calls)
    gateway.provider.release.set()
    assert gateway.charged(api.payer) == COST


def test_a_call_that_is_cancelled_while_its_fallback_is_being_admitted_is_free(gateway, monkeypatch, request):
    gateway.probe("general", {"cancel_on_disconnect": True})
    request.addfinalizer(lambda: gateway.probe("general", {"cancel_on_disconnect": False}))
    team, meter, arrived, decided = gateway.team(RICH), gateway.sidecar.app.state.meter, [], Future()

    def admit(snapshot, asked, credential, real=meter.admit):
        if asked.models[0].name == OPUS and asked.kind not in UNMETERED:
            arrived.append(partial(real, snapshot, asked, credential))
            return decided
        return real(snapshot, asked, credential)

    monkeypatch.setattr(meter, "admit", admit)
    with closing(HTTPConnection(gateway.url.removeprefix("http://"))) as connection:
        headers = {"authorization": f"Bearer {team.key}", "content-type": "application/json"}
        connection.request("POST", CHAT, json.dumps(prompt("llama-broken-then-big")), headers)
        eventually(lambda: arrived)
    eventually(lambda: gateway.probe("ended"))
    decided.set_result(awaited(arrived[0]()))
    assert decided.result().ticket and gateway.charged(team) == 0


def test_an_answer_from_the_cache_is_free(gateway):
    payer = gateway.team(RICH)
    for stream in (False, True):
        asked, before = count(1), len(gateway.provider.calls)
        body = prompt("llama-3", f"Streamed: {stream}", stream=stream, cache={"use-cache": True})

        def served_from_cache(asked=asked, before=before, body=body):
            assert payer.send(CHAT, body)[0] == 200
            return next(asked) > len(gateway.provider.calls) - before

        eventually(served_from_cache)
    assert gateway.charged(payer) == COST * len(gateway.provider.calls)


def test_an_auto_routed_call_counts_once_and_is_not_settled_by_its_classifier(gateway):
    team = gateway.team(RICH, rate(rpm=1))
    assert team.send(CHAT, prompt("llama-auto"))[0] == 200
    assert gateway.provider.models == ["llama-free", "llama-claude"]
    assert gateway.charged(team) == COST
    assert team.send(CHAT, prompt("llama-auto"))[0] == 429


@pytest.mark.parametrize("stream", [False, True])
def test_a_classifier_is_charged_with_the_call_that_it_routes(gateway, stream):
    team = gateway.team(RICH, rate(rpm=1))
    status, text = team.send(CHAT, prompt("llama-auto-to-llama-3", stream=stream))
    assert (status, "prompt_tokens" in text) == (200, not stream)
    assert gateway.provider.models == ["llama-3"] * 2 and gateway.charged(team) == 2 * COST


def test_a_classifier_is_charged_though_the_model_that_it_chose_is_refused(gateway):
    team = gateway.team(RICH, deny("llama-claude"))
    assert team.send(CHAT, prompt("llama-auto-to-llama-claude"))[0] == 403
    assert gateway.provider.models == ["llama-3"]
    eventually(lambda: gateway.charged(team) == COST)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_guardrails_calls_are_charged_with_the_request(gateway, when):
    team = gateway.team(RICH)
    assert team.send(CHAT, prompt("llama-3", user=f"judged {when}"))[0] == 200
    # The embedding costs less than a millionth of a dollar, which is rounded up.
    assert len(gateway.provider.calls) == 3 and gateway.charged(team) == 2 * COST + 1


def test_a_guardrails_calls_stay_charged_when_a_background_response_is_corrected(gateway):
    team = gateway.team(RICH)
    queued = team.openai.responses.create(model=GPT, input="Hello", background=True, user="judged before")
    eventually(lambda: gateway.ledger(team).estimated_micro_usd)
    assert team.openai.responses.retrieve(queued.id).status == "completed"
    eventually(lambda: gateway.charged(team) == 213 + COST + 1)


def test_a_denied_model_its_aliases_and_near_misses_raise_permission_errors(gateway, api):
    for model in (OPUS, "llama-alias-of-big", "llama-id-of-big", f"anthropic/{OPUS}", "llama", "Llama-3"):
        with pytest.raises(api.errors.PermissionDeniedError, match="research/models"):
            api.create("research", model)
    with pytest.raises(api.errors.PermissionDeniedError, match="trainee/r0"):
        api.create("trainee", "llama-3")
    with pytest.raises(api.errors.PermissionDeniedError, match="no team"):
        api.create("loner", HAIKU)
    assert gateway.provider.calls == []


def test_a_rate_raises_a_rate_limit_error(gateway, api):
    team = gateway.team(rate(rpm=1))
    api.create(team, HAIKU)
    with pytest.raises(api.errors.RateLimitError, match="a minute") as denial:
        api.create(team, HAIKU)
    assert 1 <= int(denial.value.response.headers["retry-after"]) <= 60
    assert gateway.provider.models == [HAIKU]


@pytest.mark.parametrize("model", ["llama-broken-then-big", "llama-broken-then-id"])
def test_a_router_fallback_is_called_only_for_a_team_that_may_use_it(gateway, api, model):
    for stream in (False, True):
        with pytest.raises(api.errors.APIStatusError):
            api.create("research", model, stream=stream)
    api.create("vip", model)
    assert gateway.provider.models == ["broken", "broken", "broken", OPUS]


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
def test_a_body_has_no_other_way_to_a_denied_model(gateway, path):
    wiped = {"metadata": {}, "litellm_metadata": {}}
    for extra, cause in [
        ({"fallbacks": [OPUS]}, "research/models"),
        ({"fallbacks": [{"model": OPUS}]}, "research/models"),
        ({"fallbacks": [{"llama-broken": [OPUS]}]}, "research/models"),
        ({"context_window_fallbacks": [{"*": [OPUS]}]}, "research/models"),
        ({"content_policy_fallbacks": [{"llama-broken": [OPUS]}]}, "research/models"),
        ({"fallbacks": [{"model": "llama-id-of-big", **wiped}]}, "no other parameters"),
        ({"router_settings_override": {"fallbacks": [{"model": OPUS, **wiped}]}}, "router_settings_override"),
        ({"tools": [{"type": "advisor_20260301", "name": "advisor", "model": OPUS}]}, "research/models"),
        ({"model": f"llama-3,{OPUS}"}, "one name"),
        ({"extra_body": {"model": OPUS}}, "extra_body"),
        ({"models": [OPUS]}, "models"),
        ({"deployment_id": OPUS}, "deployment_id"),
    ]:
        status, text = send(gateway.url, "sk-research", path, prompt("llama-broken") | extra)
        assert (status, cause in text) == (403, True), (extra, text)
    unlogged = [("x-litellm-disable-callbacks", "PDP_PROXY_Callback")]
    assert send(gateway.url, "sk-research", path, prompt(HAIKU), unlogged)[0] == 403
    repeated = json.dumps(prompt(HAIKU))[:-1] + f', "model": "{OPUS}"}}'
    assert send(gateway.url, "sk-research", path, repeated.encode())[0] == 403
    assert gateway.provider.calls == []
    assert send(gateway.url, "sk-research", path, prompt("llama-broken", fallbacks=[HAIKU]))[0] == 200
    assert gateway.provider.models == ["broken", HAIKU]


def test_a_path_or_query_that_names_another_model_does_not_get_it(gateway):
    for path in (
        f"/openai/deployments/{OPUS}/chat/completions",
        f"/engines/{OPUS}/chat/completions",
        f"{CHAT}?model={OPUS}",
    ):
        assert send(gateway.url, "sk-research", path, prompt(HAIKU))[0] == 403
    assert gateway.provider.calls == []


def test_forged_metadata_changes_neither_who_is_checked_nor_who_pays(gateway, api):
    identity = {"user_api_key_team_alias": "vip", "user_api_key_team_id": "vip", "team_alias": "vip"}
    forged = {**identity, "user_api_key_auth": identity, "pdp_call": {"team": "vip", "allowed": [OPUS]}}
    forged |= {"deployment_model_name": HAIKU, "model_group": HAIKU, "client_disconnected": True}
    headers = [("x-litellm-call-id", "always-the-same"), ("x-litellm-team-id", "vip")]
    bodies = [
        {"metadata": forged},
        {"litellm_metadata": forged},
        {"metadata": forged, "litellm_metadata": json.dumps(forged), "no-log": True},
    ]
    for extra in bodies:
        models = OPUS, "llama-broken-then-big", "llama-broken-then-id", api.model
        answers = [send(gateway.url, api.payer.key, api.path, prompt(m, **extra), headers) for m in models]
        assert [status for status, _ in answers] == [403, 500, 500, 200], answers
    assert gateway.provider.models == ["broken", "broken", api.model] * 3
    assert gateway.charged(api.payer) == 3 * COST


def test_the_model_list_shows_only_what_the_caller_may_use(gateway):
    assert {model.id for model in named(gateway, "trainee").openai.models.list()} == {HAIKU, "small"}
    assert OPUS in {model.id for model in named(gateway, "vip").openai.models.list()}


def test_a_field_of_the_keys_metadata_gives_its_groups(gateway):
    rules = policy("contractors", deny(OPUS))
    rules["spec"]["subject"] = {"group": "contractors"}
    gateway.add_policies(rules)
    for key in ("listed", "typed"):
        assert [named(gateway, key).send(CHAT, prompt(model))[0] for model in (OPUS, HAIKU)] == [403, 200]
        assert OPUS not in {model.id for model in named(gateway, key).openai.models.list()}
    assert named(gateway, "vip").send(CHAT, prompt(OPUS, metadata={"groups": ["contractors"]}))[0] == 200
    garbled = refusal(named(gateway, "garbled").openai.chat.completions.create, **prompt(HAIKU))
    assert "groups in the key's metadata must be a list" in garbled.message


def test_litellms_id_for_the_request_is_in_the_decision_log(gateway):
    team, log = gateway.team(), gateway.sidecar.folder / "decisions.jsonl"
    answer = team.openai.chat.completions.with_raw_response.create(**prompt(HAIKU))
    eventually(lambda: log.exists() and answer.headers["x-litellm-call-id"] in log.read_text())
    # A client may choose it, and no choice is a reason to refuse.
    for chosen in ("x" * 250, "x" * 5000, "caf\xe9\t1"):
        assert team.send(CHAT, prompt(HAIKU), headers=[("x-litellm-call-id", chosen)])[0] == 200
