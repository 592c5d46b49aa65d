"""Fifty sidecars under every fault at once, checked against what really happened."""

from collections import Counter
from dataclasses import dataclass
from random import Random

import pytest

from harness.policies import budget, policy
from harness.waiting import FakeClock
from pdp.core.access import Reason
from pdp.core.limits import Team
from pdp.core.metering.ledger import Key, periods
from pdp.core.metering.meter import BUDGET, QUOTA, Waiter
from tests.support.fleet import Fleet
from tests.support.snapshots import snapshot_of

NEW_YEAR = 1_798_761_600
STEP, INTERVAL, QUOTA_TOKENS = 0.25, 10, 300_000
# Requests of "exact" and "quota" never cost more than their estimate, and those of "sloppy" may.
TEAMS = ["exact", "sloppy", "quota", "soft", "free"]


def snapshot_with(cap_milli_usd):
    capped = [policy(team, budget(cap_milli_usd, hard=True, grantMilliUSD=3), team=team) for team in TEAMS[:2]]
    soft = policy("soft", budget(1), team="soft")
    return snapshot_of(*capped, soft, teams=[Team("quota", tokens_per_day=QUOTA_TOKENS)])


@dataclass
class Call:
    node: object
    key: Key
    estimate: int
    admission: object
    ends_at: float


