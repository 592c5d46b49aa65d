"""The CPU that watching 1,000 files takes."""

import time

from bench.report import Row
from bench.servers.sidecar import Sidecar


def measure(lab):
    with Sidecar(lab, policies=1000, files=1000) as sidecar:
        started, before = time.monotonic(), sidecar.cpu_seconds()
        time.sleep(lab.effort(10, 5))
        share = (sidecar.cpu_seconds() - before) / (time.monotonic() - started)
    yield Row("Idle with 1,000 files: share of a core", "%", 100 * share, ("<", 2))
