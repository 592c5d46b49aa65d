"""Resident memory: at rest against Cerbos and OPA, over 500 reloads, and at its peak."""

import signal
import subprocess
import sys
from contextlib import ExitStack

from bench import h2load, require
from bench.report import Row, compare
from bench.servers.cerbos import Cerbos
from bench.servers.opa import Opa
from bench.servers.sidecar import Sidecar

# Each with its target, as a multiple of OPA's.
_SIZES = {1000: 1.6, 10_000: 1.45}
# Most reloads change one small file, which is parsed in place. These change every file, which takes a child.
_LARGE_EVERY = 50
_LIBRARIES = """
import os, grpc, h2corn, prometheus_client, sqlalchemy.dialects.sqlite, sqlite3, typer, uvloop, yaml
import google.protobuf.struct_pb2
from pydantic import BaseModel
"""
# A library's code is resident only once it has run.
_EACH_USED_ONCE = """
from concurrent.futures import ThreadPoolExecutor
class Model(BaseModel):
    name: str
Model(**yaml.load("name: a", yaml.CSafeLoader))
sqlalchemy.create_engine("sqlite://").connect().execute(sqlalchemy.select(1))
server = grpc.server(ThreadPoolExecutor(1))
port = server.add_insecure_port("127.0.0.1:0")
server.start()
grpc.channel_ready_future(grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])).result(10)
"""
_PRINT_MB = """
print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6, flush=True)
os._exit(0)
"""


def measure(lab):
    with ExitStack() as stack:
        kinds = Sidecar, Cerbos, Opa
        servers = {size: [stack.enter_context(kind(lab, size)) for kind in kinds] for size in _SIZES}
        for of_one_size in servers.values():
            for server in of_one_size:
                h2load.calls_per_second(server.allows_call(0), 2000)
        # They rest meanwhile. In a full run that is over two minutes, in which Go returns what boot left over.
        churn = list(_many_reloads(lab))
        for size, (sidecar, cerbos, opa) in servers.items():
            name, ours = f"Memory at rest, {size:,} policies", [sidecar.resident_mb()]
            yield compare(name, "MB", ours, "Cerbos", [cerbos.resident_mb()], ("<", 1))
            yield compare(name, "MB", ours, "OPA", [opa.resident_mb()], ("≤", _SIZES[size]))
        for name, megabytes in _floors(lab):
            yield compare(name, "MB", [megabytes], "OPA at 1,000", [servers[1000][2].resident_mb()])
        yield from churn
        peak = _reload(servers[10_000][0], revision=1, every_file=True)
        yield Row("Peak memory while all of 10,000 policies reload", "MB", peak)


def _floors(lab):
    for name, script in (("", _LIBRARIES), (", each used once", _LIBRARIES + _EACH_USED_ONCE)):
        printed = subprocess.check_output([sys.executable, "-c", script + _PRINT_MB])
        yield f"Memory of Python with only our libraries{name}", float(printed)
    with Sidecar(lab, policies=1, files=1) as sidecar:
        h2load.calls_per_second(sidecar.allows_call(0), 2000)
        yield "Memory at rest, one policy", sidecar.resident_mb()


def _many_reloads(lab):
    reloads = lab.effort(500, 20)
    settled, peaks, sizes = reloads // 10, [], {}
    with Sidecar(lab) as sidecar:
        for revision in range(1, reloads + 1):
            peaks.append(_reload(sidecar, revision, every_file=revision % _LARGE_EVERY == 1))
            sizes[revision] = sidecar.resident_mb()
    name = f"{reloads} reloads, {sidecar.policies:,} policies"
    yield compare(f"Memory after {name}", "MB", [sizes[reloads]], f"after {settled}", [sizes[settled]], ("≤", 1.05))
    yield Row(f"Peak memory over {name}", "MB", max(peaks))


def _reload(sidecar, revision, every_file):
    """Edit, and wait until the edit is served. Returns the most memory seen meanwhile."""
    number = sidecar.policies - 1 if every_file else sidecar.team_of_round(revision)
    require(not sidecar.serves(number, revision), "the edit would change nothing")
    if every_file:
        sidecar.edit_all(revision)
    else:
        sidecar.edit(number, revision)
    # Waiting for the next poll each time would double the section's length.
    sidecar.process.send_signal(signal.SIGHUP)
    sizes = []

    def applied():
        sizes.append(sidecar.resident_mb())
        return sidecar.serves(number, revision)

    sidecar.wait_until(applied, "apply an edit")
    return max(sizes)
