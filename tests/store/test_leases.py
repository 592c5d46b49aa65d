import time

import pytest
from sqlalchemy import event, func, select

from pdp.core.metering.ledger import Key, LeaseRequest, Renewal, SliceRequest, periods
from pdp.core.rules import Dimension
from pdp.store import leases, usage
from pdp.store.database import Database
from pdp.store.tables import usage_leases

MONTH, TODAY = periods(time.time())


@pytest.fixture
def store(database_url):
    database = Database(database_url)
    database.verify()
    yield database
    database.close()


def report(used, epoch=1, spare=0):
    return LeaseRequest(epoch, used, cap=10_000, reserved=0, kept=0, waiting=(), spare=spare, lifetime=600)


def test_repeated_and_overtaken_reports_count_once(store):
    key = Key("ml", Dimension.BUDGET, MONTH)
    for boot, sequence, request in [
        ("a", 1, report(10)),
        ("a", 3, report(30)),
        ("a", 3, report(30)),
        ("a", 2, report(20)),
        ("b", 1, report(100, spare=50)),
        ("a", 5, report(4, epoch=5)),
    ]:
        renewal = Renewal(sequence, {key: request}, {})
        grants = store.write(lambda connection, sent=(boot, renewal): leases.renew(connection, *sent))
    [found] = store.read(lambda connection: usage.of_teams(connection, ["ml"], time.time(), MONTH))
    assert (found.month_micro_usd, found.leased_micro_usd) == (134, 50)
    assert grants.leases[key].reach == 10_000 - 130 - 50


def test_a_renewal_takes_as_many_statements_for_many_teams_as_for_one(store):
    def statements(teams):
        executed = []
        renewal = Renewal(
            1,
            {Key(f"{teams}-{n}", Dimension.BUDGET, MONTH): report(5) for n in range(teams)},
            {Key(f"{teams}-{n}", Dimension.RPM): SliceRequest(60, 0, 0, [1], 0, 1) for n in range(teams)},
        )

        def renew(connection):
            event.listen(connection, "before_cursor_execute", lambda *call: executed.append(call[2]))
            return leases.renew(connection, "boot", renewal)

        assert [grant.added for grant in store.write(renew).slices.values()] == [1] * teams
        return len(executed)

    assert statements(500) == statements(1)


def test_only_leases_of_periods_long_past_are_pruned(store):
    kept = [Key("ml", Dimension.BUDGET, MONTH), Key("ml", Dimension.TOKENS_PER_DAY, TODAY)]
    old = [Key("ml", Dimension.BUDGET, "2020-01"), Key("ml", Dimension.TOKENS_PER_DAY, "2020-01-01")]
    store.write(
        lambda connection: leases.renew(connection, "a", Renewal(1, dict.fromkeys(kept + old, report(5)), {}))
    )
    store.write(leases.prune)
    assert store.read(lambda connection: connection.scalar(select(func.count()).select_from(usage_leases))) == 2
    [past] = store.read(lambda connection: usage.of_teams(connection, ["ml"], time.time(), "2020-01"))
    assert past.month_micro_usd == 5
