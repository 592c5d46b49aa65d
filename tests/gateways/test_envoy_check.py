"""Reading a CheckRequest, and the service without Envoy in front."""

import gzip
import json
import subprocess
import sys

import pytest
import zstandard

from harness.sidecars import run_pdp, status, write_setup
from pdp.app import App
from pdp.client.channel import open_channel
from pdp.config import Envoy
from pdp.core.errors import Exhausted, Invalid
from pdp.envoy.v1.envoy_pb2 import CheckRequest, CheckResponse
from pdp.live.metering import LiveMeter
from pdp.server.envoy import check as service
from pdp.server.envoy.bodies import MAX_BODY_BYTES, MAX_FORM_PARTS, MAX_VALUES
from pdp.server.envoy.identity import caller_of
from pdp.server.lanes import Lane
from pdp.settings import load_settings
from tests.support.snapshots import snapshot_of

CHECK = "/envoy.service.auth.v3.Authorization/Check"
NAMED = b"Content-Disposition: form-data; name="
MODEL = (NAMED + b'"model"', b"a")


def check(body=b"", path="/v1/chat/completions", method="POST", headers=None, claims=(), **route):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    http = {"method": method, "path": path, "raw_body": body, "headers": headers or {}}
    request = CheckRequest(attributes={"request": {"http": http}, "context_extensions": {"team": "ml", **route}})
    for index, payload in enumerate(claims):
        request.attributes.metadata_context.filter_metadata["envoy.filters.http.jwt_authn"][str(index)] = payload
    return request


def admit_request(request, settings):
    head = service.head_of(request)
    return service.read(
        request, head, caller_of(service.sources_of(request, head), settings, snapshot_of()), settings
    )


def read(request, settings):
    asked = admit_request(request, settings)
    return asked.caller.team, asked.caller.user, asked.model or None


def form(*parts, end=b"--b--\r\n"):
    body = b"".join(b"--b\r\n%s\r\n\r\n%s\r\n" % part for part in parts) + end
    return check(body, "/v1/images/edits", headers={"content-type": "multipart/form-data; boundary=b"})


def packed(body, encoding):
    return check(body, headers={"content-encoding": encoding})


