"""One sidecar with 20,000 people under a ceiling, a team budget and a budget each, and with a tenth of them."""

from random import Random

import yaml

from bench import require
from bench.gateway import Gateway
from bench.report import Row
from bench.servers.sidecar import Sidecar
from harness.policies import policy, usd
from harness.postgres import Postgres

_COMPANY = policy("company", usd(10**7, per="all"), usd(10**4, per="team"), usd(200, per="user"), everyone=True)
_PEOPLE_A_TEAM = 20
# Fifty times the cost, as a coding agent's is.
_ESTIMATE, _USED = {"tokens": 100_000, "microUsd": 1_000_000}, {"tokens": 2000, "microUsd": 20_000}


def measure(lab):
    with Postgres() as postgres:
        yield from _company(lab, postgres, 20_000, lab.effort(60, 15), everyone_first=not lab.quick)
        yield from _company(lab, postgres, 2000, lab.effort(20, 5), everyone_first=False)


def _company(lab, postgres, people, seconds, everyone_first):
    active, per_second, random = people // 4, people // 40, Random(1)
    database = postgres.create_database()
    sidecar = Sidecar(lab, 100, database=database.url())
    sidecar.save("policies/company.yaml", yaml.safe_dump(_COMPANY))
    sidecar.other_policies = 1
    with sidecar:
        gateway = Gateway(sidecar.address)
        # Each of the others calls once, which is harder than the steady state: every such call waits for a lease.
        statuses = gateway.steadily(
            map(_request, range(active, people if everyone_first else 0)), _USED, per_second
        )
        waits = sidecar.waits()
        callers = (random.randrange(active) for _ in range(seconds * per_second))
        statuses += gateway.steadily(map(_request, callers), _USED, per_second)
        share = (sidecar.waits() - waits) / (seconds * per_second)
        peak = _peak_mb(sidecar.process.pid)
        sidecar.process.terminate()
        sidecar.process.wait()
    require(statuses.keys() <= {0, 503}, f"Admits were refused: {statuses}")
    [(recorded,)] = database.sql("SELECT sum(micro_usd) FROM usage_records")
    require(recorded == statuses[0] * _USED["microUsd"], "the records do not equal what was settled")
    name = f"{people:,} people, {active:,} active, {per_second} calls/s"
    yield Row(f"{name}: refused with 503", "calls", statuses[503], ("≤", 0))
    yield Row(f"{name}: peak memory", "MB", peak, ("<", 250))
    yield Row(f"{name}: Admits that wait, each person's first included", "%", 100 * share)


def _request(person):
    caller = {"team": f"team-{person // _PEOPLE_A_TEAM}", "user": f"person-{person}"}
    return {"caller": caller, "model": "m", "estimate": _ESTIMATE}


def _peak_mb(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6
