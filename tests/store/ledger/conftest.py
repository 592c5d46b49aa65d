import pytest

from pdp.store.database import Database
from pdp.store.ledger import balances
from pdp.store.ledger.renewals import DatabaseLedger
from tests.support.fleet import Fleet
from tests.support.snapshots import snapshot_of


@pytest.fixture
def store(database_url, clock):
    database = Database(database_url)
    database.clock = clock.time
    database.verify()
    yield database
    database.close()


@pytest.fixture
def fleet_under(store, clock):
    """fleet_under(*policies) gives two meters on the database."""
    return lambda *policies, **options: Fleet(snapshot_of(*policies, **options), clock, 2, DatabaseLedger(store))


@pytest.fixture
def balance(store):
    return lambda key: store.read(lambda connection: balances.of(connection, [key]))[key]
