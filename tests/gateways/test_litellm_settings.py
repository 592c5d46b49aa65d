"""The callback's PDP_LITELLM_* variables."""

import subprocess

import pytest

from demo.provider import Provider
from harness import litellm_proxy
from harness.policies import allow, policy, rate
from tests.support.model_clients import prompt, send

# The first test may have to install LiteLLM.
pytestmark = pytest.mark.timeout(1200)

SMALL, BIG = "claude-haiku-4-5", "claude-opus-4-6"
CHAT = "/v1/chat/completions"


def test_the_settings_loosen_only_what_they_name(tmp_path, start):
    sidecar = start(
        [policy("ml", allow(SMALL), rate(tpm=5000), team="ml"), policy("lee", allow(SMALL), user="lee")]
    )
    keys = {"sk-ml": {"team_id": "ml", "team_alias": "other"}, "sk-lee": {"user_id": "lee"}}
    settings = {"ADDRESS": sidecar.address, "TIMEOUT": "60", "FAIL_OPEN": "true", "REQUIRE_TEAM": "false"}
    settings |= {
        "TEAM_FIELDS": "team_id",
        "PASS": "atext_completion, queue, allm_passthrough_route",
        "DEFAULT_OUTPUT_TOKENS": "7000",
    }
    env = {f"PDP_LITELLM_{name}": value for name, value in settings.items()}
    with (
        Provider() as provider,
        litellm_proxy.proxy(tmp_path, litellm_proxy.example_config(provider), keys, **env) as url,
    ):
        for key in keys:
            statuses = [send(url, key, CHAT, prompt(model))[0] for model in (SMALL, BIG, "x" * 300)]
            assert statuses == [200, 403, 403]
        assert send(url, "sk-ml", "/v1/completions", {"model": BIG, "prompt": "Hello"})[0] == 200
        assert send(url, "sk-ml", "/queue/chat/completions", prompt(BIG, priority=0))[0] == 200
        assert send(url, "sk-ml", "/vllm/chat/completions", prompt("llama-3"))[0] == 200
        status, text = send(url, "sk-ml", CHAT, prompt(SMALL, max_tokens=None))
        assert (status, "estimate of 7,008 " in text) == (429, True), text
        sidecar.stop()
        assert send(url, "sk-ml", CHAT, prompt(BIG))[0] == 200
        assert provider.models == [SMALL, SMALL, BIG, BIG, "llama-3", BIG]


def test_a_bad_setting_stops_the_proxy_and_is_named():
    command = [litellm_proxy.python(), "-c", "import pdp.gateways.litellm"]
    env = litellm_proxy.environ(PDP_LITELLM_FAILOPEN="1", PDP_LITELLM_TIMEOUT="soon")
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 1
    assert "PDP_LITELLM_FAILOPEN: not a known variable" in result.stderr
    assert "PDP_LITELLM_TIMEOUT: Input should be a valid number" in result.stderr
