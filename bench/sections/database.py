"""What one sidecar with 1,000 active teams asks of PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor

from bench import require, workload
from bench.report import Row
from bench.servers.sidecar import Sidecar, admit_request
from harness.postgres import Postgres
from pdp.v1.meter_pb2 import SettleRequest, Usage
from pdp.v1.meter_pb2_grpc import MeterServiceStub

TEAMS, REQUESTS_A_SECOND, FLEET = 1000, 500, 1000
_TOTALS = """
    SELECT sum(calls)::float, sum(rows)::float, sum(total_plan_time + total_exec_time) / 1000
    FROM public.pg_stat_statements WHERE userid = 'pdp_runtime'::regrole
"""


def measure(lab):
    with Postgres() as postgres:
        _count_statements(postgres)
        with Sidecar(lab, TEAMS, database=postgres.create_database().url()) as sidecar:
            # A team's first request always waits, since it has no lease yet, and rate slices take a while to grow.
            _send_traffic(sidecar, 10)
            postgres.sql("SELECT public.pg_stat_statements_reset()")
            started, waits = time.monotonic(), sidecar.waits()
            # Whole renewal intervals.
            requests = _send_traffic(sidecar, lab.effort(30, 10))
            [totals], seconds = postgres.sql(_TOTALS), time.monotonic() - started
            share = (sidecar.waits() - waits) / requests
    statements, rows, busy = (total / seconds for total in totals)
    name = f"Admits that wait for the database, leases of {workload.LEASED_REQUESTS} requests: {TEAMS:,} teams"
    yield Row(name, "%", 100 * share, ("<", 1))
    one = f"one sidecar, {TEAMS:,} active teams, {requests / seconds:.0f} requests/s"
    yield Row(f"Database statements: {one}", "/s", statements)
    yield Row("Rows that they read or write", "/s", rows)
    fleet = f"{FLEET:,} such sidecars, by multiplication"
    yield Row(f"Database statements: {fleet}", "/s", statements * FLEET)
    yield Row(f"Database time in statements: {fleet}", "s a second", busy * FLEET)


def _count_statements(postgres):
    postgres.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
    postgres.stop()
    postgres.start()
    postgres.sql("CREATE EXTENSION pg_stat_statements SCHEMA public")
    postgres.sql("ALTER ROLE pdp_runtime SET pg_stat_statements.track_planning = on")


def _send_traffic(sidecar, seconds):
    """Admit and settle at a steady pace, for each team in turn. Returns the number of requests."""
    stub, used = MeterServiceStub(sidecar.channel), Usage(tokens=workload.TOKENS, micro_usd=workload.MICRO_USD)

    def request(number):
        reply = stub.Admit(admit_request(number % TEAMS), timeout=30)
        require(reply.allowed, f"Admit refused: {reply.message}")
        stub.Settle(SettleRequest(ticket=reply.ticket, used=used), timeout=30)

    started, sent = time.monotonic(), []
    with ThreadPoolExecutor(32) as pool:
        for number in range(seconds * REQUESTS_A_SECOND):
            time.sleep(max(0, started + number / REQUESTS_A_SECOND - time.monotonic()))
            sent.append(pool.submit(request, number))
    return len([each.result() for each in sent])
