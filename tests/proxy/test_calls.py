"""Calls through one `pdp gateway`: where they go, who they are from, and what the provider sees."""

import json
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import jwt
import psutil
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from demo.provider import Provider
from harness.gateways import PROVIDER_KEYS, GatewayProcess, providers_at, write_gateway_setup
from harness.policies import allow, deny, policy, usd
from harness.waiting import eventually
from tests.support.keys import make_key, revoke_key
from tests.support.proxy import CHAT, GEMINI, GPT, HAIKU, MESSAGES, OPUS, bearer, call, connect, get

pytestmark = pytest.mark.xdist_group("proxy")

GENERATE = f"/v1beta/models/{GEMINI}:generateContent"
SIGNING_KEY = ec.generate_private_key(ec.SECP256R1())
POLICIES = [
    policy("all", usd(100, per="user"), everyone=True),
    policy("web", allow("claude-*", "gpt-*", "gemini-*", "llama-*"), deny(OPUS), team="web"),
    policy("picky", deny("openai/*", "google/*", "ours/llama-3"), team="picky"),
    policy("ana", deny(HAIKU), user="ana@example.com"),
    policy("poor", usd("0.0001"), team="poor"),
    policy("thrifty", allow(OPUS, HAIKU, GPT), usd("0.0001", models=[OPUS]), team="thrifty"),
]


class Jwks(BaseHTTPRequestHandler):
    def do_GET(self):
        public = jwt.algorithms.ECAlgorithm.to_jwk(SIGNING_KEY.public_key(), as_dict=True)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"keys": [{**public, "alg": "ES256"}]}).encode())

    def log_message(self, *_):
        pass


def token(key=SIGNING_KEY, **claims):
    standard = {
        "iss": "https://login.test",
        "aud": "llm",
        "exp": int(time.time()) + 600,
        "team": "web",
        "sub": "kim",
    }
    return jwt.encode({name: value for name, value in (standard | claims).items() if value}, key, "ES256")


@pytest.fixture(scope="module")
def _everything(tmp_path_factory):
    issuer = ThreadingHTTPServer(("127.0.0.1", 0), Jwks)
    Thread(target=issuer.serve_forever, args=[0.05], daemon=True).start()
    tokens = {
        "issuer": "https://login.test",
        "audience": "llm",
        "jwksUrl": f"http://127.0.0.1:{issuer.server_port}/keys",
    }
    with Provider() as anthropic, Provider() as openai, Provider() as google, Provider() as ours:
        mocks = {"anthropic": anthropic, "openai": openai, "google": google, "ours": ours}
        providers = {name: entry | {"url": mocks[name].url} for name, entry in providers_at("").items()}
        providers["ours"] = {"url": f"{ours.url}/llm/v1/", "api": "openai", "models": ["llama-*", "gpt-oss-*"]}
        models = {name: {"price": {"input": 1, "output": 2}} for name in ("llama-3", "llama-broken", "gpt-oss-20b")}
        providers["azure"] = {"url": ours.url, "api": "azure", "models": ["prod", "french"]}
        models |= {"prod": {"pricedAs": "gpt-4o"}, "french": {"pricedAs": "mistral-large-latest"}}
        folder = tmp_path_factory.mktemp("gateway")
        settings = {
            "providers": providers,
            "gateway": {"jwt": tokens},
            "models": models,
            "decisionLog": "decisions",
            "consoleUrl": "https://console.test",
        }
        with GatewayProcess(write_gateway_setup(folder, "", POLICIES, **settings)) as gateway:
            yield SimpleNamespace(gateway=gateway, mocks=mocks, kim=gateway.key(team="web", user="kim"))
    issuer.shutdown()
    issuer.server_close()


@pytest.fixture
def gateway(_everything):
    return _everything.gateway


@pytest.fixture
def kim(_everything):
    return _everything.kim


@pytest.fixture
def received(_everything):
    """A function that gives each call that a provider got during this test, with the provider's name."""
    for mock in _everything.mocks.values():
        mock.reset()
    return lambda: [(name, each) for name, mock in _everything.mocks.items() for each in mock.calls]


@pytest.mark.parametrize("claim", ["email", "upn", "preferred_username"])
def test_a_token_whose_sub_would_hide_it_from_a_rule_is_refused(gateway, claim):
    def calling(address, sub, model=HAIKU):
        return call(gateway.url, bearer(token(sub=sub, **{claim: address})), model)

    hidden = calling("Ana@example.com", "00u1a")
    assert hidden.status == 403 and "envoy.userClaim" in hidden.json["error"]["message"]
    assert calling("lee@example.com", "00u1b").status == 200
    assert calling("ana@example.com", "Ana@example.com", GPT).status == 200


