"""Through the real LiteLLM proxy, on the files of deploy/litellm. It starts slowly, so the tests share one."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import count
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import anthropic
import openai
import pytest
import yaml

from demo.provider import TEXT, Provider
from harness import litellm_proxy
from harness.policies import allow, budget, policy, rate
from harness.sidecars import Sidecar, write_setup
from harness.waiting import eventually
from tests.support.model_clients import anthropic_client, openai_client, prompt, send

# The first test may have to install LiteLLM.
pytestmark = pytest.mark.timeout(1200)

SMALL, BIG = "claude-haiku-4-5", "claude-opus-4-6"
CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
# Each of these teams has one test to itself, so its ledger shows that test's charges.
PAYERS = [f"payer{number}" for number in range(40)]
# In millionths of a dollar, at 1 a token in and 2 out: the mock's 10 and 20 tokens, and a prompt's 8 and 100.
COST, ESTIMATE = 50, 208


def configure(provider):
    config = litellm_proxy.example_config(provider)
    claude, _, llama = (entry["litellm_params"] for entry in config["model_list"])
    prices = {key: value for key, value in llama.items() if "cost" in key}
    more = {
        "llama-claude": {**claude, **prices, "model": "anthropic/llama-claude"},
        "llama-gpt": {**llama, "model": "openai/llama-gpt"},
        "llama-unpriced": {"model": "hosted_vllm/llama-unpriced", "api_base": llama["api_base"]},
        "llama-auto": {
            "model": "auto_router/complexity_router",
            "complexity_router_default_model": "llama-claude",
            "complexity_router_config": {
                "tiers": dict.fromkeys(["SIMPLE", "MEDIUM", "COMPLEX", "REASONING"], "llama-claude"),
                "classifier_type": "llm",
                "classifier_llm_config": {"model": "llama-free", "timeout_ms": 60_000},
            },
        },
        "llama-free": {**llama, **dict.fromkeys(prices, 0), "model": "hosted_vllm/llama-free"},
        **{
            f"llama-broken{suffix}": {**claude, **prices, "model": "anthropic/broken"}
            for suffix in ("", "-then-big", "-then-id", "-then-small")
        },
    }
    config["model_list"][1]["model_info"] = {"id": "llama-id-of-big"}
    config["model_list"] += [{"model_name": name, "litellm_params": params} for name, params in more.items()]
    config["litellm_settings"] |= {"cache": True, "cache_params": {"type": "local", "mode": "default_off"}}
    config["router_settings"] = {
        "num_retries": 0,
        "disable_cooldowns": True,
        "model_group_alias": {"llama-alias-of-big": BIG, "small": SMALL},
        "fallbacks": [
            {"llama-broken-then-big": [BIG]},
            {"llama-broken-then-id": ["llama-id-of-big"]},
            {"llama-broken-then-small": [BIG, "llama-claude"]},
        ],
    }
    return config


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    folder, often = tmp_path_factory.mktemp("litellm"), {"renewInterval": "1s"}
    policies = [
        yaml.safe_load((litellm_proxy.EXAMPLE / "policies/research.yaml").read_text()),
        policy("vip", allow("*"), team="vip"),
        policy("slow", allow("*"), rate(rpm=1), team="slow"),
        policy("wordy", allow("*"), rate(tpm=50), team="wordy"),
        policy("capped", allow("*"), budget(1, hard=True, **often), team="capped"),
        policy("warned", allow("*"), budget(1), team="warned"),
        policy("routed", allow("*"), team="routed"),
        policy("trainee", allow(SMALL), user="trainee"),
        *(policy(team, allow(SMALL, "llama-*"), budget(10**6, **often), team=team) for team in PAYERS),
    ]
    keys = {
        f"sk-{team}": {"team_alias": team}
        for team in ["vip", "slow", "wordy", "capped", "warned", "routed", *PAYERS]
    }
    keys["sk-research"] = {"team_alias": "research", "team_id": "vip", "user_id": "kim"}
    keys["sk-trainee"] = {"team_id": "research", "user_id": "trainee"}
    keys["sk-loner"] = {"user_id": "lee"}
    with TemporaryDirectory() as sockets, Provider() as provider:
        address = f"unix:{sockets}/pdp.sock"
        example = yaml.safe_load((litellm_proxy.EXAMPLE / "pdp.yaml").read_text())
        setup = write_setup(folder, policies, listen=address, enforces=example["enforces"], ungoverned="deny")
        gateway = SimpleNamespace(provider=provider, setup=setup, sidecar=Sidecar(setup), payers=iter(PAYERS))
        gateway.env = {"PDP_LITELLM_ADDRESS": address, "PDP_LITELLM_TIMEOUT": "60"}
        try:
            with litellm_proxy.proxy(folder, configure(provider), keys, **gateway.env) as gateway.url:
                yield gateway
        finally:
            gateway.sidecar.stop()


@pytest.fixture
def gateway(_shared):
    _shared.provider.calls.clear()
    _shared.provider.release.clear()
    yield _shared
    _shared.provider.release.set()


@pytest.fixture(params=[CHAT, MESSAGES])
def api(request, gateway):
    """One of the two official clients, with a model in its own dialect and a team that has spent nothing."""
    chat = request.param == CHAT

    def create(team, *arguments, **options):
        if chat:
            calls = openai_client(gateway.url, f"sk-{team}").chat.completions
        else:
            calls = anthropic_client(gateway.url, f"sk-{team}").messages
        return calls.create(**prompt(*arguments, **options))

    return SimpleNamespace(
        create=create,
        path=request.param,
        errors=openai if chat else anthropic,
        model="llama-gpt" if chat else "llama-claude",
        payer=next(gateway.payers),
    )


def assert_charged(gateway, team, micro_usd):
    """With no ticket open nothing more can be charged, so the ledger only has to catch up."""
    eventually(lambda: gateway.sidecar.app.state.meter.open_tickets == 0)
    ledger = gateway.sidecar.client.team_usage
    eventually(lambda: ledger(team=team).month_micro_usd >= micro_usd)
    assert ledger(team=team).month_micro_usd == micro_usd


@contextmanager
def leaving(gateway, api, body):
    with closing(HTTPConnection(gateway.url.removeprefix("http://"))) as connection:
        headers = {"authorization": f"Bearer sk-{api.payer}", "content-type": "application/json"}
        connection.request("POST", api.path, json.dumps(body), headers)
        yield


def test_plain_and_streamed_calls_arrive_and_are_charged_once_at_real_cost(gateway, api):
    assert TEXT in api.create(api.payer, api.model).to_json()
    assert_charged(gateway, api.payer, COST)
    assert "mock provider" in "".join(event.to_json() for event in api.create(api.payer, api.model, stream=True))
    assert_charged(gateway, api.payer, 2 * COST)
    # LiteLLM's own price for this model is 1 in and 5 out.
    api.create(api.payer, "small")
    list(api.create(api.payer, "llama-3", stream=True))
    assert_charged(gateway, api.payer, 3 * COST + 110)
    assert gateway.provider.models == [api.model, api.model, SMALL, "llama-3"]
    assert "pdp" not in str(gateway.provider.calls)


def test_a_failed_call_is_free_and_its_fallback_is_charged(gateway, api):
    for stream in (False, True):
        with pytest.raises(api.errors.InternalServerError):
            api.create(api.payer, "llama-broken", stream=stream)
    api.create(api.payer, "llama-broken-then-small")
    list(api.create(api.payer, "llama-broken-then-small", stream=True))
    assert_charged(gateway, api.payer, 2 * COST)
    assert gateway.provider.models == ["broken", "broken", *["broken", "llama-claude"] * 2]


@pytest.mark.parametrize("model", ["llama-claude", "llama-3"])
def test_abandoned_broken_and_timed_out_calls_are_charged_once_at_the_estimate(gateway, api, model):
    with api.create(api.payer, model, "wait", stream=True) as stream:
        next(stream)
    assert_charged(gateway, api.payer, ESTIMATE)
    with pytest.raises(api.errors.APIStatusError):
        api.create(api.payer, model, "wait", extra_body={"timeout": 0.5})
    assert_charged(gateway, api.payer, 2 * ESTIMATE)
    with api.create(api.payer, model, "break", stream=True) as stream:
        next(stream)
        gateway.provider.release.set()
        with pytest.raises(api.errors.APIError):
            list(stream)
    assert_charged(gateway, api.payer, 3 * ESTIMATE)


def test_a_plain_call_whose_client_has_left_is_charged_its_real_cost(gateway, api):
    with leaving(gateway, api, prompt(api.model, "wait")):
        eventually(lambda: gateway.provider.calls)
    gateway.provider.release.set()
    assert_charged(gateway, api.payer, COST)


def test_responses_embeddings_and_completions_are_checked_and_charged(gateway):
    payer = next(gateway.payers)
    client = openai_client(gateway.url, f"sk-{payer}")
    for calls in (client.responses, client.embeddings):
        calls.create(model="llama-gpt", input="Hello")
        with pytest.raises(openai.PermissionDeniedError):
            calls.create(model=BIG, input="Hello")
    list(client.responses.create(model="llama-gpt", input="Hello", stream=True))
    assert send(gateway.url, f"sk-{payer}", "/v1/completions", {"model": "llama-claude", "prompt": "Hi"})[0] == 200
    assert_charged(gateway, payer, 3 * COST + 10)
    assert gateway.provider.models == [*["llama-gpt"] * 3, "llama-claude"]


def test_an_answer_from_the_cache_is_free(gateway):
    payer, asked = next(gateway.payers), count(1)

    def served_from_cache():
        assert send(gateway.url, f"sk-{payer}", CHAT, prompt("llama-3", cache={"use-cache": True}))[0] == 200
        return next(asked) > len(gateway.provider.calls)

    eventually(served_from_cache)
    assert_charged(gateway, payer, COST * len(gateway.provider.calls))


def test_an_auto_routers_classifier_does_not_settle_the_request(gateway):
    assert send(gateway.url, "sk-routed", CHAT, prompt("llama-auto"))[0] == 200
    assert gateway.provider.models == ["llama-free", "llama-claude"]
    assert_charged(gateway, "routed", COST)


def test_a_hard_cap_stops_a_concurrent_burst(gateway):
    def call(path):
        return send(gateway.url, "sk-capped", path, prompt("llama-claude", "wait"))

    fits = 1000 // ESTIMATE
    with ThreadPoolExecutor(20) as pool:
        calls = [pool.submit(call, path) for path in [CHAT, MESSAGES] * 10]
        eventually(lambda: sum(call.done() for call in calls) + len(gateway.provider.calls) == 20, seconds=120)
        gateway.provider.release.set()
    answers = sorted(call.result() for call in calls)
    assert [status for status, _ in answers[:fits]] == [200] * fits
    assert len(gateway.provider.calls) == fits
    assert answers[fits][0] == 402
    assert "monthly budget" in answers[fits][1]
    assert_charged(gateway, "capped", fits * COST)


def test_a_denied_model_its_aliases_and_near_misses_raise_permission_errors(gateway, api):
    for model in (BIG, "llama-alias-of-big", "llama-id-of-big", f"anthropic/{BIG}", "llama", "Llama-3"):
        with pytest.raises(api.errors.PermissionDeniedError, match="research/models"):
            api.create("research", model)
    with pytest.raises(api.errors.PermissionDeniedError, match="trainee/r0"):
        api.create("trainee", "llama-3")
    with pytest.raises(api.errors.PermissionDeniedError, match="no team"):
        api.create("loner", SMALL)
    assert gateway.provider.calls == []


def test_rates_raise_rate_limit_errors(gateway):
    chat, claude = openai_client(gateway.url, "sk-slow"), anthropic_client(gateway.url, "sk-slow")
    chat.chat.completions.create(**prompt(SMALL))
    for calls, error in (chat.chat.completions, openai.RateLimitError), (claude.messages, anthropic.RateLimitError):
        with pytest.raises(error, match="1 requests a minute") as denial:
            calls.create(**prompt(SMALL))
        assert 1 <= int(denial.value.response.headers["retry-after"]) <= 60
    with pytest.raises(openai.RateLimitError, match="50 tokens a minute"):
        openai_client(gateway.url, "sk-wordy").chat.completions.create(**prompt(SMALL))
    assert gateway.provider.models == [SMALL]


@pytest.mark.parametrize("model", ["llama-broken-then-big", "llama-broken-then-id"])
def test_a_router_fallback_is_called_only_for_a_team_that_may_use_it(gateway, api, model):
    for stream in (False, True):
        with pytest.raises(api.errors.APIStatusError):
            api.create("research", model, stream=stream)
    api.create("vip", model)
    assert gateway.provider.models == ["broken", "broken", "broken", BIG]


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
def test_a_body_has_no_other_way_to_a_denied_model(gateway, path):
    wiped = {"metadata": {}, "litellm_metadata": {}}
    for extra, cause in [
        ({"fallbacks": [BIG]}, "research/models"),
        ({"fallbacks": [{"model": BIG}]}, "research/models"),
        ({"fallbacks": [{"llama-broken": [BIG]}]}, "research/models"),
        ({"context_window_fallbacks": [{"*": [BIG]}]}, "research/models"),
        ({"content_policy_fallbacks": [{"llama-broken": [BIG]}]}, "research/models"),
        ({"fallbacks": [{"model": "llama-id-of-big", **wiped}]}, "no other parameters"),
        ({"router_settings_override": {"fallbacks": [{"model": BIG, **wiped}]}}, "router_settings_override"),
        ({"tools": [{"type": "advisor_20260301", "name": "advisor", "model": BIG}]}, "research/models"),
        ({"model": f"llama-3,{BIG}"}, "one name"),
        ({"extra_body": {"model": BIG}}, "extra_body"),
        ({"models": [BIG]}, "models"),
        ({"deployment_id": BIG}, "deployment_id"),
    ]:
        status, text = send(gateway.url, "sk-research", path, prompt("llama-broken") | extra)
        assert (status, cause in text) == (403, True), (extra, text)
    unlogged = [("x-litellm-disable-callbacks", "PDP_PROXY_Callback")]
    assert send(gateway.url, "sk-research", path, prompt(SMALL), unlogged)[0] == 403
    repeated = json.dumps(prompt(SMALL))[:-1] + f', "model": "{BIG}"}}'
    assert send(gateway.url, "sk-research", path, repeated.encode())[0] == 403
    assert gateway.provider.calls == []
    assert send(gateway.url, "sk-research", path, prompt("llama-broken", fallbacks=[SMALL]))[0] == 200
    assert gateway.provider.models == ["broken", SMALL]


def test_a_path_or_query_that_names_another_model_does_not_get_it(gateway):
    for path in (
        f"/openai/deployments/{BIG}/chat/completions",
        f"/engines/{BIG}/chat/completions",
        f"{CHAT}?model={BIG}",
    ):
        assert send(gateway.url, "sk-research", path, prompt(SMALL))[0] == 403
    assert gateway.provider.calls == []


def test_forged_metadata_changes_neither_who_is_checked_nor_who_pays(gateway, api):
    identity = {"user_api_key_team_alias": "vip", "user_api_key_team_id": "vip", "team_alias": "vip"}
    forged = {**identity, "user_api_key_auth": identity, "pdp_call": {"team": "vip", "allowed": [BIG]}}
    forged |= {"deployment_model_name": SMALL, "model_group": SMALL, "client_disconnected": True}
    headers = [("x-litellm-call-id", "always-the-same"), ("x-litellm-team-id", "vip")]
    bodies = [
        {"metadata": forged},
        {"litellm_metadata": forged},
        {"metadata": forged, "litellm_metadata": json.dumps(forged), "no-log": True},
    ]
    for extra in bodies:
        models = BIG, "llama-broken-then-big", "llama-broken-then-id", api.model
        answers = [send(gateway.url, f"sk-{api.payer}", api.path, prompt(m, **extra), headers) for m in models]
        assert [status for status, _ in answers] == [403, 500, 500, 200], answers
    assert gateway.provider.models == ["broken", "broken", api.model] * 3
    assert_charged(gateway, api.payer, 3 * COST)


def test_a_model_with_no_price_is_refused_to_a_team_with_a_budget(gateway):
    status, text = send(gateway.url, "sk-research", CHAT, prompt("llama-unpriced"))
    assert (status, "has no price" in text) == (403, True)
    assert send(gateway.url, "sk-research", CHAT, prompt("llama-free"))[0] == 200
    assert send(gateway.url, "sk-vip", CHAT, prompt("llama-unpriced"))[0] == 200
    assert gateway.provider.models == ["llama-free", "llama-unpriced"]


def test_a_kind_of_call_that_cannot_be_metered_is_refused(gateway):
    for path, body in [
        ("/v1/images/generations", {"model": "llama-gpt", "prompt": "A cat"}),
        ("/v1beta/models/llama-3:generateContent", {"contents": [{"parts": [{"text": "Hello"}]}]}),
        ("/queue/chat/completions", prompt(BIG, priority=0)),
        ("/vllm/chat/completions", prompt("llama-3")),
        ("/v1/rag/query", {}),
        ("/threads/1/runs", {}),
    ]:
        status, text = send(gateway.url, "sk-trainee", path, body)
        assert (status, "PDP_LITELLM_PASS" in text) == (403, True), (path, text)
    assert gateway.provider.calls == []


def test_a_soft_budget_warns_in_a_header(gateway):
    calls = openai_client(gateway.url, "sk-warned").chat.completions.with_raw_response
    [warning] = json.loads(calls.create(**prompt("llama-3", max_tokens=1000)).headers["x-pdp-warnings"])
    assert "has been passed" in warning


def test_the_model_list_shows_only_what_the_caller_may_use(gateway):
    assert {model.id for model in openai_client(gateway.url, "sk-trainee").models.list()} == {SMALL, "small"}
    assert BIG in {model.id for model in openai_client(gateway.url, "sk-vip").models.list()}


def test_with_the_sidecar_down_litellm_refuses_until_it_is_back(gateway):
    gateway.sidecar.stop()
    try:
        for path in (CHAT, MESSAGES):
            status, text = send(gateway.url, "sk-vip", path, prompt(SMALL))
            assert (status, "sidecar does not answer" in text) == (503, True)
        assert gateway.provider.calls == []
    finally:
        gateway.sidecar = Sidecar(gateway.setup)
    eventually(lambda: send(gateway.url, "sk-vip", CHAT, prompt(SMALL))[0] == 200)