@pytest.mark.parametrize(
    ("asked", "model"),
    [
        (check({"model": "a", "metadata": {"model": "b"}, "fallbacks": []}), "a"),
        (check({"model": "a", "input": '"' + ",[{" * MAX_VALUES}), "a"),
        (check({"model": "a", "tools": [{"input_schema": {"properties": {"model": {}}}}]}), "a"),
        (
            check(b'\xef\xbb\xbf{"model": "a"}\r\n', headers={"content-type": "Application/JSON; charset=UTF-8"}),
            "a",
        ),
        (check({"model": "a"}, "/v1/messages?beta=true&model=a"), "a"),
        (
            check({}, "/model/arn%3Aaws%3Abedrock%3Aprofile%2Fa.b-v1%3A0/converse-stream"),
            "arn:aws:bedrock:profile/a.b-v1:0",
        ),
        (check({"model": "models/a"}, "/v1beta/models/a:streamGenerateContent?alt=sse"), "a"),
        (check({}, "/v1/projects/p/locations/l/publishers/anthropic/models/a@1:rawPredict"), "a@1"),
        (check({"model": "a"}, "/openai/deployments/a/chat/completions?api-version=1"), "a"),
        (check({"model": "b"}, "/openai/deployments/a/chat/completions"), "a"),
        (check({"model": "a"}, "/v1/projects/p/locations/l/endpoints/openapi/chat/completions"), "a"),
        (check({"model": "a"}, "/api/generate"), "a"),
        (check({"model": "a", "input": "half an emoji: \ud83d"}), "a"),
        (form(MODEL, *[(NAMED + b"image; filename=a.png; filename*=utf-8''a.png", b"\xff")] * 2), "a"),
        (packed(zstandard.compress(b'{"model":') + zstandard.compress(b'"a"}'), "zstd"), "a"),
        (check(path="/v1/responses/resp_1", method="DELETE"), None),
        (check(path="/v1/models?limit=5", method="GET"), None),
    ],
)
def test_the_model_is_found(asked, model):
    assert read(asked, Envoy()) == ("ml", "", model)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (check({"Model": "a"}), "lower case"),
        (check({"model": ["a"]}), "as a string"),
        (check({"model": ""}), "empty"),
        (check({"model": "a\ud800"}), "not printable"),
        (check({"model": "a" * 256}), "longer"),
        (check([["model", "a"]]), "not a JSON object"),
        (check(b"[" * 100_000), "not a JSON object"),
        (check('{"model": "a"}'.encode("utf-16")), "not a JSON object"),
        (check({"model": "a", "tools": [{"type": "advisor", "model": ["b"]}]}), "by its name"),
        (form(MODEL, MODEL), "more than once"),
        (form(MODEL, (NAMED + b'"MODEL"', b"b")), "lower case"),
        (form(MODEL, (NAMED + b'"x"; name="model"', b"b")), "one plain name"),
        (form((MODEL[0] + b"\r\nContent-Transfer-Encoding: base64", b"Yg==")), "one plain name"),
        (form((MODEL[0] + b'; filename="m"', b"a")), "as a string"),
        (form(MODEL, (NAMED + b'"x"', b"\n--b\n" + MODEL[0] + b"\n\nb")), "not cleanly divided"),
        (form(MODEL, end=b""), "not cleanly divided"),
        (form(*[(NAMED + b'"x[]"', b"")] * (MAX_FORM_PARTS + 1)), "limit of 1,000 parts"),
        (check(b'{"model": "a\\\\", "input": [' + b"1," * MAX_VALUES + b"1]}"), "limit of 1,000,000 commas"),
        (packed(gzip.compress(b" " * (MAX_BODY_BYTES + 1), 1), "gzip"), "expands past the limit of 32 MiB"),
        (packed(zstandard.compress(b" " * 2**20) * 100_000, "zstd"), "expands past the limit of 32 MiB"),
        (packed(gzip.compress(b'{"model": "a"}') + gzip.compress(b'{"model": "b"}'), "gzip"), "one whole gzip"),
        (packed(gzip.compress(b'{"model": "a"}')[:-1], "gzip"), "one whole gzip"),
        (packed(b'{"model": "a"}', "zstd"), "one whole zstd"),
        (check(path="/v1/models/a", method="GET", headers={"upgrade": "websocket"}), "envoy.pass"),
        (check({"model": "a"}, headers={"content-type": "application/json; charset=utf-7"}), "content-type"),
        (check({"model": "a"}, "/bedrock/model/b/invoke"), "not known"),
        (check({"model": "a"}, "/model/b/invoke/"), "not known"),
        (check({"model": "a"}, "/%6dodel/b/invoke"), "not known"),
        (check({"model": "a"}, "//model/b/invoke"), "plain form"),
        (check({}, "/model/a%252Fb/invoke"), "plain form"),
        (check({}, "/v1/chat/completions?model=a"), "names no model"),
        (check({"model": "a"}, "/v1/files", "GET"), "names no model"),
        (check(path="/v1/models/../files", method="GET"), "plain form"),
        (check(path="/model/a/invoke", headers={"content-length": "9"}), "with_request_body"),
        (check(path="/v1/models", method="GET", team=""), "no team"),
    ],
)
def test_what_a_provider_might_read_differently_is_refused(asked, cause):
    with pytest.raises(Invalid, match=cause):
        read(asked, Envoy())


def test_identity_comes_from_the_route_then_the_token_then_a_header():
    named = Envoy(teamClaim="org", userClaim="sub", teamHeader="x-team", userHeader="x-user")
    sources = {"headers": {"x-team": "header", "x-user": "lee"}, "claims": [{"org": "token"}]}
    assert read(check({"model": "a"}, **sources), named) == ("ml", "lee", "a")
    assert read(check({"model": "a"}, **sources, team="", user="kim"), named) == ("token", "kim", "a")
    assert read(check({"model": "a"}, team="", user="kim"), Envoy(requireTeam=False)) == ("", "kim", "a")
    for asked, settings, cause in [
        (check({"model": "a"}, **sources, team=""), Envoy(), "no team"),
        (check({"model": "a"}, team=""), Envoy(requireTeam=False), "no team"),
        (check({"model": "a"}, team="", claims=[{"org": "a"}, {"org": "b"}]), named, "one string"),
    ]:
        with pytest.raises(Invalid, match=cause):
            read(asked, settings)


