"""The first boot and a restart with 10,000 policies, beside OPA, pdp 0.2.0 and the floor."""

import subprocess
import sys
import time

from bench.report import compare
from bench.servers.opa import Opa
from bench.servers.sidecar import Sidecar

POLICIES = 10_000
# Of 0.2.0's time.
TARGET = "≤", 0.333
# It builds no tree, checks nothing, makes no database and serves nothing.
_FLOOR = """
import os, pathlib, sys, grpc, h2corn, prometheus_client, sqlalchemy.dialects.sqlite, typer, uvloop, yaml
from pydantic import BaseModel
for file in pathlib.Path(sys.argv[1]).iterdir():
    for event in iter(yaml.CSafeLoader(file.read_bytes()).get_event, None):
        pass
os._exit(0)
"""


def measure(lab):
    first, again, opa, earlier, floor = [], [], [], [], []
    for _ in range(lab.effort(3, 1)):
        sidecar = Sidecar(lab, POLICIES)
        for seconds, server in (
            (earlier, Sidecar(lab, POLICIES).of_release("0.2.0")),
            (first, sidecar),
            (again, sidecar),
            (opa, Opa(lab, POLICIES, files=100)),
        ):
            with server:
                seconds.append(server.boot_seconds)
        floor.append(_floor_seconds(lab, sidecar.folder / "policies"))
    at = f"at {POLICIES:,} policies"
    yield compare(f"First boot {at}", "s", first, "pdp 0.2.0", earlier, TARGET)
    yield compare(f"First boot {at}", "s", first, "OPA", opa)
    yield compare(f"Restart {at}", "s", again, "pdp 0.2.0", earlier, TARGET)
    yield compare(f"Restart {at}", "s", again, "OPA", opa)
    yield compare(f"Only importing our libraries and reading YAML's events, {at}", "s", floor, "pdp 0.2.0", earlier)


def _floor_seconds(lab, policies):
    started = time.monotonic()
    subprocess.run(["taskset", "-c", str(lab.server_core), sys.executable, "-c", _FLOOR, policies], check=True)
    return time.monotonic() - started
