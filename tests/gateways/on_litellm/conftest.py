import json
import shutil
import socket
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml

from demo.provider import Provider
from harness import litellm_proxy
from harness.policies import allow, policy
from harness.sidecars import Sidecar, write_setup
from tests.support import gateways
from tests.support.gateways import EMBEDDING, FREE, GEMINI, GPT, HAIKU, IMAGE, LONG_GPT, OPUS, SONNET, UNPRICED
from tests.support.model_clients import send

KEYS = {
    **{f"sk-team{number}": {"team_alias": f"team{number}"} for number in range(300)},
    "sk-vip": {"team_alias": "vip"},
    "sk-research": {"team_alias": "research", "team_id": "vip", "user_id": "kim"},
    "sk-trainee": {"team_alias": "research", "user_id": "trainee"},
    "sk-web": {"team_alias": "web", "team_id": "id-1"},
    "sk-web-renamed": {"team_alias": "free", "team_id": "id-1"},
    "sk-not-web": {"team_alias": "web", "team_id": "id-2"},
    "sk-unnamed": {"team_id": "id-3"},
    "sk-named-later": {"team_alias": "free", "team_id": "id-3"},
    "sk-tagged": {
        "team_alias": "tagged",
        "key_alias": "ci",
        "metadata": {"costCenter": 4711, "tags": ["product:shop", "plain"], "note": "not for a log\n" * 99},
    },
    "sk-loner": {"user_id": "lee"},
    "sk-listed": {"team_alias": "vip", "metadata": {"groups": ["unknown", "contractors"]}},
    "sk-typed": {"team_alias": "vip", "metadata": {"groups": "unknown, contractors"}},
    "sk-garbled": {"team_alias": "vip", "metadata": {"groups": {"contractors": True}}},
}
# What Kubernetes sets for a Service named pdp-litellm.
SERVICE_LINKS = {
    "PDP_LITELLM_PORT": "tcp://10.0.0.11:4000",
    "PDP_LITELLM_PORT_4000_TCP": "tcp://10.0.0.11:4000",
    "PDP_LITELLM_PORT_4000_TCP_ADDR": "10.0.0.11",
    "PDP_LITELLM_PORT_4000_TCP_PORT": "4000",
    "PDP_LITELLM_PORT_4000_TCP_PROTO": "tcp",
    "PDP_LITELLM_SERVICE_HOST": "10.0.0.11",
    "PDP_LITELLM_SERVICE_PORT": "4000",
    "PDP_LITELLM_SERVICE_PORT_HTTP": "4000",
    "PDP_LITELLM_METRICS_SERVICE_HOST": "10.0.0.12",
}


