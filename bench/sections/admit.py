"""Admit against Allows on PostgreSQL, and what six counters, pricing and the journal add to it."""

from dataclasses import replace

import yaml

from bench import h2load, require, workload
from bench.gateway import Gateway
from bench.report import Row, compare
from bench.rounds import alternate, p50
from bench.servers.bare import Bare
from bench.servers.sidecar import Sidecar, admit_request
from harness.policies import concurrency, policy, quota, usd
from harness.postgres import Postgres
from pdp.core.metering.tickets import MAX_OPEN_TICKETS
from pdp.v1.meter_pb2 import AdmitRequest, AdmitResponse

_CALLS = 400
_PRICED = "claude-haiku-4-5"
_SIX = policy(
    "six",
    *(usd(10**7), usd(10**7, "Day"), usd(10**7, "Week", models=["opus"]), usd(10**7, per="user")),
    *(quota(10**12), concurrency(10**6, per="user")),
    team="six",
)


def measure(lab):
    with Postgres() as postgres:
        url = postgres.create_database().url()
        with _sidecar(lab, url) as sidecar, Bare(lab, database=url) as floor:
            yield from _against_allows(sidecar, floor, lab.effort(21, 9))
        with _sidecar(lab, url) as journaled, _sidecar(lab, url, journal=False) as bare:
            yield _journal(journaled, bare, lab.effort(21, 9))


def _sidecar(lab, url, journal=True):
    sidecar = Sidecar(lab, database=url)
    sidecar.save("six.yaml", yaml.safe_dump_all([_SIX, policy("priced", usd(10**7), team="priced")]))
    sidecar.command += ["--policies", sidecar.folder / "six.yaml"]
    sidecar.other_policies = 2
    if not journal:  # A state folder that cannot be made.
        sidecar.command += ["--state-dir", sidecar.folder / "six.yaml/state"]
        sidecar.environ["PDP_ADMIN_TOKEN"] = "unused"
    return sidecar


def _against_allows(sidecar, floor, rounds):
    amounts = {"tokens": workload.TOKENS, "micro_usd": workload.MICRO_USD}
    requests = {
        "Admit": admit_request(0),
        "six": AdmitRequest(caller={"team": "six", "user": "kim"}, model="opus", estimate=amounts),
        "given": AdmitRequest(caller={"team": "priced"}, model=_PRICED, estimate=amounts),
        "priced": AdmitRequest(
            caller={"team": "priced"}, model=_PRICED, estimate={"input_tokens": 400, "output_tokens": 100}
        ),
    }
    # h2load cannot settle, so every ticket stays open.
    calls = len(requests) * (rounds + 1) * (_CALLS + h2load.OPENING_CALLS)
    require(calls < MAX_OPEN_TICKETS, "these rounds would fill the table of open tickets")
    waits = dict.fromkeys(requests, 0)

    def admitting(name, sidecar=sidecar):
        reply, call = sidecar.grpc_call("/pdp.v1.MeterService/Admit", requests[name], AdmitResponse)
        require(reply.allowed and reply.priced == (name == "priced"), f"Admit refused: {reply.message}")

        def admit(_):
            before, waited = sidecar.admitted(), sidecar.waits()
            # Tickets differ in length, so the sidecar's own count confirms these replies.
            durations = h2load.latencies(replace(call, reply_bytes=None), _CALLS)
            require(sidecar.admitted() - before == h2load.OPENING_CALLS + _CALLS, "an Admit was refused or failed")
            waits[name] += sidecar.waits() - waited
            return durations

        return admit

    contenders = {name: admitting(name) for name in requests}
    contenders["Allows"] = lambda _: h2load.latencies(sidecar.allows_call(0), _CALLS)
    contenders["floor"] = admitting("Admit", floor)
    times = {name: p50(found) for name, found in alternate(contenders, rounds, warm_up=True).items()}
    yield compare("Admit p50", "µs", times["Admit"], "Allows", times["Allows"], ("≤", 1.3))
    yield compare("Admit p50, floor: only signs and journals", "µs", times["floor"], "Allows", times["Allows"])
    yield compare("Admit p50, one budget", "µs", times["given"], "Allows", times["Allows"])
    yield compare("Admit p50, six counters", "µs", times["six"], "Allows", times["Allows"], ("≤", 1.6))
    yield compare(
        "Admit p50, priced by the sidecar", "µs", times["priced"], "not priced", times["given"], ("≤", 1.2)
    )
    share = 100 * waits["six"] * len(requests) / calls
    yield Row("Admits that wait for the database: six counters at full speed", "%", share, ("<", 1))


def _journal(journaled, bare, rounds):
    require(any((journaled.folder / "state").glob("*.journal")), "the sidecar keeps no journal")
    used = {"tokens": 5, "microUsd": 10}
    request = {
        "caller": {"team": "six", "user": "kim"},
        "model": "opus",
        "estimate": {"tokens": 500, "microUsd": 1000},
    }

    def calling(sidecar):
        gateway = Gateway(sidecar.address)

        def call(_):
            statuses, times = zip(*(gateway.admit_and_settle(request, used) for _ in range(_CALLS)), strict=True)
            require(not any(statuses), "an Admit was refused")
            return times

        return call

    times = alternate({"with": calling(journaled), "without": calling(bare)}, rounds, warm_up=True)
    return compare(
        "Admit and Settle p50, six counters",
        "µs",
        p50(times["with"]),
        "no journal",
        p50(times["without"]),
        ("≤", 1.1),
    )