def test_a_wildcard_passes_no_call_that_can_be_metered():
    wide = Envoy(**{"pass": ["POST /v1/*"]})
    assert read(check({}, "/v1/batches"), wide) == ("ml", "", None)
    assert read(check({"model": "a"}, headers={"upgrade": "websocket"}), wide) == ("ml", "", "a")
    for path in ("/v1/chat/completions", "/v1/chat/completions/", "/v1/Messages", "/v1/%72esponses"):
        with pytest.raises(Invalid, match="names no model"):
            read(check({}, path), wide)


def test_the_route_or_a_trusted_header_names_the_provider():
    named, headers = Envoy(providerHeader="X-Provider"), {"x-provider": "groq"}
    assert admit_request(check({"model": "a"}, headers=headers), named).provider == "groq"
    assert admit_request(check({"model": "a"}, headers=headers, provider="openai"), named).provider == "openai"


def test_a_trusted_header_lists_the_groups():
    request = check({"model": "a"}, headers={"x-groups": "choir, contractors,"})
    asked = admit_request(request, Envoy(groupsHeader="X-Groups"))
    assert asked.caller.groups == ["choir", "contractors"]


def test_every_failure_is_a_denial_that_is_counted_and_logged(tmp_path, monkeypatch):
    config = write_setup(tmp_path, enforces=["modelAccess", "rpm"], decisionLog="decisions", adminListen="off")
    app = App(load_settings(str(config), {}, {}), {}, envoy=True)
    app.start()
    channel = open_channel(app.decisions.addresses[0], None)

    def answer(data):
        response = channel.unary_unary(CHECK, None, CheckResponse.FromString)(data, timeout=60)
        assert (response.status.code == 0) == response.HasField("ok_response")
        return response.denied_response.status.code or 200, response.denied_response.body

    def raising(error):
        def fail(*_, **__):
            raise error

        return fail

    allowed, odd_name = check({"model": "small"}).SerializeToString(), '"}\\<b>'
    try:
        assert answer(allowed)[0] == 200
        assert answer(check({"model": "small", "x": "x" * 30 * 2**20}).SerializeToString())[0] == 200
        assert app.state.meter.open_tickets == 0
        assert answer(b"")[0] == answer(b"\xff\xff")[0] == 403
        denial = answer(check({"model": odd_name}).SerializeToString())[1]
        assert repr(odd_name) in json.loads(denial)["error"]["message"]
        monkeypatch.setattr(LiveMeter, "admit", raising(RuntimeError("a bug")))
        assert answer(allowed)[0] == 503
        monkeypatch.setattr(Lane, "check", raising(Exhausted("the lane is full")))
        assert "the lane is full" in answer(allowed)[1]
    finally:
        channel.close()
        app.stop()
    lines = [json.loads(line) for line in (tmp_path / "decisions").read_text().splitlines()]
    reasons = [line["reason"] for line in lines if not line["allowed"]]
    assert reasons == ["invalid_request", "invalid_request", "policy_denies", "internal_error", "overloaded"]


def test_without_the_flag_there_is_no_check(start):
    with status("UNIMPLEMENTED"):
        start().channel.unary_unary(CHECK)(b"", timeout=60)
    imports = "import sys, pdp.app, pdp.cli.main; sys.exit('envoy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", imports]).returncode == 0


def test_it_refuses_to_start_with_more_than_envoy_can_enforce(tmp_path):
    result = run_pdp("serve", "--envoy", "--config", write_setup(tmp_path))
    assert result.returncode == 2
    assert "cannot enforce tpm, tokensPerDay, budget, usageCap" in result.stderr
