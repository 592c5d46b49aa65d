"""Behind real Envoy, the external processor against one on the same server that does nothing."""

import argparse
import asyncio
import json
import resource
import socket
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil

from bench import require
from bench.model_traffic import Provider, clients
from bench.report import Row, compare
from bench.rounds import alternate, p50
from demo import programs, tokens
from harness.policies import allow, policy, rate, save, usd
from pdp.client import Client

_STREAMS, _CHUNKS, _INTERVAL = 200, 100, 1 / 25
_PROMPT_BYTES, _TURNS = 400_000, 100
_SHORT = json.dumps({"model": "claude-opus-4-6", "max_tokens": 64_000, "stream": True, "messages": []}).encode()
_SERVERS = {
    "ours": ["-m", "pdp", "serve", "--envoy-proc", "--config", "pdp.yaml"],
    "idle": ["-m", "bench.servers.idle_processor", "pdp.yaml"],
    "bare": ["-m", "bench.servers.idle_processor", "pdp.yaml", "--bare"],
}


def measure(lab):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        run = stack.enter_context(asyncio.Runner()).run
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        provider = Provider(listener)
        run(provider.start())
        gateways = {name: stack.enter_context(gateway(lab, name, listener.getsockname()[1])) for name in _SERVERS}

        def rounds(work, count):
            contenders = {name: lambda _, each=each: run(work(each, provider)) for name, each in gateways.items()}
            return alternate(contenders, count).values()

        rounds(_first_bytes, 1)
        ours, idle, bare = map(p50, rounds(_first_bytes, lab.effort(15, 5)))
        yield compare("Envoy: first byte, 400 KB prompt", "ms", ours, "idle processor", idle, ("≤", 1.4))
        yield compare(
            "Floor: first byte, 400 KB prompt, a bare Admit and Settle", "ms", bare, "idle processor", idle
        )
        (cpu, longest), (idle_cpu, idle_longest), (bare_cpu, _) = (
            zip(*each, strict=True) for each in rounds(_load, lab.effort(3, 1))
        )
        yield compare("Envoy: CPU for each chunk", "µs", cpu, "idle processor", idle_cpu, ("≤", 1.3))
        yield compare(
            "Floor: CPU for each chunk, a bare Admit and Settle", "µs", bare_cpu, "idle processor", idle_cpu
        )
        name = f"Envoy: slowest of {_STREAMS} streams of 25 chunks a second"
        yield compare(name, "s", longest, "idle processor", idle_longest, ("≤", 1.05))
        for count in (100, 1000):
            yield Row(
                f"Envoy: sidecar's memory, {count:,} open streams",
                "MB",
                run(_held(gateways["ours"], provider, count)),
            )
        with Client(f"unix:{lab.folder}/ours/pdp.sock", timeout=30) as sidecar:
            usage = sidecar.team_usage(team="research")
        require(usage.month_micro_usd and not usage.estimated_micro_usd, "the processor did not read every usage")


@contextmanager
def gateway(lab, name, provider_port):
    """The sidecar has the servers' core. Envoy shares the clients'."""
    folder = lab.folder / name
    port, key = programs.copy_example(folder, provider_port), tokens.sign(folder, team="research", sub="kim")
    rules = allow("*"), rate(rpm=10**6, tpm=10**9), usd(10**6), usd(10**6, "Day", per="user")
    save(folder / "policies/research.yaml", policy("research", *rules, team="research"))
    with (folder / "pdp.yaml").open("a") as config:
        config.write(f"listen: {programs.ANY_PORT}\nadminListen: 'off'\nhttpListen: 'off'\n")
    # With a usage cap set, each chunk is also checked against it.
    environ = ["env", "PDP_USAGE_CAP_WEEK_PCT=90", f"PYTHONPATH={Path(__file__).parents[2]}"]
    command = [*environ, "taskset", "-c", str(lab.server_core), sys.executable, *_SERVERS[name]]
    with programs.running(command, folder / "pdp.log", '"serving"') as process, programs.envoy(folder):
        yield SimpleNamespace(port=port, key=key, process=psutil.Process(process.pid))


def _agents_prompt():
    """Turns of a tool's call and its result, which is source code."""
    source, size, messages = Path(argparse.__file__).read_text() * 5, _PROMPT_BYTES // _TURNS - 320, []
    for turn in range(_TURNS):
        use = {"type": "tool_use", "id": f"call_{turn}", "name": "read_file", "input": {"path": "app.py"}}
        result = {"type": "tool_result", "tool_use_id": f"call_{turn}", "content": source[turn * size :][:size]}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    return json.dumps({**json.loads(_SHORT), "messages": messages}).encode()


async def _first_bytes(gateway, provider):
    provider.chunks, body, times = 0, _agents_prompt(), []
    async with clients(gateway.port, gateway.key, 1) as [client]:
        for _ in range(40):
            times.append(await client.begin(body) * 1000)
            await client.finish(0)
    return times


async def _load(gateway, provider):
    """The sidecar's CPU for each chunk, with that for each call shared out, and the longest stream."""

    async def stream(number, client):
        # Spread over a second, so that their chunks do not all come at once.
        await asyncio.sleep(number * 1.04 / _STREAMS)
        await client.begin(_SHORT)
        return await client.finish(_CHUNKS)

    provider.chunks, provider.interval = _CHUNKS, _INTERVAL
    async with clients(gateway.port, gateway.key, _STREAMS) as connected:
        before = sum(gateway.process.cpu_times()[:2])
        durations = await asyncio.gather(*(stream(*each) for each in enumerate(connected)))
    return (sum(gateway.process.cpu_times()[:2]) - before) * 1e6 / (_STREAMS * _CHUNKS), max(durations)


async def _held(gateway, provider, count):
    """Each has sent a long prompt, and has had its first event."""
    provider.chunks, body = 0, _agents_prompt()
    provider.may_finish.clear()
    async with clients(gateway.port, gateway.key, count) as connected:
        for client in connected:
            await client.begin(body)
        resident = gateway.process.memory_info().rss / 1e6
        provider.may_finish.set()
        for client in connected:
            await client.finish(0)
    return resident
