import pytest

from harness.policies import policy, usd
from pdp.core.metering.ledger import CLOSING_SECONDS, COMPANY_MONTH
from pdp.store.ledger import leases
from tests.support.admin import sql
from tests.support.fleet import money
from tests.support.reports import lose_lease

ML, COMPANY = money(team="ml"), money()
LIMITS = policy("ml", usd(250), team="ml"), policy("company", usd(1000, per="all"), everyone=True)
assert COMPANY.counter == COMPANY_MONTH


@pytest.fixture
def close(store, clock):
    return lambda: store.write(lambda connection: leases.close_lost(connection, clock.time() - CLOSING_SECONDS))


@pytest.fixture
def lost(fleet_under):
    """It has reported $1, and has two calls open that reserve $5 each, and a spare."""
    fleet = fleet_under(*LIMITS)
    node = fleet.nodes[1]
    node.settle(node.admit(micro_usd=5_000_000), micro_usd=1_000_000)
    node.calls = [node.admit(micro_usd=5_000_000) for _ in range(2)]
    fleet.run(1)
    return fleet.nodes.pop()


def test_two_minutes_after_it_expires_a_lease_is_charged_what_it_likely_owes(lost, close, balance):
    lost.fleet.run(30 + CLOSING_SECONDS - 2, step=2)
    close()
    assert balance(ML).forfeited > 10_000_000
    lost.fleet.run(2)
    assert close() is None and close() is None
    for key in (ML, COMPANY):
        spent, estimated, held, forfeited, *_ = balance(key)
        assert (spent - estimated, held, forfeited) == (1_000_000, 0, 0) and 2_000_000 <= estimated <= 2_500_000
    assert lost.fleet.nodes[0].admit(micro_usd=246_000_000).allowed


@pytest.mark.parametrize("comes_back", [lambda node: node, lambda node: node.successor().confirm()])
def test_real_usage_replaces_the_charge_once(lost, close, balance, comes_back):
    lost.fleet.run(200, step=10)
    close()
    lost.fleet.nodes.append(node := comes_back(lost))
    for call in lost.calls:
        node.settle(call, micro_usd=70)
    node.fleet.send(renewal := node.meter.renewal(node.fleet.snapshot, node.now))
    node.reply(renewal, None)
    for _ in range(3):
        node.fleet.run(100, step=5)
        close()
        assert balance(ML)[:4] == balance(COMPANY)[:4] == (1_000_140, 0, 0, 0)


def test_a_call_that_waited_and_was_refused_is_never_charged(fleet_under, close, balance):
    fleet = fleet_under(policy("ml", usd(250), usd(5, per="user"), team="ml"))
    assert fleet.nodes[0].admit(user="kim", micro_usd=6_000_000).http_status == 402
    fleet.clock.advance(200)
    close()
    assert balance(ML)[:4] == (0, 0, 0, 0)


def test_a_new_counter_is_charged_at_the_likely_share_of_its_team_and_model(fleet_under, close, balance):
    fleet = fleet_under(policy("ml", usd(50, per="user"), team="ml"))
    node = fleet.nodes[0]
    node.settle(node.admit(user="ana", micro_usd=5_000_000), micro_usd=500_000)
    assert node.admit(user="kim", micro_usd=5_000_000).allowed
    fleet.clock.advance(200)
    close()
    assert balance(money(team="ml", user="kim"))[:4] == (500_000, 500_000, 0, 0)


def test_a_lease_that_owes_nothing_leaves_no_row_and_one_that_never_said_stays(fleet_under, close, database_url):
    fleet = fleet_under(*LIMITS)
    fleet.nodes[0].settle(fleet.nodes[0].admit(micro_usd=1000), micro_usd=0)
    fleet.run(10)
    lose_lease(database_url, 3, holder="old")
    fleet.clock.advance(200)
    close()
    assert sql(database_url, "SELECT boot_id, closed FROM leases") == [("old", False)]
