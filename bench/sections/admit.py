"""Admit against Allows, for one team that calls as fast as it can, on PostgreSQL."""

from dataclasses import replace

from bench import h2load, require, workload
from bench.report import Row, compare
from bench.rounds import alternate, p50
from bench.servers.sidecar import Sidecar, admit_request
from harness.postgres import Postgres
from pdp.core.metering.tickets import MAX_OPEN_TICKETS
from pdp.v1.meter_pb2 import AdmitResponse

_CALLS = 500


def measure(lab):
    rounds = lab.effort(41, 9)
    # h2load cannot settle, so every ticket stays open.
    require((rounds + 2) * _CALLS < MAX_OPEN_TICKETS, "these rounds would fill the table of open tickets")
    with Postgres() as postgres, Sidecar(lab, database=postgres.create_database().url()) as sidecar:
        reply, call = sidecar.grpc_call("/pdp.v1.MeterService/Admit", admit_request(0), AdmitResponse)
        require(reply.allowed and reply.ticket, f"Admit refused: {reply.message}")
        # Tickets differ in length, so the sidecar's own count confirms these replies.
        call = replace(call, reply_bytes=None)

        def admit(_):
            before = sidecar.admitted()
            durations = h2load.latencies(call, _CALLS)
            require(sidecar.admitted() - before == h2load.OPENING_CALLS + _CALLS, "an Admit was refused or failed")
            return durations

        def allows(_):
            return h2load.latencies(sidecar.allows_call(0), _CALLS)

        # Warmed up here, so that the first lease is not counted as a wait.
        admit(0)
        allows(0)
        admitted, waits = sidecar.admitted(), sidecar.waits()
        times = alternate({"Admit": admit, "Allows": allows}, rounds)
        share = (sidecar.waits() - waits) / (sidecar.admitted() - admitted)
    yield compare("Admit p50", "µs", p50(times["Admit"]), "Allows", p50(times["Allows"]), ("≤", 1.3))
    name = (
        f"Admits that wait for the database, leases of {workload.LEASED_REQUESTS} requests: one team at full speed"
    )
    yield Row(name, "%", 100 * share, ("<", 1))