def test_a_rule_that_names_a_provider_binds_the_plain_names_that_go_to_it(gateway, received):
    key = bearer(gateway.key(team="picky", user="kim"))
    assert [call(gateway.url, key, model).status for model in (GPT, GEMINI, "llama-3")] == [403] * 3
    assert not received()
    assert [call(gateway.url, key, model).status for model in (HAIKU, "gpt-oss-20b")] == [200] * 2
    listed = {each["id"] for each in get(gateway.url, key, "/v1/models").json["data"]}
    assert HAIKU in listed and GPT not in listed


@pytest.mark.parametrize(
    ("deployment", "version", "stream", "sent", "asks"),
    [
        ("prod", "api-version=2023-05-15", True, "api-version=2024-10-21", True),
        ("prod", "api-version=2025-04-01&a=b&API%2Dversion=2024-02-01", True, "a=b&api-version=2024-10-21", True),
        ("prod", "api-version=2025-04-01-preview", True, "api-version=2025-04-01-preview", True),
        ("prod", "api-version=2023-05-15", False, "api-version=2023-05-15", False),
        ("french", "api-version=2023-05-15", True, "api-version=2023-05-15", False),
    ],
)
def test_a_client_cannot_keep_azure_from_reporting_usage(
    gateway, received, deployment, version, stream, sent, asks
):
    path = f"/openai/deployments/{deployment}/chat/completions"
    # Azure ignores the body's model.
    answer = call(gateway.url, bearer(gateway.key(team="ops")), "mistral-large", f"{path}?{version}", stream=stream)
    assert answer.status == 200, answer.text
    [(_, seen)] = received()
    assert (seen.path, "stream_options" in seen.body) == (f"{path}?{sent}", asks)


def credentials(seen):
    names = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
    return {name: seen.headers[name] for name in names if name in seen.headers}


def caller(gateway, headers, query=""):
    me = get(gateway.url, headers, f"/pdp/me{query}").json
    return me["team"], me["user"]


@pytest.mark.parametrize(
    ("model", "path", "provider", "its_path", "its_key"),
    [
        (HAIKU, f"{MESSAGES}?beta=true", "anthropic", f"{MESSAGES}?beta=true", {"x-api-key": "anthropic-secret"}),
        (
            HAIKU,
            f"{MESSAGES}/count_tokens",
            "anthropic",
            f"{MESSAGES}/count_tokens",
            {"x-api-key": "anthropic-secret"},
        ),
        (HAIKU, CHAT, "anthropic", CHAT, bearer("anthropic-secret")),
        (GPT, CHAT, "openai", CHAT, bearer("openai-secret")),
        (GPT, "/chat/completions", "openai", CHAT, bearer("openai-secret")),
        (GPT, "/v1/responses", "openai", "/v1/responses", bearer("openai-secret")),
        (
            GEMINI,
            f"{GENERATE}?key=x&alt=json",
            "google",
            f"{GENERATE}?alt=json",
            {"x-goog-api-key": "google-secret"},
        ),
        (GEMINI, CHAT, "google", "/v1beta/openai/chat/completions", bearer("google-secret")),
        ("llama-3", CHAT, "ours", "/llm/v1/chat/completions", {}),
        ("gpt-oss-20b", CHAT, "ours", "/llm/v1/chat/completions", {}),
    ],
)
def test_a_call_goes_to_its_models_provider_with_only_that_providers_key(
    gateway, kim, received, model, path, provider, its_path, its_key
):
    misleading = {
        **dict.fromkeys(("x-api-key", "x-goog-api-key", "api-key"), "left-over"),
        **dict.fromkeys(("x-pdp-provider", "x-pdp-route", "route", "x-pdp-team", "x-pdp-user"), "ours/openai"),
        **{"host": "localhost", "anthropic-version": "2023-06-01", "openai-project": "another", "cookie": "a=b"},
    }
    assert call(gateway.url, bearer(kim) | misleading, model, path).status == 200
    [(name, seen)] = received()
    assert (name, seen.path, credentials(seen)) == (provider, its_path, its_key)
    assert seen.headers["host"].startswith("127.0.0.1:")
    assert not {"openai-project", "cookie", "x-pdp-user", "x-forwarded-for"} & seen.headers.keys()


@pytest.mark.parametrize(
    ("model", "path", "words"),
    [
        (GPT, MESSAGES, "'gpt-5' is not served on '/v1/messages': its provider, 'openai', serves OpenAI's API"),
        (HAIKU, "/v1/responses", "serves Anthropic's API and /v1/chat/completions"),
        (GEMINI, MESSAGES, "serves Gemini's API"),
        ("wizard", CHAT, "no provider of this gateway serves the model 'wizard'"),
        (f"openai/{HAIKU}", CHAT, "no provider of this gateway serves"),
        (HAIKU, "/v1/v1/messages", "check the client's base URL"),
    ],
)
def test_a_model_that_is_not_served_on_the_path_gets_a_400_that_says_so(gateway, kim, received, model, path, words):
    answer = call(gateway.url, bearer(kim), model, path)
    assert (answer.status, received()) == (400, [])
    assert words in answer.sentence


