"""Latency, boot time and memory at 100,000 policies."""

from bench import h2load
from bench.report import compare
from bench.rounds import alternate, p50
from bench.sections.boot import TARGET
from bench.servers.sidecar import Sidecar

FEW, MANY, MOST = 10, 10_000, 100_000


def measure(lab):
    # The long boot happens once, so it is paired with a short one on each side of it.
    before = _boot(lab)
    with Sidecar(lab, MOST) as most:
        seconds, megabytes = most.boot_seconds, most.resident_mb()
        after = _boot(lab)
        with Sidecar(lab, FEW, files=1) as few:
            contenders = {
                MOST: lambda number: h2load.latencies(most.allows_call(number), 1000),
                FEW: lambda number: h2load.latencies(few.allows_call(number), 1000),
            }
            times = alternate(contenders, lab.effort(15, 5), warm_up=True)
    at = f"at {MOST:,} policies"
    yield compare(f"Allows p50 {at}", "µs", p50(times[MOST]), f"at {FEW}", p50(times[FEW]), ("≤", 1.1))
    short_seconds, short_megabytes = zip(before, after, strict=True)
    yield compare(f"Boot time {at}", "s", [seconds] * 2, f"at {MANY:,}", short_seconds, ("≤", 12))
    yield compare(f"Memory after boot {at}", "MB", [megabytes] * 2, f"at {MANY:,}", short_megabytes, ("≤", 12))
    if not lab.quick:
        with Sidecar(lab, MOST).of_release("0.2.0") as earlier:
            yield compare(f"First boot {at}", "s", [seconds], "pdp 0.2.0", [earlier.boot_seconds], TARGET)


def _boot(lab):
    with Sidecar(lab, MANY) as sidecar:
        return sidecar.boot_seconds, sidecar.resident_mb()
