"""Admit and Settle against LiteLLM's own budget reservation over Redis, and against two bare Redis scripts."""

import json
import subprocess
from functools import partial

from bench import require
from bench.gateway import Gateway
from bench.report import compare
from bench.rounds import alternate, p50
from bench.servers.redis import Redis
from bench.servers.sidecar import Sidecar
from harness import litellm_proxy
from harness.policies import policy, save, usd
from harness.postgres import Postgres

_MODEL, _CALLS = "claude-haiku-4-5", 100
_ADMIT = {
    "caller": {"team": "ml", "user": "kim"},
    "model": _MODEL,
    "estimate": {"inputTokens": 8, "outputTokens": 100},
}
_USED = {"inputTokens": 8, "outputTokens": 20}
_LITELLM, _FLOOR = "LiteLLM over Redis", "two bare Redis scripts"


def measure(lab):
    with Postgres() as postgres, _sidecar(lab, postgres) as sidecar, Redis(lab) as redis:
        command = [
            litellm_proxy.python(),
            "-m",
            "bench.litellm_reserving",
            str(redis.port),
            sidecar.address,
            _MODEL,
        ]
        production = litellm_proxy.environ(LITELLM_MODE="PRODUCTION", LITELLM_LOG="ERROR")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=lab.folder, env=production, **pipes) as process:
            contenders = {
                "grpc": partial(_in_litellm, process, "grpc"),
                "client": partial(_in_litellm, process, "local"),
                _LITELLM: partial(_in_litellm, process, "litellm"),
                "socket": partial(_from_a_socket, Gateway(sidecar.address)),
                _FLOOR: lambda _: redis.bare_reservations(_CALLS),
            }
            rounds = alternate(contenders, lab.effort(21, 3), warm_up=True)
    times, name = {way: p50(found) for way, found in rounds.items()}, "Admit and Settle p50, two budgets"
    yield compare(f"{name}, from a plain socket", "µs", times["socket"], _LITELLM, times[_LITELLM], ("≤", 0.2))
    yield compare(f"{name}, from a plain socket", "µs", times["socket"], _FLOOR, times[_FLOOR])
    yield compare(f"{name}, by the Python client", "µs", times["client"], _LITELLM, times[_LITELLM], ("≤", 0.2))
    yield compare(f"{name}, by the Python client", "µs", times["client"], "a plain socket", times["socket"])
    yield compare(f"{name}, by the Python client without `local`", "µs", times["grpc"], _LITELLM, times[_LITELLM])


def _sidecar(lab, postgres):
    sidecar = Sidecar(lab, policies=10, files=1, database=postgres.create_database().url())
    save(sidecar.folder / "policies/ml.yaml", policy("ml", usd(10**6), usd(10**6, per="user"), team="ml"))
    sidecar.other_policies = 1
    return sidecar


def _in_litellm(process, way, _):
    print(way, _CALLS, file=process.stdin, flush=True)
    require(answer := process.stdout.readline(), "LiteLLM's process failed")
    return json.loads(answer)


def _from_a_socket(gateway, _):
    statuses, times = zip(*(gateway.admit_and_settle(_ADMIT, _USED) for _ in range(_CALLS)), strict=True)
    require(not any(statuses), "an Admit was refused")
    return times
