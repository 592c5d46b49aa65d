"""What one sidecar with 1,000 active teams asks of PostgreSQL."""

import time

from bench import require, workload
from bench.gateway import Gateway
from bench.report import Row
from bench.servers.sidecar import Sidecar
from harness.postgres import Postgres

TEAMS, REQUESTS_A_SECOND = 1000, 500
_TOTALS = """
    SELECT sum(calls)::float, sum(rows)::float FROM public.pg_stat_statements WHERE userid = 'pdp_runtime'::regrole
"""


def measure(lab):
    with Postgres() as postgres:
        _count_statements(postgres)
        with Sidecar(lab, TEAMS, database=postgres.create_database().url()) as sidecar:
            # A team's first request always waits, since it has no lease yet, and rate slices take a while to grow.
            _send_traffic(sidecar, 15)
            postgres.sql("SELECT public.pg_stat_statements_reset()")
            started, waits = time.monotonic(), sidecar.waits()
            # Whole renewal intervals.
            requests = _send_traffic(sidecar, lab.effort(30, 10))
            [totals], seconds = postgres.sql(_TOTALS), time.monotonic() - started
            share = (sidecar.waits() - waits) / requests
    statements, rows = (total / seconds for total in totals)
    one = f"one sidecar, {TEAMS:,} active teams, {requests / seconds:.0f} calls/s"
    yield Row(f"Database statements: {one}", "/s", statements, ("≤", 15))
    yield Row("Rows that they read or write", "/s", rows)
    yield Row("Admits that wait for the database", "%", 100 * share, ("<", 1))


def _count_statements(postgres):
    postgres.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
    postgres.stop()
    postgres.start()
    postgres.sql("CREATE EXTENSION pg_stat_statements SCHEMA public")


def _send_traffic(sidecar, seconds):
    """Admit and settle for each team in turn. Returns the number of requests."""
    amounts = {"tokens": workload.TOKENS, "microUsd": workload.MICRO_USD}
    questions = (workload.question(number % TEAMS) for number in range(seconds * REQUESTS_A_SECOND))
    requests = ({"caller": {"team": team}, "model": model, "estimate": amounts} for team, model in questions)
    statuses = Gateway(sidecar.address).steadily(requests, amounts, REQUESTS_A_SECOND)
    require(statuses.keys() == {0}, f"Admits were refused: {statuses}")
    return statuses[0]
