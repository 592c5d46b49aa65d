"""The LiteLLM proxy with and without the callback, in front of a mock provider that answers at once."""

import json
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from statistics import median

from bench import require
from bench.report import Row, compare
from bench.rounds import alternate, p50
from demo.provider import Provider
from harness import litellm_proxy
from harness.policies import allow, policy, rate, usd
from harness.prompts import code
from harness.sidecars import SidecarProcess, write_setup
from pdp.formats.prompts import read_prompt

_MODEL = "claude-haiku-4-5"
_HEADERS = {"authorization": "Bearer sk-bench", "content-type": "application/json"}
_PROMPTS = {
    "a short prompt": [{"role": "user", "content": "Hello"}],
    "100,000 tokens in 101 messages": [
        {"role": ("user", "assistant")[number % 2], "content": [{"type": "text", "text": code(990)}]}
        for number in range(101)
    ],
}
_CALLS = 10
_CALLBACKS = {
    "ours": ["pdp.gateways.litellm.callback"],
    "bare": ["bench.servers.bare_callback.callback"],
    "none": [],
}


def measure(lab):
    with ExitStack() as stack:
        proxies = _start(lab, stack)
        for name, messages in _PROMPTS.items():
            body = json.dumps({"model": _MODEL, "max_tokens": 1000, "messages": messages}).encode()
            contenders = {way: _caller(url, body, way == "ours") for way, url in proxies.items()}
            ours, bare, without = map(p50, alternate(contenders, lab.effort(31, 11), warm_up=True).values())
            measure = f"LiteLLM with the callback, p50: {name}"
            yield compare(measure, "ms", ours, "without", without, ("≤", 1.1))
            yield compare(
                f"Floor: LiteLLM with a bare Admit and Settle, p50: {name}", "ms", bare, "without", without
            )
    durations = [_milliseconds(read_prompt, {"messages": messages}) for _ in range(101)]
    yield Row(f"Estimating holds LiteLLM's event loop, p50: {name}", "ms", median(durations), ("≤", 1))


def _start(lab, stack):
    """The proxies' URLs, by their callback. The sidecar is on the other core, with the client."""
    provider, address = stack.enter_context(Provider(remember=False)), f"unix:{lab.folder}/pdp.sock"
    rules = allow(_MODEL), rate(rpm=10**6, tpm=10**9), usd(10**6)
    sidecar = SidecarProcess(write_setup(lab.folder, [policy("ml", *rules, team="ml")], localListen=address))
    stack.callback(sidecar.stop)
    urls, keys = {}, {"sk-bench": {"team_alias": "ml"}}
    for way, callbacks in _CALLBACKS.items():
        config, folder = litellm_proxy.example_config(provider), lab.folder / way
        folder.mkdir()
        config["litellm_settings"]["callbacks"] = callbacks
        env = {"PDP_LITELLM_ADDRESS": address, "PDP_LITELLM_LOCAL": "true", **litellm_proxy.pointed_at(provider)}
        launcher = "taskset", "-c", str(lab.server_core)
        urls[way] = stack.enter_context(litellm_proxy.proxy(folder, config, keys, launcher, **env))
    return urls


def _caller(url, body, metered):
    def call(connection):
        connection.request("POST", "/v1/chat/completions", body, _HEADERS)
        answer = connection.getresponse()
        text = answer.read()
        require(answer.status == 200, f"LiteLLM answered {answer.status}: {text[:300]}")
        require(("x-pdp-budget-remaining-usd" in answer.headers) == metered, "the wrong proxy has the callback")

    def calls(_):
        """One straight after another, so that each also waits for the settling of the one before."""
        with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
            return [_milliseconds(call, connection) for _ in range(_CALLS)]

    return calls


def _milliseconds(function, argument):
    started = time.perf_counter()
    function(argument)
    return 1000 * (time.perf_counter() - started)
