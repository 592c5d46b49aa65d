"""One client's latency while another sends as much as the local listener takes."""

import subprocess
from contextlib import contextmanager

from bench import h2load, machine, require, workload
from bench.report import Row, compare
from bench.rounds import percentile
from bench.servers.sidecar import Sidecar, allows_request
from pdp.server.limits import MAX_CALLS_A_CONNECTION
from pdp.server.local.framing import frame
from pdp.v1.decision_pb2 import DecideStreamRequest

_LONGEST_SECONDS = 20


def measure(lab):
    with Sidecar(lab) as sidecar:
        call = sidecar.allows_call(0)
        alone, before = percentile(h2load.latencies(call, 2000), 50), sidecar.resident_mb()
        question = DecideStreamRequest(question={"allows": allows_request(*workload.question(0))})
        floods = {
            "a stream": (
                call.url.replace("Allows", "DecideStream"),
                frame(question.SerializeToString()) * 100_000,
                1,
            ),
            f"{MAX_CALLS_A_CONNECTION:,} calls at once": (call.url, call.body, MAX_CALLS_A_CONNECTION),
        }
        for name, flood in floods.items():
            with _flooding(sidecar, *flood):
                beside, during = percentile(h2load.latencies(call, 500), 50), sidecar.resident_mb()
            yield compare(f"Allows p50 while another client floods {name}", "µs", [beside], "alone", [alone])
        yield Row("Memory that those floods add", "MB", during - before)


@contextmanager
def _flooding(sidecar, url, body, at_once):
    (sidecar.folder / "flood").write_bytes(body)
    command = [
        machine.h2load(),
        f"-D{_LONGEST_SECONDS}",
        f"-m{at_once}",
        *h2load.GRPC,
        "-d",
        sidecar.folder / "flood",
    ]
    before = sidecar.cpu_seconds()
    with subprocess.Popen([*command, url], stdout=subprocess.DEVNULL) as flood:
        try:
            sidecar.wait_until(lambda: sidecar.cpu_seconds() > before + 0.5 or flood.poll() is not None, "get busy")
            yield
            require(flood.poll() is None, "the flood ended before the measurement did")
        finally:
            flood.kill()
