"""Three sidecar processes on PostgreSQL, as the sidecar role."""

import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from harness.policies import budget, policy, rate
from pdp.client import Unavailable

CAP = 2_000_000


@pytest.fixture
def fleet(spawn, postgres_server):
    database = postgres_server().create_database()

    def three(rule):
        options = {"database": database.url("pdp_sidecar"), "adminListen": "off"}
        return database, [spawn([policy("p", rule, team="ml")], **options) for _ in range(3)]

    return three


def race(sidecars, after_each=lambda costs: None):
    """Spend until each worker has been refused for two renewals on end. Returns what each admitted call cost."""
    costs = []

    def work(number):
        client, random, last_admitted = sidecars[number % 3].client, Random(number), time.monotonic()
        while True:
            estimate = random.randint(1000, 3000)
            try:
                admission = client.admit(team="ml", model="m", micro_usd=estimate)
                if admission:
                    cost, last_admitted = random.randint(estimate // 2, estimate), time.monotonic()
                    costs.append(cost)
                    client.settle(ticket=admission.ticket, micro_usd=cost)
                    after_each(costs)
                elif admission.http_status == 402 and time.monotonic() - last_admitted > 3:
                    return
                else:
                    time.sleep(0.02)
            except Unavailable:
                return

    with ThreadPoolExecutor(9) as pool:
        list(pool.map(work, range(9)))
    return costs


def ledger(database):
    totals = "SELECT sum(spent), (SELECT sum(held) FROM usage_leases) FROM usage_totals WHERE dimension = 'budget'"
    return database.sql(totals)[0]


def test_a_race_for_one_hard_cap_spends_nearly_all_of_it_and_no_more(fleet):
    database, sidecars = fleet(budget(CAP // 1000, hard=True, grantMilliUSD=50, renewInterval="1s"))
    spent = sum(race(sidecars))
    assert [sidecar.stop() for sidecar in sidecars] == [0, 0, 0]
    print(f"spent {spent / CAP:.4%} of the cap")
    assert 0.99 * CAP <= spent <= CAP
    assert ledger(database) == (spent, 0)


def test_the_cap_holds_when_a_sidecar_is_killed(fleet):
    database, sidecars = fleet(budget(CAP // 1000, hard=True, grantMilliUSD=50, renewInterval="1s"))
    spent = sum(race(sidecars, lambda costs: len(costs) > 400 and sidecars[0].process.kill()))
    assert [sidecar.stop() for sidecar in sidecars] == [-9, 0, 0]
    reported, forfeited = ledger(database)
    print(f"spent {spent / CAP:.4%} of the cap; {forfeited / CAP:.4%} forfeited")
    assert reported <= spent <= reported + forfeited <= CAP


def test_skewed_traffic_gets_the_teams_rate(fleet):
    _, sidecars = fleet(rate(rpm=600))
    random = Random(1)

    def admitted():
        sidecar = sidecars[0] if random.random() < 0.9 else random.choice(sidecars[1:])
        return bool(sidecar.client.admit(team="ml", model="m"))

    for sidecar in sidecars:
        while sidecar.client.admit(team="ml", model="m"):
            pass
    started, count = time.monotonic(), 0
    while count < 150:
        count += admitted()
        time.sleep(0.002)
    share = count / (time.monotonic() - started) / 10
    print(f"admitted {share:.1%} of the rate")
    assert 0.85 <= share <= 1.05
