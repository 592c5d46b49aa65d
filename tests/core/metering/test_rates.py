from random import Random

import pytest

from harness.policies import budget, policy, rate
from tests.support.fleet import Fleet
from tests.support.snapshots import snapshot_of


def fleet_under(clock, *rules, size=1):
    return Fleet(snapshot_of(policy("p", *rules, team="ml")), clock, size)


@pytest.mark.parametrize("size", [1, 3, 50])
def test_rpm_five_gives_five_and_then_one_every_twelve_seconds(clock, size):
    fleet = fleet_under(clock, rate(rpm=5), size=size)
    admissions = [fleet.nodes[turn % size].admit() for turn in range(100)]
    assert [admission.allowed for admission in admissions] == [True] * 5 + [False] * 95
    assert admissions[-1].retry_after == pytest.approx(12)
    fleet.run(12.5)
    assert sum(node.admit().allowed for node in fleet.nodes * 2) == 1


def test_one_prompt_can_take_most_of_a_tpm(clock):
    fleet = fleet_under(clock, rate(tpm=100_000), size=50)
    assert all(node.admit(tokens=10).allowed for node in fleet.nodes * 3)
    assert fleet.nodes[0].admit(tokens=90_000).allowed
    assert not fleet.nodes[1].admit(tokens=90_000).allowed


def test_real_usage_replaces_the_estimate_for_the_whole_fleet(clock):
    fleet = fleet_under(clock, rate(tpm=6000), size=3)
    first, second, third = fleet.nodes
    first.settle(first.admit(tokens=5000), tokens=1000)
    first.renew()
    second.settle(second.admit(tokens=5000), tokens=8000)
    second.renew()
    assert third.admit(tokens=100).retry_after == pytest.approx(31)


@pytest.mark.parametrize(("rpm", "size"), [(60, 3), (600, 3), (6000, 3), (600, 50)])
def test_skewed_traffic_gets_the_teams_rate(clock, rpm, size):
    fleet, random = fleet_under(clock, rate(rpm=rpm), size=size), Random(1)

    def admitted_in(seconds):
        admitted = 0
        for _ in range(seconds * 20):
            for _ in range(max(1, rpm // 300)):
                node = fleet.nodes[0] if random.random() < 0.9 else random.choice(fleet.nodes[1:])
                admitted += node.admit(wants_ticket=False).allowed
            fleet.run(0.05, step=0.05)
        return admitted

    admitted_in(40)
    renewals = fleet.renewals
    assert 0.95 * rpm <= admitted_in(60) <= 1.05 * rpm
    assert fleet.renewals - renewals <= 60 * 15 * size


def test_in_an_outage_an_open_rate_is_enforced_by_each_sidecar_alone(clock):
    fleet = fleet_under(clock, rate(rpm=6), size=2)
    fleet.database_up = False
    assert [sum(node.admit().allowed for _ in range(20)) for node in fleet.nodes] == [6, 6]
    fleet.run(32)
    assert [sum(node.admit().allowed for _ in range(20)) for node in fleet.nodes] == [3, 3]


def test_in_an_outage_any_closed_rate_refuses(clock):
    fleet = fleet_under(clock, rate(rpm=6), rate("FailClosed", rpm=600))
    fleet.database_up = False
    assert fleet.nodes[0].admit().http_status == 503


def test_what_was_drawn_for_a_refused_request_goes_back_to_the_fleet(clock):
    fleet = fleet_under(clock, budget(1, hard=True), rate(rpm=1, tpm=100_000), size=2)
    first, second = fleet.nodes
    assert first.admit(tokens=90_000, micro_usd=1001).http_status == 402
    first.renew()
    assert second.admit(tokens=100_000).allowed


def test_requests_that_tpm_refuses_draw_no_rpm(clock):
    fleet = fleet_under(clock, rate(rpm=5, tpm=1000))
    before = fleet.renewals
    assert fleet.nodes[0].admit(tokens=1000, wants_ticket=False).allowed
    assert [fleet.nodes[0].admit(tokens=500, wants_ticket=False).retry_after for _ in range(9)] == [30] * 9
    assert fleet.renewals == before + 1


@pytest.mark.parametrize("was_taken", [False, True])
def test_a_debt_counts_once_whether_a_renewal_or_only_its_reply_is_lost(clock, was_taken):
    fleet = fleet_under(clock, rate(tpm=6000), size=2)
    first, second = fleet.nodes
    first.settle(first.admit(tokens=5000), tokens=9000)
    renewal = first.meter.renewal(fleet.snapshot, first.now)
    if was_taken:
        fleet.send(renewal)
    first.reply(renewal, None)
    first.renew()
    assert second.admit(tokens=100).retry_after == pytest.approx(31)
