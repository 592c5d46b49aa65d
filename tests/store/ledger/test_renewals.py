from datetime import UTC
from random import Random

import psycopg
import pytest
from sqlalchemy import event

from harness.policies import concurrency, policy, quota, rate, usd
from pdp.core.groups import Group
from pdp.core.periods import day_of
from pdp.store.ledger import balances, pruning
from tests.conftest import POSTGRES_VERSIONS
from tests.support.admin import sql
from tests.support.fleet import money
from tests.support.snapshots import snapshot_of

COMPANY = policy("all", usd(100, per="all"), usd(9, per="user"), rate(rpm=600) | {"per": "team"}, everyone=True)


def test_a_batch_whose_reply_is_lost_counts_once(fleet_under, balance, database_url):
    fleet = fleet_under(COMPANY)
    node = fleet.nodes[0]
    node.spend(70, user="kim")
    fleet.clock.advance(10)
    renewal = node.meter.renewal(fleet.snapshot, node.now)
    fleet.send(renewal), fleet.send(renewal)
    node.reply(renewal, None)
    fleet.run(3)
    node.stop()
    assert [balance(key)[:4] for key in (money(), money(team="ml"), money(user="kim"))] == [(70, 0, 0, 0)] * 3
    assert sql(database_url, "SELECT requests, micro_usd FROM usage_records") == [(1, 70)]
    assert sql(database_url, "SELECT 1 FROM leases") == []


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_renewal_takes_as_many_statements_for_many_teams_as_for_one(fleet_under, store):
    def statements(teams):
        fleet, executed = fleet_under(policy("each", usd(9, per="team"), everyone=True)), []
        node = fleet.boot() if teams == 1 else [fleet.boot(), fleet.boot()][1]
        waiters = [node.ask(f"{teams}-{number}", micro_usd=5) for number in range(teams)]
        node.renew()
        for waiter in waiters:
            node.settle(waiter.outcome, micro_usd=1)
        fleet.clock.advance(10)
        note = lambda *call: executed.append(call[2])  # noqa: E731
        event.listen(store._engine, "before_cursor_execute", note)
        node.renew()
        event.remove(store._engine, "before_cursor_execute", note)
        return len(executed)

    assert statements(400) == statements(1)


@pytest.mark.parametrize(
    ("rule", "subject", "used"),
    [
        (usd(1, per="user"), {"team": "ml"}, 111),
        (usd(1, "Week", per="user"), {"everyone": True}, 1110),
        (usd(1, "Day", models=["o*"]), {"team": "ml"}, 10_100),
        (usd(1, "Day", per="all"), {"everyone": True}, 111_100),
        (usd(1, per="all"), {"everyone": True}, 111_111),
        (quota(10**6, "Month"), {"user": "kim"}, 1111),
        (usd(1, per="all"), {"group": "all"}, 1111),
    ],
)
def test_a_limit_added_late_counts_the_period_so_far(fleet_under, clock, rule, subject, used):
    clock.advance(-7 * 86_400)
    fleet = fleet_under()
    for days_later, cost, team, user, model in [
        (6, 1, "ml", "kim", "opus"),
        (1, 10, "ml", "kim", "haiku"),
        (0, 100, "ml", "kim", "opus"),
        (0, 1000, "web", "kim", "opus"),
        (0, 10_000, "ml", "lee", "opus"),
        (0, 100_000, "", "lee", "opus"),
    ]:
        fleet.nodes[0].spend(cost, team, user=user, model=model, tokens=cost)
        fleet.run(10, step=10)
        clock.advance(days_later * 86_400)
    fleet.snapshot = snapshot_of(policy("p", rule, **subject), groups={"all": Group(frozenset({"kim"}))})
    for node in fleet.nodes:
        [standing] = node.admit(user="kim", model="opus", wants_limits=True).limits
        assert standing.figures.used == used


def test_a_limit_that_resumes_counts_what_it_missed_and_nothing_twice(fleet_under, balance):
    limited, unlimited = snapshot_of(policy("p", usd(1), user="kim")), snapshot_of()
    fleet = fleet_under()
    for snapshot, cost in ((limited, 1), (unlimited, 10), (limited, 100)):
        fleet.snapshot = snapshot
        for node in fleet.nodes:
            node.spend(cost, user="kim")
        fleet.run(20, step=1)
    assert fleet.nodes[0].admit(user="kim", wants_limits=True).limits[0].figures.used == 222
    assert balance(money(user="kim")).spent == 222


