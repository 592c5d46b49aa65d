"""Through real Envoy, on the files of deploy/envoy."""

import gzip
import json
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import anthropic
import openai
import pytest

from demo import programs, tokens
from demo.provider import TEXT, Provider
from harness.policies import allow, policy, rate, save
from harness.programs import ROOT
from tests.support.model_clients import anthropic_client, openai_client, prompt, send

SMALL, BIG = "claude-haiku-4-5", "claude-opus-4-6"
CHAT = "/v1/chat/completions"


@contextmanager
def running(folder, edits=()):
    with Provider() as provider:
        url = f"http://127.0.0.1:{programs.copy_example(folder, provider.server_port)}"
        # A loaded machine is not an outage.
        for file, old, new in [("envoy.yaml", "timeout: 2s", "timeout: 60s"), *edits]:
            text = (folder / file).read_text()
            assert old in text
            (folder / file).write_text(text.replace(old, new))
        save(
            folder / "policies/more.yaml",
            policy("vip", allow("*"), team="vip"),
            policy("slow", allow("*"), rate(rpm=1), team="slow"),
            policy("trainee", allow("llama-*"), user="trainee"),
        )
        key = tokens.sign(folder, team="research", sub="kim")
        with programs.sidecar(folder) as sidecar, programs.envoy(folder):
            yield SimpleNamespace(url=url, key=key, folder=folder, provider=provider, sidecar=sidecar)


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    with running(tmp_path_factory.mktemp("envoy")) as gateway:
        yield gateway


@pytest.fixture
def gateway(_shared):
    _shared.provider.calls.clear()
    return _shared


def test_allowed_calls_arrive_with_the_providers_key_and_not_the_token(gateway):
    chat, claude = openai_client(gateway.url, gateway.key), anthropic_client(gateway.url, gateway.key)
    assert chat.chat.completions.create(**prompt("llama-3")).choices[0].message.content == TEXT
    assert claude.messages.create(**prompt(SMALL)).content[0].text == TEXT
    with claude.messages.stream(**prompt("haiku")) as stream:
        assert stream.get_final_text() == TEXT
    assert [model.id for model in chat.models.list()] == ["llama-3"]
    for path in (f"/model/{SMALL}/converse", "/v1beta/models/llama-3:generateContent"):
        assert send(gateway.url, gateway.key, path, {})[0] == 200
    assert gateway.provider.models == ["llama-3", SMALL, "haiku", None, None]
    for call in gateway.provider.calls:
        assert call.headers["authorization"] == f"Bearer {programs.PROVIDER_KEY}"
        assert call.headers["x-api-key"] == programs.PROVIDER_KEY
        assert gateway.key not in str(call)


@pytest.mark.parametrize("model", [BIG, "opus", "llama", "llama3", "Llama-3", "x-llama-3", f"{SMALL}-x"])
def test_a_denied_model_its_alias_and_near_misses_raise_permission_errors(gateway, model):
    with pytest.raises(openai.PermissionDeniedError, match="research/models") as denial:
        openai_client(gateway.url, gateway.key).chat.completions.create(**prompt(model))
    assert denial.value.code == "policy_denies"
    with pytest.raises(anthropic.PermissionDeniedError, match="research/models") as denial:
        anthropic_client(gateway.url, gateway.key).messages.create(**prompt(model))
    assert (denial.value.body["type"], denial.value.body["error"]["type"]) == ("error", "permission_error")
    assert denial.value.response.headers["content-type"] == "application/json"
    assert gateway.provider.calls == []


def test_a_rate_limit_raises_rate_limit_errors_that_say_when_to_retry(gateway):
    key = tokens.sign(gateway.folder, team="slow")
    chat, claude = openai_client(gateway.url, key).chat.completions, anthropic_client(gateway.url, key).messages
    chat.create(**prompt(BIG))
    for client, error in (chat, openai.RateLimitError), (claude, anthropic.RateLimitError):
        with pytest.raises(error, match="1 requests a minute") as denial:
            client.create(**prompt(BIG))
        assert 1 <= int(denial.value.response.headers["retry-after"]) <= 60
    assert gateway.provider.models == [BIG]


