"""ext_authz reads only a few prompts at a time."""

import re
from pathlib import Path
from threading import Event

import pytest

from pdp.envoy.v1.envoy_pb2 import CheckResponse
from tests.gateways.test_envoy_check import CHECK, check


@pytest.fixture
def sidecar(spawn):
    return spawn(flags=["--envoy"], enforces=["modelAccess", "rpm"])


def test_many_large_prompts_at_once_are_all_answered_in_bounded_memory(sidecar):
    data = check({"model": "small", "messages": [{"content": "word" * 5_000_000}]}).SerializeToString()
    ask = sidecar.channel.unary_unary(CHECK, None, CheckResponse.FromString)
    calls = [ask.future(data, timeout=100) for _ in range(24)]
    assert all(call.result().HasField("ok_response") for call in calls)
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{sidecar.process.pid}/status").read_text())
    assert int(peak[1]) < 700 * 1024


def test_senders_that_stall_keep_no_other_check_from_its_answer(sidecar):
    over = Event()

    def nothing():
        over.wait()
        yield from ()

    stalled = [sidecar.channel.stream_unary(CHECK).future(nothing()) for _ in range(3)]
    try:
        ask = sidecar.channel.unary_unary(CHECK, None, CheckResponse.FromString)
        for _ in range(3):
            assert ask(check({"model": "small"}).SerializeToString(), timeout=60).HasField("ok_response")
        assert not any(call.done() for call in stalled)
    finally:
        for call in stalled:
            call.cancel()
        over.set()
