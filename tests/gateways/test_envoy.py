"""Real clients through real Envoy, on the files of deploy/envoy. Both filters must read them alike."""

import gzip
import json
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import anthropic
import openai
import pytest
import zstandard
from botocore.exceptions import ClientError
from google.genai.errors import ClientError as GoogleError

from demo import programs, tokens
from demo.provider import TEXT, Provider
from harness.policies import allow, deny, policy, rate, save
from harness.programs import ROOT
from tests.support.envoy import prepare, research_models, sidecar_in, use_ext_authz
from tests.support.model_clients import anthropic_client, bedrock_client, gemini_client, openai_client, prompt, send

pytestmark = pytest.mark.xdist_group("envoy-clients")

SMALL, BIG = "claude-haiku-4-5", "claude-opus-4-6"
CHAT = "/v1/chat/completions"
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
READING = {
    "teamClaim": "org.team",
    "userClaim": "sub",
    "groupsClaim": "https://example.com/groups",
    "pass": ["POST /v1/files*"],
}


@contextmanager
def running(folder, flag, reading=READING, **authz_options):
    with Provider() as provider:
        teams = {"paused": {"suspended": True}}
        url = prepare(folder, provider.server_port, envoy=reading, groups={"contractors": {}}, teams=teams)
        if flag == "envoy":
            use_ext_authz(folder, **authz_options)
        save(folder / "policies/research.yaml", research_models())
        save(
            folder / "policies/more.yaml",
            policy("vip", allow("*"), team="vip"),
            policy("slow", allow("*"), rate(rpm=1), team="slow"),
            policy("trainee", allow("llama-*"), user="trainee"),
            policy("contractors", deny("haiku"), group="contractors"),
        )

        def key_for(team, **claims):
            return tokens.sign(folder, org={"team": team}, **claims)

        sidecar = sidecar_in(folder, flag)
        try:
            with programs.envoy(folder):
                key = key_for("research", sub="kim")
                yield SimpleNamespace(url=url, key=key, key_for=key_for, provider=provider, sidecar=sidecar)
        finally:
            sidecar.stop()


@pytest.fixture(scope="module", params=["envoy_proc", "envoy"])
def _shared(request, tmp_path_factory):
    with running(tmp_path_factory.mktemp("envoy"), request.param) as gateway:
        yield gateway


@pytest.fixture
def gateway(_shared):
    _shared.provider.calls.clear()
    return _shared


