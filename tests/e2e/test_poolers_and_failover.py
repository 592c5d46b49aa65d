"""A hard cap and the ledger, behind real PgBouncer and through a real promotion."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import grpc

from harness.pgbouncer import PgBouncer
from harness.policies import allow, budget, policy
from harness.postgres import Postgres, Standby
from harness.waiting import eventually
from pdp.v1 import admin_pb2 as pb
from tests.support.admin import authorize, bind, pdp

CAP = 1_000_000
ESTIMATE, COST = 30_000, 20_000
POLICIES = [policy("ml", allow("small"), budget(CAP // 1000, hard=True), team="ml")]


class Fleet:
    def __init__(self, start, url):
        self.sidecars = [start(POLICIES, database=url, ttl=0.5) for _ in range(2)]
        self.costs = []

    def call(self, sidecar):
        if admission := sidecar.client.admit(team="ml", model="small", tokens=1, micro_usd=ESTIMATE):
            sidecar.client.settle(ticket=admission.ticket, micro_usd=COST)
            self.costs.append(COST)
        return admission

    def make_calls(self, each):
        for sidecar in self.sidecars * each:
            eventually(lambda sidecar=sidecar: self.call(sidecar))

    def spend_the_rest(self):
        def spend(sidecar):
            eventually(lambda: self.call(sidecar).http_status == 402)

        with ThreadPoolExecutor() as pool:
            list(pool.map(spend, self.sidecars * 2))

    def check_the_ledger(self, start, url):
        for sidecar in self.sidecars:
            sidecar.stop()
        usage = start(database=url).client.team_usage(team="ml")
        assert CAP - 2 * ESTIMATE < sum(self.costs) <= CAP
        assert (usage.month_micro_usd, usage.leased_micro_usd, usage.forfeited_micro_usd) == (sum(self.costs), 0, 0)


def test_behind_pgbouncer_in_transaction_mode(start, postgres_server):
    database = postgres_server().create_database(migrated=False)
    with PgBouncer(database.server) as pooler:
        owner, url = (database.url(role, through=[pooler]) for role in ("pdp_owner", "pdp_runtime"))
        assert pdp("db", "migrate", "--database", owner, "--runtime-role", "pdp_runtime").returncode == 0
        assert pdp("db", "check", "--database", url).returncode == 0
        fleet = Fleet(start, url)
        first, second = fleet.sidecars
        bind(first.admin, "user:kim", "owner")
        assert authorize(second, "user:kim", "run.read")[0] == "allow"
        fleet.make_calls(5)
        with pooler.stopped():
            for sidecar in fleet.sidecars:
                fleet.call(sidecar)
        fleet.spend_the_rest()
        fleet.check_the_ledger(start, database.url())


def test_through_a_promotion_with_a_synchronous_standby(start):
    with Postgres() as primary:
        database = primary.create_database()
        with Standby(primary) as standby:
            # The standby is listed first, as the old primary is after an earlier failover.
            fleet = Fleet(start, database.url(through=[standby, primary]))
            fleet.make_calls(8)
            primary.crash()
            for sidecar in fleet.sidecars * 2:
                fleet.call(sidecar)
            standby.promote()
            fleet.spend_the_rest()
            first, second = fleet.sidecars
            first.admin.PutTeam(pb.PutTeamRequest(team={"name": "off", "suspended": True}))
            eventually(lambda: second.client.allows(team="off", model="small").reason == "team_suspended")
            fleet.check_the_ledger(start, replace(database, server=standby).url())


def test_a_primary_that_stays_up_but_stops_taking_writes_is_left_for_its_successor(start):
    def suspend():
        with suppress(grpc.RpcError):
            return sidecar.admin.PutTeam(pb.PutTeamRequest(team={"name": "off", "suspended": True}))

    with Postgres() as primary:
        database = primary.create_database()
        with Standby(primary, synchronous=False) as standby:
            sidecar = start(database=database.url(through=[primary, standby]))
            primary.sql("ALTER SYSTEM SET default_transaction_read_only = on")
            primary.sql("SELECT pg_reload_conf()")
            standby.promote()
            eventually(lambda: primary.sql("SHOW transaction_read_only") == [("on",)])
            eventually(suspend)
            assert replace(database, server=standby).sql("SELECT name FROM teams") == [("off",)]
            sidecar.stop()
