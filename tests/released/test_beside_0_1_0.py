"""Real 0.1.0 code and today's, on one migrated database."""

import json
import subprocess
from random import Random

from harness.policies import budget, concurrency, policy, quota, rate, usd
from harness.releases import released_python
from harness.sidecars import SidecarProcess, clean_environ, write_setup
from harness.waiting import eventually
from pdp.v1 import admin_pb2 as pb
from tests.support.admin import admin_cli, sql
from tests.support.records import migrate

CAP = 300_000
SHARED = policy("ml", budget(CAP // 1000, True, grantMilliUSD=5, renewInterval="1s"), rate(rpm=10**5), team="ml")
NEW = [
    policy(
        "more", usd(1, "Day"), usd(1, "Week"), usd(1, per="user"), quota(10**9, "Month"), concurrency(9), team="ml"
    ),
    policy("company", usd(100, per="all"), everyone=True),
]
OLD_PRUNE = """
import sys
from pdp.store import database, leases
store = database.Database(sys.argv[1])
store.verify()
store.write(leases.prune)
"""


def test_both_share_one_cap_and_neither_misreads_the_others_rows(start, database_url, tmp_path):
    python = released_python("0.1.0")
    migrate(database_url, 4)
    old = SidecarProcess(write_setup(tmp_path / "old", [SHARED], database=database_url, ttl=0.2), python=python)
    try:
        assert old.client.status().version == "0.1.0"
        migrate(database_url)
        new = start([SHARED, *NEW], database=database_url)
        added = admin_cli(new)("overrides", "add", "--team", "web", "--rpm", "5", "--until", "1h", "--json")
        assert "0.1.0" in json.loads(added)["warnings"][-1]
        spent, random = {old: 0, new: 0}, Random(1)

        def spend_until_both_are_refused():
            for sidecar in spent:
                while admission := sidecar.client.admit(team="ml", user="kim", model="m", micro_usd=3000):
                    cost = random.randint(1000, 3000)
                    sidecar.client.settle(ticket=admission.ticket, micro_usd=cost, tokens=1)
                    spent[sidecar] += cost
                    if random.random() < 0.2:
                        break
            return sum(spent.values()) > CAP - 3000

        eventually(spend_until_both_are_refused, seconds=90)
        total = sum(spent.values())
        assert total <= CAP and all(spent.values())
        for sidecar in spent:
            eventually(lambda asked=sidecar: asked.client.team_usage(team="ml").month_micro_usd == total)
            eventually(
                lambda asked=sidecar: asked.client.admit(team="ml", model="m", micro_usd=3000).http_status == 402
            )
        assert old.healthz()["database"]["error"] == "" and old.http("/readyz")[0] == 200
        assert [usage.team for usage in old.admin.ListUsage(pb.ListUsageRequest()).teams] == ["ml"]
        old.admin.AdjustUsage(pb.AdjustUsageRequest(team="ml", micro_usd=-10))
    finally:
        assert old.stop() == 0
    assert new.app.state.meter.flush()
    # The new sidecar goes on making empty rows as it renews, so only those with spend are compared.
    spend = "SELECT scope, dimension, period, spent FROM counter_totals WHERE spent > 0 ORDER BY 1, 2, 3"
    before = sql(database_url, spend)
    subprocess.run([python, "-P", "-c", OLD_PRUNE, database_url], env=clean_environ(), check=True)
    assert len(before) == 4 and sql(database_url, spend) == before
    used = {limit.description: limit.used for limit in new.client.standing(team="ml", user="kim").limits}
    assert used["monthly budget of $100.00 for everyone"] == total - 10
    assert used["monthly budget of $1.00 for user 'kim' in team 'ml'"] == spent[new]
    report = json.loads(admin_cli(new)("usage", "report", "--by", "user", "--json"))
    assert {row["unattributed"]: int(row["micro_usd"]) for row in report} == {
        False: spent[new],
        True: spent[old] - 10,
    }