def test_a_name_that_begins_with_a_provider_of_ones_own_does_not_go_to_a_router(tmp_path):
    with Provider() as router:
        ours = {"url": router.url, "api": "openai", "models": ["llama-*"]}
        providers = {"ours": ours, "openai": {"url": router.url}, "openrouter": {"url": router.url}}
        policies = [policy("web", allow("ours/*", "openai/*"), team="web")]
        with GatewayProcess(write_gateway_setup(tmp_path, "", policies, providers=providers)) as gateway:
            key = bearer(gateway.key(team="web"))
            refused = call(gateway.url, key, "ours/llama-3")
            assert (refused.status, router.calls) == (400, []) and "such as 'llama-3'" in refused.sentence
            assert call(gateway.url, key, f"openai/{GPT}").status == 200


def test_a_client_cannot_make_envoy_send_its_call_twice(gateway, kim, received):
    retries = {"x-envoy-retry-on": "5xx", "x-envoy-max-retries": "3"}
    assert call(gateway.url, bearer(kim) | retries, "llama-broken").status == 500
    assert len(received()) == 1


def test_a_stored_response_is_fetched_from_the_provider_whose_api_it_is(gateway, kim):
    made = call(gateway.url, bearer(kim), path="/v1/responses").json["id"]
    assert get(gateway.url, bearer(kim), f"/v1/responses/{made}").json["id"] == made


def test_what_cannot_be_metered_reaches_no_provider(gateway, kim, received):
    assert call(gateway.url, bearer(kim), path="/v1/batches").status == 403
    preflight = {"origin": "http://localhost", "access-control-request-method": "POST"}
    assert call(gateway.url, preflight, method="OPTIONS").status == 401
    assert received() == []


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/realtime?model=gpt-5"])
def test_a_websocket_gets_426(gateway, kim, path):
    upgrade = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    answer = get(gateway.url, bearer(kim) | upgrade, path)
    assert answer.status == 426
    assert "WebSockets" in answer.sentence


def test_a_request_that_is_too_large_is_told_the_limit(gateway, kim, received):
    with closing(connect(gateway.url)) as connection:
        # The answer comes while the body is still being sent.
        with suppress(ConnectionError):
            connection.request("POST", CHAT, b" " * (30 * 2**20 + 1), bearer(kim))
        answer = connection.getresponse()
        assert (answer.status, received()) == (413, [])
        assert "limit of 30 MiB" in json.load(answer)["error"]["message"]


def test_the_list_of_models_has_what_the_caller_may_use_in_the_api_that_asks(gateway, kim):
    listed = {each["id"]: each["owned_by"] for each in get(gateway.url, bearer(kim), "/v1/models").json["data"]}
    assert listed.items() >= {HAIKU: "anthropic", GPT: "openai", GEMINI: "google", "llama-3": "ours"}.items()
    assert not [name for name in listed if name in (OPUS, "o3") or "*" in name]
    claude = get(gateway.url, {"x-api-key": kim, "anthropic-version": "2023-06-01"}, "/v1/models").json["data"]
    assert {each["id"] for each in claude} == {name for name in listed if listed[name] == "anthropic"}
    gemini = get(gateway.url, {}, f"/v1beta/models?key={kim}").json["models"]
    assert {each["name"] for each in gemini} == {f"models/{name}" for name in listed if listed[name] == "google"}
    assert get(gateway.url, bearer(kim), f"/v1/models/{GPT}").json["id"] == GPT


@pytest.mark.parametrize("credential", ["key", "token"])
def test_a_credential_is_taken_wherever_an_sdk_puts_it_and_goes_no_further(gateway, kim, received, credential):
    secret = kim if credential == "key" else token()
    for headers in (bearer(secret), *({name: secret} for name in ("x-api-key", "api-key", "x-goog-api-key"))):
        assert call(gateway.url, headers, GEMINI, GENERATE).status == 200
    assert call(gateway.url, {}, GEMINI, f"{GENERATE}?key={secret}").status == 200
    assert len(received()) == 5
    assert secret not in repr(received())


def test_one_good_credential_among_several_counts(gateway, kim):
    wrong = kim[:-4] + "0000"
    for good in (kim, token()):
        for bad in ("sk-ant-left-over", wrong, token(exp=1), token(team=None, exp=1)):
            assert caller(gateway, bearer(good) | {"x-api-key": bad}) == ("web", "kim")
            assert caller(gateway, bearer(bad) | {"x-api-key": good}) == ("web", "kim")
    assert caller(gateway, bearer(kim) | {"x-api-key": token()}) == ("web", "kim")