def test_the_longest_names_are_stored_and_read_back(fleet_under, store):
    random = Random(1)
    team, user, model = ("".join(chr(random.randrange(0x20000, 0x2A000)) for _ in range(255)) for _ in range(3))
    models = sorted([model, *(f"model-{number}" for number in range(999))])
    fleet = fleet_under(policy("p", usd(1, models=models), concurrency(2), team=team, user=user))
    assert fleet.nodes[0].spend(7, team, user=user, model=model).allowed
    fleet.run(10, step=10)
    found = store.read(lambda connection: balances.in_periods(connection, ["2026-12"]))
    assert found[money(team=team, user=user, models=tuple(models))].spent == found[money()].spent == 7


@pytest.mark.parametrize("database_url", POSTGRES_VERSIONS, indirect=True)
def test_a_counter_that_cannot_be_locked_fails_alone(fleet_under, balance, database_url):
    fleet = fleet_under(policy("each", usd(9, per="team"), rate(rpm=5) | {"per": "team"}, everyone=True))
    first, second = fleet.nodes
    assert first.spend(1, "stuck").allowed and first.spend(10, "ml").allowed
    with psycopg.connect(database_url, options="-c search_path=pdp") as paused:
        paused.execute("UPDATE counters SET spent = spent WHERE whole_team = 'stuck'")
        paused.execute("SELECT FROM buckets WHERE scope LIKE '%stuck%' FOR UPDATE")
        waiters = [second.ask(team, micro_usd=5) for team in ("stuck", "ml", "new")]
        second.renew()
        second.meter.give_up(waiters[:1], fleet.snapshot, second.now)
        assert [waiter.outcome.http_status for waiter in waiters] == [503, 0, 0]
        fleet.run(10, step=10)
        assert [balance(money(team=team)).spent for team in ("stuck", "ml")] == [0, 10]
    fleet.run(1)
    assert balance(money(team="stuck")).spent == 1 and second.spend(5, "stuck").allowed


def test_only_what_is_too_old_is_pruned_and_in_small_batches(fleet_under, store, clock, database_url, monkeypatch):
    monkeypatch.setattr(pruning, "ROWS_A_BATCH", 2)
    fleet = fleet_under(COMPANY, policy("day", quota(50), concurrency(5), team="ml"))
    for node in (*fleet.nodes, fleet.boot()):
        node.spend(5, user="kim", tokens=5)
        node.admit(user="kim", micro_usd=1)
        clock.advance(10)
        node.renew()
    tables = ["leases", "counters", "usage_records", "usage_days", "lease_holders"]

    def rows_after(days):
        clock.advance(days * 86_400)
        today = day_of(clock.time(), UTC)
        assert max(pruning.prune(store, today, clock.time(), retention_days=100)) <= 2
        return [sql(database_url, f"SELECT count(*) FROM {table}")[0][0] for table in tables]

    assert rows_after(0) == [9, 5, 1, 1, 3]
    assert rows_after(40) == [6, 5, 1, 1, 0]
    assert rows_after(40) == [0, 5, 1, 1, 0]
    assert rows_after(40) == [0, 3, 0, 0, 0]
    key = money(team="ml")
    assert store.read(lambda connection: balances.of(connection, [key]))[key].spent == 15


def test_an_estimate_that_a_failover_lost_is_not_taken_back(fleet_under, balance, database_url):
    fleet = fleet_under(COMPANY)
    node = fleet.nodes[0]
    call = node.admit(user="kim", micro_usd=900)
    node.stop()
    for table in ("usage_records", "usage_days", "counters"):
        sql(database_url, f"DELETE FROM {table}")
    node.settle(call, micro_usd=20, tokens=0)
    node.renew()
    assert balance(money(team="ml"))[:2] == balance(money(user="kim"))[:2] == (20, 0)
    assert sql(database_url, "SELECT micro_usd, estimated_micro_usd FROM usage_records") == [(20, 0)]