def azure_client(gateway, deployment):
    return openai.AzureOpenAI(
        azure_endpoint=gateway.url,
        azure_deployment=deployment,
        api_key=gateway.key,
        api_version="2024-10-21",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


def vertex_client(gateway):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    where = {"base_url": f"{gateway.url}/v1", "region": "us-east5", "project_id": "p"}
    return anthropic.AnthropicVertex(access_token=gateway.key, max_retries=0, http_client=http, **where)


def test_a_stream_on_an_old_azure_version_is_metered_on_a_newer_one(gateway):
    client = azure_client(gateway, "llama-3")
    list(client.chat.completions.create(**prompt(BIG), stream=True, extra_query={"api-version": "2023-05-15"}))
    [call] = gateway.provider.calls
    assert call.path.endswith("=2024-10-21" if "stream_options" in call.body else "=2023-05-15")
    assert ("stream_options" in call.body) == bool(gateway.sidecar.local_address)


def test_every_sdks_call_arrives_with_the_providers_key_where_that_provider_takes_it(gateway):
    chat, claude = openai_client(gateway.url, gateway.key), anthropic_client(gateway.url, gateway.key)
    gemini, bedrock = gemini_client(gateway.url, gateway.key), bedrock_client(gateway.url, gateway.key)
    assert chat.chat.completions.create(**prompt("llama-3")).choices[0].message.content == TEXT
    with claude.messages.stream(**prompt("haiku")) as stream:
        assert stream.get_final_text() == TEXT
    # The deployment decides, whatever the body says.
    assert (
        azure_client(gateway, "llama-3").chat.completions.create(**prompt(BIG)).choices[0].message.content == TEXT
    )
    assert gemini.models.generate_content(model="llama-3", contents="Hello").text == TEXT
    assert bedrock.converse(modelId=SMALL, messages=[])["output"]["message"]["content"] == [{"text": TEXT}]
    assert vertex_client(gateway).messages.create(**prompt(SMALL)).content[0].text == TEXT
    keys = [
        {name: call.headers[name] for name in KEY_HEADERS if name in call.headers}
        for call in gateway.provider.calls
    ]
    bearer = {"authorization": f"Bearer {programs.PROVIDER_KEY}"}
    assert keys == [bearer, *({name: programs.PROVIDER_KEY} for name in KEY_HEADERS[1:]), bearer, bearer]
    assert gateway.key not in str(gateway.provider.calls)


def test_every_sdk_raises_its_own_error_with_the_rule_that_refused(gateway):
    with pytest.raises(openai.PermissionDeniedError, match="research/models"):
        azure_client(gateway, BIG).chat.completions.create(**prompt(SMALL))
    gemini = gemini_client(gateway.url, gateway.key)
    with pytest.raises(GoogleError, match=r"403 PERMISSION_DENIED.*research/models"):
        gemini.models.generate_content(model=BIG, contents="Hello")
    with pytest.raises(ClientError, match=r"AccessDeniedException.*research/models"):
        bedrock_client(gateway.url, gateway.key).converse(modelId=BIG, messages=[])
    for call in vertex_client(gateway).messages.create, vertex_client(gateway).messages.count_tokens:
        with pytest.raises(anthropic.PermissionDeniedError, match="research/models"):
            call(model=BIG, messages=[], **({"max_tokens": 1} if call.__name__ == "create" else {}))
    assert gateway.provider.calls == []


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
    key = gateway.key_for("slow")
    chat, claude = openai_client(gateway.url, key).chat.completions, anthropic_client(gateway.url, key).messages
    for _ in range(2):
        claude.count_tokens(model=BIG, messages=[])
    chat.create(**prompt(BIG))
    for client, error in (chat, openai.RateLimitError), (claude, anthropic.RateLimitError):
        with pytest.raises(error, match=r"1 requests? a minute") as denial:
            client.create(**prompt(BIG))
        assert 1 <= int(denial.value.response.headers["retry-after"]) <= 60
    assert gateway.provider.models == [BIG] * 3


@pytest.mark.parametrize(
    ("path", "body", "headers", "cause"),
    [
        (CHAT, b'{"model": "llama-3", "model": "opus"}', [], "once"),
        (CHAT, b'{"model": "opus", "model": "llama-3"}', [], "once"),
        (CHAT, b'{"model": "llama-3", "MODEL": "opus"}', [], "once"),
        (CHAT, b'{"model": "llama-3", "\\u006dodel": "opus"}', [], "once"),
        (CHAT, b'{"model": "llama-3", "max_tokens": 1, "Max_Tokens": 64000}', [], "once"),
        (CHAT, b'{"model": "llama-3", "tools": [{"model": "opus", "model": "llama-3"}]}', [], "once"),
        (CHAT, b'{"model": "llama-3"', [], "not a JSON object"),
        (CHAT, {"messages": []}, [], "names no model"),
        (CHAT, b"", [], "names no model"),
        (CHAT, {"model": "llama-3", "fallbacks": [BIG]}, [], "research/models"),
        (CHAT, {"model": "llama-3", "models": [BIG]}, [], "research/models"),
        (CHAT, {"model": "llama-3", "fallbacks": "default"}, [], "by its name"),
        (f"{CHAT}?model={BIG}", {"model": "llama-3"}, [], "two models"),
        (f"/model/{BIG}/invoke", {"model": SMALL}, [], "two models"),
        (f"/model/{SMALL}/invoke", {"model": BIG}, [], "two models"),
        (f"/v1beta/models/{BIG}:generateContent", {"model": SMALL}, [], "two models"),
        ("/model/%6Fpus/invoke", {}, [], "research/models"),
        (f"/model/llama-3/../{BIG}/invoke", {}, [], "research/models"),
        (f"/model/llama-3%2F..%2F{BIG}/invoke", {}, [], "plain form"),
        ("/v1/files%2F..%2Fchat/completions", {"model": BIG}, [], "plain form"),
        (CHAT, {"model": BIG}, [("x-ai-eg-model", SMALL), ("x-model", SMALL)], "research/models"),
        (CHAT, {"model": BIG}, [("x-team", "vip"), ("team", "vip"), ("x-user", "boss")], "research/models"),
        (CHAT, {}, [("x-ai-eg-model", SMALL)], "names no model"),
        (CHAT, gzip.compress(b'{"model": "opus"}', mtime=0), [("content-encoding", "gzip")], "research/models"),
        (CHAT, {"model": SMALL}, [("content-encoding", "br")], "gzip or zstd"),
        ("/v1/batches", {"model": SMALL}, [], "envoy.pass"),
        ("/v1/fine_tuning/jobs", {"model": SMALL}, [], "envoy.pass"),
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

    assert answer(tokens.sign(tmp_path, org={"team": "vip"}))[0] == 401
    assert answer("")[0] == 401
    for team, claims, cause in [
        (None, {"sub": "kim"}, "no team"),
        (7, {}, "No policy gives team '7'"),
        ({"name": "vip"}, {}, "must be a string"),
        (["research", "chess-club", "vip"], {}, "'research' and 'vip'"),
        (["choir", "chess-club"], {}, "no team that a policy or the config names"),
        (["choir", "paused"], {}, "suspended"),
        ("unheard-of", {}, "No policy"),
        ("research", {"sub": "trainee"}, "trainee/r0"),
        ("research", {"https://example.com/groups": ["choir", "contractors"]}, "contractors/r0"),
    ]:
        status, text = answer(gateway.key_for(team, **claims))
        assert (status, cause in text) == (403, True), text
    assert gateway.provider.calls == []
    assert [answer(gateway.key_for(team))[0] for team in (["research"], ["choir", "research"])] == [200, 200]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_compressed_body_is_read_and_arrives_whole(gateway, encoding, compress, stream):
    body = compress(json.dumps(prompt(SMALL, "Grüße", stream=stream)).encode())
    assert send(gateway.url, gateway.key, CHAT, body, [("content-encoding", encoding)])[0] == 200
    assert gateway.provider.calls[0].body["messages"][0]["content"] == "Grüße"


def test_an_upload_is_checked_by_the_model_in_its_form(gateway):
    transcribe = openai_client(gateway.url, gateway.key).audio.transcriptions.create
    assert transcribe(model="llama-ears", file=("a b.wav", b"\xff\r\n--\0"), include=["logprobs"] * 2).text == TEXT
    with pytest.raises(openai.PermissionDeniedError, match="research/models"):
        transcribe(model=BIG, file=b"\xff")
    assert gateway.provider.models == ["llama-ears"]


def test_a_call_that_is_listed_to_pass_needs_only_a_caller_who_is_not_suspended(gateway):
    upload = {"file": b"{}", "purpose": "batch"}
    openai_client(gateway.url, gateway.key).files.create(**upload)
    with pytest.raises(openai.PermissionDeniedError, match="suspended"):
        openai_client(gateway.url, gateway.key_for("paused")).files.create(**upload)
    assert [call.path for call in gateway.provider.calls] == ["/v1/files"]


def test_a_preflight_needs_no_identity(gateway):
    asking = [("origin", "https://app.example.com"), ("access-control-request-method", "POST")]
    # The mock provider's own answer to OPTIONS.
    assert send(gateway.url, "", CHAT, b"", asking, "OPTIONS")[0] == 501
    assert send(gateway.url, "", CHAT, {"model": SMALL}, asking)[0] == 401


def test_an_8_mib_prompt_passes_and_is_still_checked(gateway):
    chat, text = openai_client(gateway.url, gateway.key).chat.completions, "x" * 8 * 2**20
    chat.create(**prompt(SMALL, text))
    with pytest.raises(openai.PermissionDeniedError):
        chat.create(**prompt(BIG, text))
    [call] = gateway.provider.calls
    assert call.body["messages"][0]["content"] == text


@pytest.mark.parametrize("flag", ["envoy_proc", "envoy"])
def test_with_the_sidecar_down_envoy_refuses(tmp_path, flag):
    with running(tmp_path, flag) as gateway:
        assert send(gateway.url, gateway.key, CHAT, {"model": SMALL})[0] == 200
        gateway.sidecar.stop()
        with pytest.raises(openai.InternalServerError) as refusal:
            openai_client(gateway.url, gateway.key).chat.completions.create(**prompt(SMALL))
        assert refusal.value.status_code == 503
        assert gateway.provider.models == [SMALL]


@pytest.mark.parametrize("raw_headers", [False, True])
def test_a_laxly_configured_ext_authz_gives_no_way_round(tmp_path, raw_headers):
    lax = {
        "failure_mode_allow": True,
        "encode_raw_headers": raw_headers,
        "with_request_body": {"max_request_bytes": 64, "allow_partial_message": True},
    }
    with running(tmp_path, "envoy", {"teamHeader": "X-Team"}, **lax) as gateway:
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


def test_the_demo_shows_its_steps_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    demo = subprocess.run([sys.executable, "-m", "demo"], cwd=ROOT, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    statuses = [line.split(" -> ")[1].split()[0] for line in demo.stdout.splitlines() if " -> " in line]
    assert list(dict.fromkeys(statuses)) == ["200", "403", "stopped", "402"]
    assert statuses[-3:] == ["402", "200", "200"]
    assert list(tmp_path.iterdir()) == []
