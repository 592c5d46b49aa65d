"""Timing unary calls with h2load. A Python client would mostly measure itself."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bench import machine, require

GRPC = ("-H", "content-type: application/grpc", "-H", "te: trailers")
JSON_HTTP2 = ("-H", "content-type: application/json")
JSON_HTTP1 = (*JSON_HTTP2, "--h1")
_CONNECTIONS = 16
OPENING_CALLS = 20


@dataclass(frozen=True)
class Call:
    """A request whose answer has been checked. With no `reply_bytes`, the caller must confirm the replies."""

    url: str
    body: bytes
    flags: tuple[str, ...]
    reply_bytes: int | None


class Timing(NamedTuple):
    """Both in microseconds."""

    start: int
    duration: int


def run(call, count, connections=1):
    """Each connection sends a call as soon as its last is answered. Raises Broken unless all succeed."""
    with tempfile.TemporaryDirectory(prefix="pdp-h2load-") as folder:
        body, log = Path(folder, "body"), Path(folder, "log")
        body.write_bytes(call.body)
        command = [machine.h2load(), f"-n{count}", f"-c{connections}", "-m1", "-N30", *call.flags]
        command += ["-d", body, "--log-file", log, call.url]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        require(result.returncode == 0, f"h2load failed: {result.stderr}")
        check_summary(result.stdout, call, count)
        lines = map(str.split, log.read_text().splitlines())
        return [Timing(int(start), int(duration)) for start, _, duration, *_ in lines]


def check_summary(summary, call, count):
    """A failed gRPC call has HTTP status 200 too, but it carries no message, so the bytes give it away."""
    succeeded = int(re.search(r"(\d+) succeeded", summary)[1])
    require(succeeded == count, f"{count - succeeded} of {count} calls to {call.url} failed")
    if call.reply_bytes is not None:
        received, expected = int(re.search(r"\((\d+)\) data", summary)[1]), count * call.reply_bytes
        require(received == expected, f"{call.url} sent {received} bytes, but right answers make {expected}")


def latencies(call, count):
    """Microseconds for each call on one connection, without the first few, which pay for opening it."""
    return [timing.duration for timing in run(call, OPENING_CALLS + count)[OPENING_CALLS:]]


def calls_per_second(call, count):
    timings = run(call, count, _CONNECTIONS)
    elapsed = max(start + duration for start, duration in timings) - min(start for start, _ in timings)
    return count / elapsed * 1e6
