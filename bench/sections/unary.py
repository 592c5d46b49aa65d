"""Latency and throughput of single calls, against the floor, Cerbos and OPA."""

from functools import partial

from bench import h2load
from bench.report import compare
from bench.rounds import alternate, p50, p99
from bench.servers.cerbos import Cerbos
from bench.servers.floor import Floor
from bench.servers.opa import Opa
from bench.servers.sidecar import Sidecar

FLOOR, CERBOS, OPA_1, OPA_2 = "floor", "Cerbos", "OPA, HTTP/1.1", "OPA, HTTP/2"


def measure(lab):
    with Sidecar(lab) as sidecar, Floor(lab) as floor, Cerbos(lab) as cerbos, Opa(lab) as opa:
        # In this order, so that the closest comparisons are neighbours in time.
        calls = {
            "UsageCap": sidecar.usage_cap_call,
            "TeamLimits": sidecar.team_limits_call,
            FLOOR: floor.allows_call,
            "Allows": sidecar.allows_call,
            CERBOS: cerbos.allows_call,
            OPA_1: opa.allows_call,
            OPA_2: partial(opa.allows_call, flags=h2load.JSON_HTTP2),
        }

        def rounds(timer, count, names, repeats):
            contenders = {name: lambda number, name=name: timer(calls[name](number), count) for name in names}
            return alternate(contenders, repeats, warm_up=True)

        times = rounds(h2load.latencies, 500, calls, lab.effort(61, 9))
        rates = rounds(h2load.calls_per_second, 2000, [FLOOR, "Allows", CERBOS, OPA_1, OPA_2], lab.effort(15, 3))

    for method in ("Allows", "TeamLimits", "UsageCap"):
        yield compare(f"{method} p50", "µs", p50(times[method]), FLOOR, p50(times[FLOOR]), ("≤", 1.15))
    for peer, target in {CERBOS: ("≤", 0.85), OPA_1: None, OPA_2: None}.items():
        yield compare("Allows p50", "µs", p50(times["Allows"]), peer, p50(times[peer]), target)
    for peer, target in {CERBOS: ("≤", 0.5), OPA_1: ("<", 1), OPA_2: ("<", 1)}.items():
        yield compare("Allows p99", "µs", p99(times["Allows"]), peer, p99(times[peer]), target)
    for peer, target in {FLOOR: None, CERBOS: ("≥", 1.25), OPA_1: None, OPA_2: None}.items():
        yield compare("Allows calls, one core", "/s", rates["Allows"], peer, rates[peer], target)