@contextmanager
def unreachable_url():
    """Its queue of connections is full, so the kernel leaves new ones unanswered."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        yield f"http://127.0.0.1:{full.getsockname()[1]}"


def configure(provider, unreachable):
    config = litellm_proxy.example_config(provider)
    claude, _, llama = (entry["litellm_params"] for entry in config["model_list"])
    prices = {key: value for key, value in llama.items() if "cost" in key}
    openai = {key: value for key, value in llama.items() if key not in prices}
    hosted = (GPT, LONG_GPT, IMAGE, EMBEDDING, "tts-1", "gpt-4o-transcribe", "omni-moderation-latest")
    more = {
        **{name: {**openai, "model": f"openai/{name}"} for name in hosted},
        SONNET: {**claude, "model": f"anthropic/{SONNET}"},
        GEMINI: {**claude, "model": f"gemini/{GEMINI}"},
        **{name: {**openai, "model": f"openai/{name}"} for name in ("gpt-audio-mini", "whisper-1")},
        "gemini-3-pro-image-preview": {**claude, "model": "gemini/gemini-3-pro-image-preview"},
        "claude-opus-9-1": {**claude, "model": "anthropic/claude-opus-9-1"},
        "claude-opus-4-5": {
            **claude,
            "model": "anthropic/claude-opus-4-5",
            "pdp_provider": "vertex_ai",
            "vertex_location": "us-east5",
        },
        "our-opus": {
            **claude,
            "model": "anthropic/claude-opus-4-5",
            "pdp_provider": "vertex_ai",
            "vertex_location": "us-east5",
        },
        "maker/unheard-of": {**openai, "model": "openrouter/maker/unheard-of"},
        "bedrock-haiku": {
            "model": f"bedrock/global.anthropic.{HAIKU}-20251001-v1:0",
            "aws_bedrock_runtime_endpoint": provider.url,
            "aws_region_name": "us-east-1",
            "api_key": "mock",
        },
        # LiteLLM has no price for these.
        **{name: {**openai, "model": f"hosted_vllm/{name}"} for name in (FREE, UNPRICED, "llama-sidecar")},
        "llama-claude": {**claude, **prices, "model": "anthropic/llama-claude"},
        "llama-gpt": {**llama, "model": "openai/llama-gpt"},
        "llama-unreachable-claude": {**claude, **prices, "model": "anthropic/away", "api_base": unreachable},
        "llama-unreachable-gpt": {**llama, "model": "openai/away", "api_base": unreachable},
        "llama-rerank": {**llama, "model": "hosted_vllm/llama-rerank"},
        "llama-auto": {
            "model": "auto_router/complexity_router",
            "complexity_router_default_model": "llama-claude",
            "complexity_router_config": {
                "tiers": dict.fromkeys(["SIMPLE", "MEDIUM", "COMPLEX", "REASONING"], "llama-claude"),
                "classifier_type": "llm",
                "classifier_llm_config": {"model": "llama-free", "timeout_ms": 60_000},
            },
        },
        **{
            f"llama-auto-to-{chosen}": {
                "model": "auto_router/complexity_router",
                "complexity_router_default_model": chosen,
                "complexity_router_config": {
                    "tiers": dict.fromkeys(["SIMPLE", "MEDIUM", "COMPLEX", "REASONING"], chosen),
                    "classifier_type": "llm",
                    "classifier_llm_config": {"model": "llama-3", "timeout_ms": 60_000},
                },
            }
            for chosen in ("llama-3", "llama-claude")
        },
        "llama-free": {**llama, **dict.fromkeys(prices, 0), "model": "hosted_vllm/llama-free"},
        **{
            f"llama-broken{suffix}": {**claude, **prices, "model": "anthropic/broken"}
            for suffix in ("", "-then-big", "-then-id", "-then-small")
        },
    }
    config["model_list"][1]["model_info"] = {"id": "llama-id-of-big"}
    config["model_list"] += [{"model_name": name, "litellm_params": params} for name, params in more.items()]
    config["model_list"] += [
        {
            "model_name": name,
            "litellm_params": {**params, "api_key": credential},
            "model_info": {"pdp_credential": credential},
        }
        for name, params, credential in (
            ("on-claude", more[SONNET], "max"),
            ("on-codex", more[GPT], "codex"),
            ("on-two", more[SONNET], "max"),
            ("on-two", more[SONNET], "spare"),
            ("on-claude-then-api", more[SONNET], "max"),
        )
    ]
    config["model_list"] += [
        {"model_name": "at-two-hosts", "litellm_params": more[GPT]},
        {
            "model_name": "at-two-hosts",
            "litellm_params": {**openai, "model": "azure/dep1"},
            "model_info": {"base_model": GPT},
        },
    ]
    settings = config["litellm_settings"]
    settings |= {"cache": True, "cache_params": {"type": "local", "mode": "default_off"}}
    settings["callbacks"].append("probe.callback")
    settings["model_group_settings"] = {"forward_client_headers_to_llm_api": [SONNET]}
    config["router_settings"] = {
        "num_retries": 0,
        "disable_cooldowns": True,
        "model_group_alias": {"llama-alias-of-big": OPUS, "small": HAIKU},
        "fallbacks": [
            {"llama-broken-then-big": [OPUS]},
            {"llama-broken-then-id": ["llama-id-of-big"]},
            {"llama-broken-then-small": [OPUS, "llama-claude"]},
            {"on-claude-then-api": [SONNET]},
        ],
    }
    return config


class LiteLLM(gateways.Gateway):
    def __init__(self, url, provider, sidecar, setup):
        super().__init__(url, provider, sidecar, "sk-{}".format)
        self._setup = setup

    def restart_sidecar(self, *clock):
        self.sidecar.stop()
        self.sidecar = Sidecar(self._setup, gateways.ENVIRONMENT, *clock)

    @contextmanager
    def reasoning_at(self, tokens_a_second):
        usual = self.probe("reasoning", {"pace": tokens_a_second})
        try:
            yield
        finally:
            self.probe("reasoning", {"pace": usual})

    def probe(self, action, body=None):
        """Runs a function of probe.py in the proxy's process."""
        status, text = send(self.url, "", f"/probe/{action}", body or {})
        assert status == 200, text
        return json.loads(text)


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    folder, example = tmp_path_factory.mktemp("litellm"), litellm_proxy.EXAMPLE
    shutil.copy(Path(__file__).with_name("probe.py"), folder)
    policies = [
        yaml.safe_load((example / "policies/research.yaml").read_text()),
        policy("vip", allow("*"), team="vip"),
        policy("trainee", allow(HAIKU), user="trainee"),
    ]
    with TemporaryDirectory() as sockets, Provider() as provider, unreachable_url() as unreachable:
        address = f"unix:{sockets}/pdp.sock"
        config = yaml.safe_load((example / "pdp.yaml").read_text()) | gateways.CONFIG
        config |= {"localListen": address, "groups": {"contractors": {}}, "decisionLog": "decisions.jsonl"}
        config["tags"] = {"costCenter": {}, "product": {}, "repo": {"client": True}}
        config["models"] = {**config["models"], "llama-sidecar": {"price": {"input": 1, "output": 2}}}
        del config["policies"]
        setup = write_setup(folder, policies, **config)
        env = {"PDP_LITELLM_ADDRESS": address, "PDP_LITELLM_TIMEOUT": "60", "PDP_LITELLM_GROUPS_FIELD": "groups"}
        env |= {"PDP_LITELLM_LOCAL": "true"} | SERVICE_LINKS | litellm_proxy.pointed_at(provider)
        with litellm_proxy.proxy(folder, configure(provider, unreachable), KEYS, **env) as url:
            gateway = LiteLLM(url, provider, Sidecar(setup, gateways.ENVIRONMENT), setup)
            try:
                yield gateway
            finally:
                gateway.sidecar.stop()


@pytest.fixture
def gateway(_shared):
    yield _shared
    _shared.reset()


# Before xdist reads the marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            # The first test may have to install LiteLLM.
            item.add_marker(pytest.mark.timeout(1200))
            item.add_marker(pytest.mark.xdist_group("litellm"))
