"""The database goes away."""

import time
from contextlib import contextmanager


def postgres_stopped(drill, random):
    _outage(drill, random, drill.fleet.database.server.stopped, random.uniform(0.5, 4))


def postgres_frozen(drill, random):
    """At times for longer than a sidecar waits before it abandons a connection."""
    _outage(drill, random, drill.fleet.database.server.frozen, random.choice([0.5, 1, 2, 4, 7]))


def postgres_crashed(drill, random):
    @contextmanager
    def crashed():
        server.crash()
        yield
        server.start()

    server = drill.fleet.database.server
    _outage(drill, random, crashed, 0)


def pgbouncer_killed(drill, random):
    _outage(drill, random, drill.fleet.pooler.stopped, random.uniform(0.5, 4))


def _outage(drill, random, away, seconds):
    time.sleep(random.uniform(0.1, 1))  # By then the sidecars hold leases on this round's cap.
    with drill.fleet.outage, drill.silence(), away():
        time.sleep(seconds)
