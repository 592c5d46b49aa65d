"""`pdp gateway` as a command: what it refuses to start with, and how it ends."""

import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from demo import programs
from demo.provider import Provider
from harness.gateways import PROVIDER_KEYS, GatewayProcess, write_gateway_setup
from harness.policies import policy, usd
from harness.sidecars import SidecarProcess, run_pdp
from harness.waiting import eventually, free_port
from pdp.core.errors import Invalid
from pdp.proxy import checks
from tests.support.keys import make_key
from tests.support.proxy import bearer, call

BUDGET = [policy("web", usd(10), team="web")]


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def refusal(tmp_path, config, **env):
    """The one sentence that the command ends with. It must leave nothing behind."""
    (tmp_path / "tmp").mkdir()
    result = run_pdp("gateway", "--config", config, env=PROVIDER_KEYS | {"TMPDIR": str(tmp_path / "tmp")} | env)
    assert result.returncode != 0
    assert not [each for each in psutil.process_iter(["cmdline"]) if str(tmp_path) in str(each.info["cmdline"])]
    assert not list((tmp_path / "tmp").iterdir())
    [sentence] = [line for line in result.stderr.splitlines() if '"level": "info"' not in line]
    return sentence


@pytest.mark.parametrize(
    ("settings", "env", "words"),
    [
        ({}, {"OPENAI_API_KEY": " "}, "OPENAI_API_KEY is not set"),
        ({}, {"OPENAI_API_KEY": "two words"}, "OPENAI_API_KEY must hold a token"),
        ({"providers": {}}, {}, "names no provider"),
        ({"providers": {"openai": {"url": "127.0.0.1:1"}}}, {}, "providers.openai.url must be a URL"),
        ({"gateway": {"listen": "0.0.0.0:0"}}, {}, "set gateway.tls"),
        (
            {
                "gateway": {"jwt": {"issuer": "login", "audience": "pdp", "jwksFile": "keys.json"}},
                "signIn": {"issuer": "http://127.0.0.1:1", "clientId": "pdp", "clientSecretEnv": "SECRET"},
            },
            {},
            "one person would have two budgets: set envoy.userClaim",
        ),
        (
            {
                "gateway": {"jwt": {"issuer": "login", "audience": "pdp", "jwksFile": "keys.json"}},
                "signIn": {
                    "issuer": "http://127.0.0.1:1",
                    "clientId": "pdp",
                    "clientSecretEnv": "S",
                    "groupsClaim": "roles",
                },
                "envoy": {"userClaim": "email"},
            },
            {},
            "a token would escape rules: set envoy.groupsClaim",
        ),
        ({"gateway": {"tls": {"cert": "no.crt", "key": "no.key"}}}, {}, "cannot be read"),
        ({"envoy": {"teamHeader": "x-team"}}, {}, "envoy.teamHeader would let the gateway's clients choose"),
        ({"policies": [BUDGET[0] | {"kind": "Other"}]}, {}, "p.yaml"),
    ],
)
def test_a_bad_start_ends_with_one_sentence(tmp_path, provider, settings, env, words):
    assert words in refusal(tmp_path, write_gateway_setup(tmp_path, provider.url, **settings), **env)


def test_a_port_in_use_ends_it(tmp_path, provider):
    config = write_gateway_setup(tmp_path, provider.url, gateway={"listen": f"127.0.0.1:{provider.server_port}"})
    assert refusal(tmp_path, config).endswith(f"{provider.server_port}: Address already in use")


def test_an_envoy_that_refuses_its_configuration_ends_it_with_the_cause(tmp_path, provider):
    (tmp_path / "jwks.json").write_text("{}")
    tokens = {"issuer": "a", "audience": "b", "jwksFile": "jwks.json"}
    sentence = refusal(tmp_path, write_gateway_setup(tmp_path, provider.url, gateway={"jwt": tokens}))
    assert sentence.startswith("pdp: Envoy exited with status 1: ")
    assert "jwks" in sentence and len(sentence) < 250


