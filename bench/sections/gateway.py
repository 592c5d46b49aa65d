"""A call through `pdp gateway`, with a key and a budget, against LiteLLM's own proxy with a budget.

Each has the servers' core to itself, Envoy included. LiteLLM has the settings that its docs advise for production,
the master key, and a provider budget. Its keys' budgets need a database, which would only add to its work.
"""

import asyncio
import json
import os
import socket
from contextlib import ExitStack
from functools import partial
from time import perf_counter
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import psutil

from bench import require
from bench.report import compare
from bench.rounds import alternate, p50
from harness import litellm_proxy
from harness.gateways import GatewayProcess, write_gateway_setup
from harness.policies import allow, policy, usd

_MODEL, _CHUNKS, _CLIENTS = "gpt-4o", 200, 8
_USAGE = {"prompt_tokens": 10, "completion_tokens": _CHUNKS, "total_tokens": 10 + _CHUNKS}
_COMMON = {"id": "chatcmpl-1", "created": 1, "model": _MODEL}
_LITELLM_KEY = "sk-master-of-this-test-only"


class _Target(NamedTuple):
    port: int
    key: str = ""
    processes: tuple[psutil.Process, ...] = ()


def measure(lab):
    with ExitStack() as stack:
        run = stack.enter_context(asyncio.Runner()).run
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        run(asyncio.start_server(provide, sock=listener))
        direct = _Target(listener.getsockname()[1])
        gateway, ours = start_ours(lab, stack, f"http://127.0.0.1:{direct.port}")
        theirs = _start_litellm(lab, stack, f"http://127.0.0.1:{direct.port}")

        def rounds(work, targets, stream, calls):
            contenders = {each: lambda _, each=each: run(work(each, stream, calls)) for each in targets}
            return alternate(contenders, lab.effort(3, 1), warm_up=True).values()

        for name, stream, calls in ("plain", False, 100), (f"{_CHUNKS} chunks", True, 5):
            floor, *through = map(p50, rounds(latencies, (direct, ours, theirs), stream, calls))
            added = [[each - bare for each, bare in zip(times, floor, strict=True)] for times in through]
            yield compare(f"pdp gateway adds, p50: {name}", "ms", added[0], "LiteLLM", added[1], ("≤", 0.2))
            rates = list(rounds(calls_a_core, (ours, theirs), stream, calls))
            yield compare(f"pdp gateway, calls a core: {name}", "/s", rates[0], "LiteLLM", rates[1], ("≥", 5))
        usage = gateway.client.standing(team="web", user="kim").limits[0]
        require(usage.used and not usage.estimated, "pdp did not read every usage")
        require(_litellm_spend(theirs), "LiteLLM's budget counted nothing")


def start_ours(lab, stack, provider, name="pdp", environ=None, cwd=None):
    rules = allow(_MODEL), usd(10**6), usd(10**6, "Day", per="user")
    config = write_gateway_setup(lab.folder / name, provider, [policy("web", *rules, team="web")])
    pinned = partial(os.sched_setaffinity, 0, {lab.server_core})
    gateway = stack.enter_context(GatewayProcess(config, env=environ, cwd=cwd, preexec_fn=pinned))
    processes = psutil.Process(gateway.process.pid), gateway.envoy
    return gateway, _Target(urlsplit(gateway.url).port, gateway.key(team="web", user="kim"), processes)


def _start_litellm(lab, stack, provider):
    deployment = {"model": f"openai/{_MODEL}", "api_base": f"{provider}/v1", "api_key": "mock"}
    config = {
        "model_list": [{"model_name": _MODEL, "litellm_params": deployment}],
        "router_settings": {"provider_budget_config": {"openai": {"budget_limit": 10**6, "time_period": "1d"}}},
    }
    (folder := lab.folder / "litellm").mkdir()
    launcher = "taskset", "-c", str(lab.server_core)
    production = {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
    url = stack.enter_context(litellm_proxy.proxy(folder, config, {}, launcher, **production))
    processes = tuple(each for each in psutil.Process().children(recursive=True) if each.cwd() == str(folder))
    return _Target(urlsplit(url).port, _LITELLM_KEY, processes)


def _litellm_spend(target):
    request = Request(f"http://127.0.0.1:{target.port}/provider/budgets")
    request.add_header("authorization", f"Bearer {target.key}")
    with build_opener(ProxyHandler({})).open(request, timeout=30) as answer:
        return json.load(answer)["providers"]["openai"]["spend"]


def _chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def _event(**fields):
    return _chunk(f"data: {json.dumps({**_COMMON, 'object': 'chat.completion.chunk', **fields})}\n\n".encode())


_HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\ncontent-type: %s\r\n\r\n"
_CHOICE = {"index": 0, "message": {"role": "assistant", "content": "word"}, "finish_reason": "stop"}
_WHOLE = _chunk(
    json.dumps({**_COMMON, "object": "chat.completion", "choices": [_CHOICE], "usage": _USAGE}).encode()
)
# LiteLLM ends a stream that repeats one chunk.
_WORDS = [_event(choices=[{"index": 0, "delta": {"content": f"word{number}"}}]) for number in range(_CHUNKS)]
_ENDING = _event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}]) + _event(choices=[], usage=_USAGE)


async def provide(reader, writer):
    """A stream's chunks are two milliseconds apart, so that a proxy meets them one by one."""
    writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        while True:
            if json.loads(await _body(reader, await reader.readuntil(b"\r\n\r\n"))).get("stream"):
                writer.write(_HEAD % b"text/event-stream")
                started = perf_counter()
                for number, word in enumerate(_WORDS):
                    await asyncio.sleep(started + number * 0.002 - perf_counter())
                    writer.write(word)
                writer.write(_ENDING + _chunk(b"data: [DONE]\n\n") + _chunk(b""))
            else:
                writer.write(_HEAD % b"application/json" + _WHOLE + _chunk(b""))
    except (asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
        writer.close()


async def _body(reader, head):
    if length := head.lower().partition(b"content-length: ")[2].partition(b"\r")[0]:
        return await reader.readexactly(int(length))
    return await reader.readuntil(b"\r\n0\r\n\r\n")


async def latencies(target, stream, calls, headers=""):
    """Milliseconds until each answer's end, one call after another."""
    body = json.dumps({"model": _MODEL, "messages": [{"role": "user", "content": "Hello"}], "stream": stream})
    request = (
        f"POST /v1/chat/completions HTTP/1.1\r\nhost: gateway\r\nauthorization: Bearer {target.key}\r\n"
        f"{headers}content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}"
    ).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", target.port, limit=2**20)
    times = []
    for _ in range(calls):
        started = perf_counter()
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await _body(reader, head)
        times.append(1000 * (perf_counter() - started))
        whole = head.startswith(b"HTTP/1.1 200") and answer.count(b'"word') == (_CHUNKS if stream else 1)
        require(whole, f"an answer did not arrive whole: {head} {answer[:300]}")
    writer.close()
    return times


async def calls_a_core(target, stream, calls, headers=""):
    """Calls for each second of processor time, with what is done just after the last of them."""

    def seconds():
        return sum(sum(process.cpu_times()[:2]) for process in target.processes)

    before = seconds()
    await asyncio.gather(*(latencies(target, stream, calls, headers) for _ in range(_CLIENTS)))
    await asyncio.sleep(0.2)
    return _CLIENTS * calls / (seconds() - before)