@pytest.mark.parametrize(
    ("path", "body", "headers", "cause"),
    [
        (CHAT, b'{"model": "llama-3", "model": "opus"}', [], "once"),
        (CHAT, b'{"model": "opus", "model": "llama-3"}', [], "once"),
        (CHAT, b'{"model": "llama-3", "MODEL": "opus"}', [], "once"),
        (CHAT, b'{"model": "llama-3", "\\u006dodel": "opus"}', [], "once"),
        (CHAT, b'{"model": "llama-3"', [], "not a JSON object"),
        (CHAT, {"messages": []}, [], "names no model"),
        (CHAT, {"model": "llama-3", "fallbacks": [BIG]}, [], "other models"),
        (CHAT, {"model": "llama-3", "models": [BIG]}, [], "other models"),
        (f"{CHAT}?model={BIG}", {"model": "llama-3"}, [], "two models"),
        (f"/model/{BIG}/invoke", {"model": SMALL}, [], "two models"),
        (f"/model/{SMALL}/invoke", {"model": BIG}, [], "two models"),
        (f"/v1beta/models/{BIG}:generateContent", {"model": SMALL}, [], "two models"),
        ("/model/%6Fpus/invoke", {}, [], "research/models"),
        (f"/model/llama-3/../{BIG}/invoke", {}, [], "research/models"),
        (f"/model/llama-3%2F..%2F{BIG}/invoke", {}, [], "plain form"),
        (CHAT, {"model": BIG}, [("x-ai-eg-model", SMALL), ("x-model", SMALL)], "research/models"),
        (CHAT, {"model": BIG}, [("x-team", "vip"), ("team", "vip"), ("x-user", "boss")], "research/models"),
        (CHAT, {}, [("x-ai-eg-model", SMALL)], "names no model"),
        (CHAT, gzip.compress(b'{"model": "opus"}', mtime=0), [("content-encoding", "gzip")], "compressed"),
        (
            CHAT,
            {"model": SMALL, "x": "&model=opus&"},
            [("content-type", "application/x-www-form-urlencoded")],
            "content-type",
        ),
    ],
)
def test_there_is_no_way_round(gateway, path, body, headers, cause):
    status, text = send(gateway.url, gateway.key, path, body, headers)
    assert status == 403
    assert cause in json.loads(text)["error"]["message"]
    assert gateway.provider.calls == []


def test_identity_comes_only_from_a_verified_token(gateway, tmp_path):
    def answer(key):
        return send(gateway.url, key, CHAT, {"model": SMALL})

    assert answer(tokens.sign(tmp_path, team="vip"))[0] == 401
    assert answer("")[0] == 401
    for claims, cause in [
        ({"sub": "kim"}, "no team"),
        ({"team": ["research", "vip"]}, "one string"),
        ({"team": "unheard-of"}, "No policy"),
        ({"team": "research", "sub": "trainee"}, "trainee/r0"),
    ]:
        status, text = answer(tokens.sign(gateway.folder, **claims))
        assert (status, cause in text) == (403, True)
    assert gateway.provider.calls == []


def test_a_path_that_is_not_routed_stays_closed_whatever_model_it_names(gateway):
    assert send(gateway.url, gateway.key, "/v1/batches", {"model": SMALL})[0] == 404
    assert gateway.provider.calls == []


def test_an_8_mib_prompt_passes_and_is_still_checked(gateway):
    chat, text = openai_client(gateway.url, gateway.key).chat.completions, "x" * 8 * 2**20
    chat.create(**prompt(SMALL, text))
    with pytest.raises(openai.PermissionDeniedError):
        chat.create(**prompt(BIG, text))
    [call] = gateway.provider.calls
    assert call.body["messages"][0]["content"] == text


def test_with_the_sidecar_down_envoy_refuses(tmp_path):
    with running(tmp_path) as gateway:
        assert send(gateway.url, gateway.key, CHAT, {"model": SMALL})[0] == 200
        gateway.sidecar.kill()
        gateway.sidecar.wait()
        with pytest.raises(openai.InternalServerError) as refusal:
            openai_client(gateway.url, gateway.key).chat.completions.create(**prompt(SMALL))
        assert refusal.value.status_code == 503
        assert gateway.provider.models == [SMALL]


@pytest.mark.parametrize("raw_headers", ["false", "true"])
def test_a_laxly_configured_envoy_gives_no_way_round(tmp_path, raw_headers):
    lax = f"failure_mode_allow: true\n{' ' * 22}encode_raw_headers: {raw_headers}"
    edits = [
        ("envoy.yaml", "failure_mode_allow: false", lax),
        ("envoy.yaml", "max_request_bytes: 31457280", "max_request_bytes: 64"),
        ("envoy.yaml", "allow_partial_message: false", "allow_partial_message: true"),
        ("envoy.yaml", "pack_as_bytes: true", "pack_as_bytes: false"),
        ("pdp.yaml", "teamClaim: team", "teamHeader: X-Team"),
    ]
    with running(tmp_path, edits) as gateway:
        team = ("x-team", "research")
        padded = b'{"model": "haiku"}'.ljust(64) + b'{"model": "opus"}'
        for body, headers, cause in [
            (padded, [team], "larger than"),
            (padded, [team, ("x-envoy-auth-partial-body", "false")], "larger than"),
            (b"\xff\xfe{", [team], "not a JSON object"),
            ({"model": BIG}, [team, ("x-team", "vip")], "repeated"),
            ({"model": BIG}, [team, ("x-other", b"\xff")], "research/models"),
        ]:
            status, text = send(gateway.url, gateway.key, CHAT, body, headers)
            assert (status, cause in text) == (403, True), text
        assert send(gateway.url, gateway.key, CHAT, {"model": SMALL}, [team])[0] == 200
        assert gateway.provider.models == [SMALL]


def test_the_demo_shows_its_four_steps_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    demo = subprocess.run([sys.executable, "-m", "demo"], cwd=ROOT, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    statuses = [line.split()[2] for line in demo.stdout.splitlines() if " -> " in line]
    assert statuses == ["200", "403", "200", "429"]
    assert list(tmp_path.iterdir()) == []