def test_a_missing_envoy_is_named_with_the_extra_that_brings_one(tmp_path, monkeypatch):
    monkeypatch.setattr(checks.sysconfig, "get_path", lambda _: str(tmp_path))
    with pytest.raises(Invalid, match=r"envoy is not on the PATH.*\[gateway\]"):
        checks.find_envoy({"PATH": str(tmp_path)})


def test_sigterm_lets_an_open_stream_finish_and_charges_it(tmp_path, provider):
    config = write_gateway_setup(tmp_path, provider.url, BUDGET)
    # A secret that was made from a file often ends in a line break.
    with GatewayProcess(config, env={"OPENAI_API_KEY": "secret\n"}) as gateway, ThreadPoolExecutor() as pool:
        envoy, its_folder = gateway.envoy, gateway.envoy_folder
        stream = pool.submit(call, gateway.url, bearer(gateway.key(team="web")), text="wait", stream=True)
        eventually(lambda: provider.answering)
        gateway.process.terminate()
        eventually(lambda: not is_listening(gateway.url))
        assert gateway.http("/readyz")[0] == 503
        provider.release.set()
        assert stream.result().text.endswith("data: [DONE]\n\n")
        assert gateway.process.wait(30) == 0
    assert has_ended(envoy) and not its_folder.exists()
    assert provider.calls[0].headers["authorization"] == "Bearer secret"
    with GatewayProcess(config) as again:
        usage = again.client.team_usage(team="web")
    assert (usage.month_micro_usd, usage.estimated_micro_usd) == (provider.billed, 0)


def test_a_second_signal_ends_the_wait_for_open_calls(tmp_path, provider):
    with GatewayProcess(write_gateway_setup(tmp_path, provider.url)) as gateway, ThreadPoolExecutor() as pool:
        pool.submit(call, gateway.url, bearer(gateway.key(team="web")), text="wait", stream=True)
        eventually(lambda: provider.answering)
        gateway.process.send_signal(signal.SIGINT)
        eventually(lambda: not is_listening(gateway.url))
        gateway.process.send_signal(signal.SIGINT)
        assert gateway.process.wait(30) == 0
        assert gateway.logs()[-1]["message"] == "open calls are cut short"


def test_if_envoy_dies_the_command_ends_with_the_cause(tmp_path, provider):
    with GatewayProcess(write_gateway_setup(tmp_path, provider.url)) as gateway:
        gateway.envoy.kill()
        assert gateway.process.wait(30) == 1
        assert gateway.log_file.read_text().endswith("pdp: Envoy was ended by SIGKILL\n")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
def test_if_the_sidecar_is_killed_envoy_ends_too(tmp_path, provider):
    with GatewayProcess(write_gateway_setup(tmp_path, provider.url)) as gateway:
        envoy, its_folder = gateway.envoy, gateway.envoy_folder
        gateway.process.kill()
        eventually(lambda: has_ended(envoy))
    shutil.rmtree(its_folder)


def test_the_printed_configuration_serves_beside_a_sidecar_and_says_when_that_is_down(tmp_path, provider):
    url = f"http://127.0.0.1:{free_port()}"
    config = write_gateway_setup(tmp_path, provider.url, gateway={"listen": url[7:]}, localListen="unix:pdp.sock")
    printed = run_pdp("gateway", "--config", config, "--print-envoy", env=PROVIDER_KEYS).stdout
    assert not [key for key in PROVIDER_KEYS.values() if key in printed]
    (tmp_path / "envoy.yaml").write_text(printed)
    with programs.envoy(tmp_path, PROVIDER_KEYS):
        down = call(url, bearer("any"))
        assert (down.status, down.headers["content-type"]) == (503, "application/json")
        assert "sidecar is not answering" in down.sentence
        sidecar = SidecarProcess(config, "--envoy-proc")
        try:
            assert call(url, bearer(make_key(sidecar, team="web")[0])).status == 200
        finally:
            sidecar.stop()
    assert provider.calls[0].headers["authorization"] == "Bearer openai-secret"