def test_two_good_credentials_for_different_callers_are_refused(gateway, kim, received):
    for first in (kim, token()):
        for second in (gateway.key(team="web", user="lee"), token(sub="lee")):
            assert call(gateway.url, bearer(first) | {"x-api-key": second}).status in (401, 403)
    assert received() == []


def test_a_401_says_what_is_wrong_with_the_credential(gateway, kim, received):
    revoked, its_id = make_key(gateway, team="web")
    revoke_key(gateway, its_id)
    stranger = ec.generate_private_key(ec.SECP256R1())
    for headers, words in [
        ({}, "has none"),
        (bearer("sk-other"), "not one that the gateway knows"),
        (bearer(kim[:-1]), "not one that the gateway knows"),
        (bearer(revoked), "was revoked"),
        (bearer(token(exp=1)), "expired"),
        ({"x-api-key": token(aud="other")}, "Audiences"),
        (bearer(token(iss="https://other.test")), "issuer"),
        (bearer(token(exp=None)), "token was not accepted"),
        (bearer(token(stranger)), "verification fails"),
    ]:
        answer = call(gateway.url, headers)
        assert (answer.status, answer.headers["x-should-retry"]) == (401, "false")
        assert words in answer.sentence
    assert received() == []


@pytest.mark.parametrize("header", ["x-pdp-user", "X-OpenWebUI-User-Email"])
def test_only_a_key_that_acts_for_users_may_name_the_user(gateway, kim, header):
    claims = {header: "lee@example.com", "x-pdp-team": "poor"}
    assert caller(gateway, bearer(kim) | claims) == caller(gateway, bearer(token()) | claims) == ("web", "kim")
    front_end = gateway.key(team="web", acts_for_users=True)
    assert caller(gateway, bearer(front_end) | claims) == ("web", "lee@example.com")


def test_me_says_what_is_left_and_costs_nothing(gateway, _everything, received):
    key = bearer(gateway.key(team="web", user="max"))
    assert call(gateway.url, key).status == 200
    left = 100 - _everything.mocks["openai"].billed / 1e6
    for _ in range(2):
        me = get(gateway.url, key, "/pdp/me").json
        assert ([limit["left"] for limit in me["limits"]], me["blocked"]) == ([left], False)
    assert "llama-3" in me["models"]
    assert get(gateway.url, key | {"accept": "text/plain"}, "/pdp/me").text == "$99.99 left this month\n"
    assert get(gateway.url, {}, "/pdp/me").status == 401
    assert len(received()) == 1


def test_me_answers_a_caller_who_is_blocked(gateway):
    key = bearer(gateway.key(team="web", user="away"))
    assert gateway.cli("overrides", "add", "--user", "away", "--suspended", "--until", "1h").returncode == 0
    assert call(gateway.url, key).status == 403
    assert get(gateway.url, key, "/pdp/me").json["blocked"]


def test_a_402_has_no_retry_after(gateway):
    answer = call(gateway.url, bearer(gateway.key(team="poor")))
    assert (answer.status, answer.headers.get("retry-after")) == (402, None)


def test_a_refusal_for_one_model_names_others_that_this_client_can_still_use(gateway, kim):
    thrifty = bearer(gateway.key(team="thrifty"))
    asking = f"Ask for more at https://console.test/ask?team=thrifty&model={OPUS}&period=month"
    assert call(gateway.url, thrifty, OPUS, MESSAGES).sentence.endswith(f" You can still use {HAIKU}. {asking}")
    assert call(gateway.url, thrifty, OPUS).sentence.endswith(f" You can still use {HAIKU} or {GPT}. {asking}")
    assert "Ask for more" not in call(gateway.url, bearer(kim), OPUS).sentence
    assert "You can still use claude-" in call(gateway.url, bearer(kim), OPUS, MESSAGES).sentence
    assert "still use" not in call(gateway.url, bearer(gateway.key(team="poor"))).sentence


def test_no_key_is_in_any_file_log_or_argument(gateway, kim):
    assert call(gateway.url, bearer(kim) | {"x-request-id": "the-last-call"}).status == 200
    eventually(lambda: "the-last-call" in (gateway.folder / "decisions").read_text())
    processes = [psutil.Process(gateway.process.pid), gateway.envoy]
    files = [*gateway.folder.rglob("*"), *gateway.envoy_folder.iterdir()]
    seen = repr([each.cmdline() for each in processes]).encode() + b"".join(
        f.read_bytes() for f in files if f.is_file()
    )
    assert b"ENVIRONMENT(OPENAI_API_KEY)" in seen
    assert not [secret for secret in (kim, *PROVIDER_KEYS.values()) if secret.encode() in seen]
    assert "PDP_ADMIN_TOKEN" not in gateway.envoy.environ()