class Simulation:
    def __init__(self, seed):
        self.random, self.clock = Random(seed), FakeClock(NEW_YEAR - 130)
        self.fleet = Fleet(snapshot_with(300), self.clock, size=50)
        self.caps = [(self.now, 300_000)]
        self.waiting, self.open, self.in_flight, self.echoes = [], [], {}, []
        self.down_since, self.up_at = None, 0
        # Settled usage, plus the estimates of open calls.
        self.committed, self.excess = Counter(), Counter()
        # For each node: settled usage, and how much of it the database is known to have.
        self.used, self.acknowledged = {}, {}
        self.crashed, self.seen = [], Counter()

    @property
    def now(self):
        return self.clock.time()

    def step(self):
        self.clock.advance(STEP)
        self.misbehave()
        for call in [call for call in self.open if call.ends_at <= self.now]:
            self.settle(call)
        for _ in range(12):
            node = self.fleet.nodes[min(49, int(self.random.expovariate(1 / 15)))]
            team, estimate = self.random.choice(TEAMS), self.random.randint(1, 2000)
            self.decided(node, team, estimate, node.ask(team, micro_usd=estimate, tokens=estimate), self.now)
        for node in self.fleet.nodes:
            self.exchange(node)
        waiting, self.waiting = self.waiting, []
        for node, _, _, waiter, asked_at in waiting:
            if waiter.outcome is None and self.now - asked_at >= 1:
                node.meter.give_up(self.fleet.snapshot, node.now)
        for node, team, estimate, waiter, asked_at in waiting:
            self.decided(node, team, estimate, waiter.outcome or waiter, asked_at)

    def misbehave(self):
        luck, fleet = self.random.random(), self.fleet
        if self.down_since is not None and self.now >= self.up_at:
            self.down_since = None
        elif luck < 0.002 and self.down_since is None:
            self.down_since, self.up_at = self.now, self.now + self.random.choice([5, 45])
        elif 0.1 < luck < 0.105:
            self.caps.append((self.now, self.random.choice([200, 300, 400]) * 1000))
            fleet.snapshot = snapshot_with(self.caps[-1][1] // 1000)
        elif 0.2 < luck < 0.23:
            index = self.random.randrange(20)
            self.end(fleet.nodes[index], cleanly=luck < 0.215 and self.down_since is None)
            fleet.nodes[index] = fleet.boot()
        if self.echoes and self.down_since is None and luck > 0.5:
            fleet.ledger.renew(*self.echoes.pop(self.random.randrange(len(self.echoes))), self.now)
            self.seen["repeated or late report"] += 1

    def exchange(self, node):
        """A renewal takes a step or more, and either it or its reply may be lost."""
        if node not in self.in_flight:
            if renewal := node.meter.renewal(self.fleet.snapshot, node.now):
                arrives = self.down_since is None and self.random.random() > 0.03
                grants = self.fleet.ledger.renew(node.boot, renewal, self.now) if arrives else None
                if self.down_since is None and self.random.random() < 0.05:
                    self.echoes.append((node.boot, renewal))
                used = {key: self.used.get(node, Counter())[key] for key in renewal.leases}
                self.in_flight[node] = renewal, None if self.random.random() < 0.03 else grants, used
        elif self.random.random() < 0.8:
            renewal, grants, used = self.in_flight.pop(node)
            node.reply(renewal, grants)
            if grants:
                self.acknowledged.setdefault(node, {}).update(used)

    def decided(self, node, team, estimate, outcome, asked_at):
        if isinstance(outcome, Waiter):
            return self.waiting.append((node, team, estimate, outcome, asked_at))
        self.seen[outcome.reason] += 1
        if not outcome.allowed:
            assert team not in ("soft", "free"), "what fails open is always admitted"
            return
        month, day = periods(self.now)
        key = Key(team, QUOTA, day) if team == "quota" else Key(team, BUDGET, month)
        self.committed[key] += estimate
        self.open.append(Call(node, key, estimate, outcome, self.now + self.random.expovariate(1 / 4)))
        if team not in ("soft", "free"):
            assert (
                self.committed[key] <= (QUOTA_TOKENS if team == "quota" else self.loosest_cap()) + self.excess[key]
            )
            assert self.down_since is None or self.now - self.down_since < 3 * INTERVAL, "the lease was too old"

    def loosest_cap(self):
        """Of those that a lease still alive may have been granted under."""
        earlier = [cap for at, cap in self.caps if at <= self.now - 3 * INTERVAL]
        return max(earlier[-1:] + [cap for at, cap in self.caps if at > self.now - 3 * INTERVAL])

    def settle(self, call):
        cost = self.random.randint(call.estimate // 2, call.estimate * (2 if call.key.team == "sloppy" else 1))
        for _ in range(self.random.randint(1, 2)):
            call.node.settle(call.admission, tokens=cost, micro_usd=cost)
        self.charge(call, cost)

    def charge(self, call, cost):
        self.open.remove(call)
        self.committed[call.key] += cost - call.estimate
        self.excess[call.key] += max(0, cost - call.estimate)
        self.used.setdefault(call.node, Counter())[call.key] += cost

    def end(self, node, cleanly):
        self.waiting = [entry for entry in self.waiting if entry[0] is not node]
        for call in [call for call in self.open if call.node is node]:
            self.charge(call, call.estimate)
        if cleanly:
            if pending := self.in_flight.pop(node, None):
                node.reply(pending[0], None)
            node.stop()
        else:
            self.crashed.append(node)


@pytest.mark.parametrize("seed", range(6))
def test_the_promises_hold_and_no_usage_is_lost_or_counted_twice(seed):
    simulation = Simulation(seed)
    for _ in range(1200):
        simulation.step()
    ledger, crashed = simulation.fleet.ledger, simulation.crashed
    for node in simulation.fleet.nodes:
        simulation.end(node, cleanly=True)
    for echo in simulation.echoes:
        ledger.renew(*echo, simulation.now)

    for key, truth in simulation.committed.items():
        unreported = sum(
            simulation.used.get(node, Counter())[key] - simulation.acknowledged.get(node, {}).get(key, 0)
            for node in crashed
        )
        assert truth - unreported <= ledger.spent[key] <= truth
        assert {boot for boot, lease in ledger.leases[key].items() if lease.held} <= {node.boot for node in crashed}
        if key.team in ("exact", "quota"):
            assert ledger.spent[key] + ledger.held(key) >= truth, "a forfeit covers what its sidecar did not report"

    assert {key.period for key in simulation.committed} == {"2026-12", "2027-01", "2026-12-31", "2027-01-01"}
    happened = [
        Reason.BUDGET_EXCEEDED,
        Reason.QUOTA_EXCEEDED,
        Reason.DATABASE_UNAVAILABLE,
        "repeated or late report",
    ]
    assert crashed and all(simulation.seen[event] for event in happened)


@pytest.mark.parametrize("seed", range(3))
def test_after_two_renewals_less_than_an_estimate_for_each_busy_sidecar_is_unspendable(seed, clock):
    random, cap = Random(seed), 1_000_000
    fleet = Fleet(snapshot_of(policy("p", budget(1000, hard=True, grantMilliUSD=50), team="ml")), clock, size=50)
    spent = sum(700 * node.spend(700).allowed for node in fleet.nodes)
    busy = random.sample(fleet.nodes, 5)
    for _ in range(2 * (3 * INTERVAL + 1)):  # Two renewals for the idle, and one for the busy to ask again.
        spent += sum(700 * node.spend(700).allowed for node in busy for _ in range(200))
        fleet.run(0.5)
    assert 0 <= cap - spent < 700 * len(busy)


def test_a_killed_sidecar_loses_at_most_one_interval_of_what_no_lease_covered(clock):
    fleet = Fleet(snapshot_of(), clock)
    for second in range(1, 60):
        fleet.nodes[0].spend(1)
        fleet.run(1)
        assert second - fleet.ledger.spent[Key("ml", BUDGET, "2026-12")] <= INTERVAL
