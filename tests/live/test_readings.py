import pytest

from pdp.core.caps import Reading
from pdp.core.errors import Exhausted
from pdp.live.readings import Readings
from pdp.v1 import admin_pb2 as pb

ENV = {"PDP_USAGE_CAP_5H_PCT": "80"}


def blocked(sidecar, utilization=None, at=None, credential="c", **options):
    reading = {"window": "five_hour", "utilization": utilization, "observed_at": at and {"seconds": int(at)}}
    readings = [] if utilization is None else [reading]
    return sidecar.client.usage_cap(credential=credential, readings=readings, **options).blocked


def share(*sidecars):
    for sidecar in sidecars:
        sidecar.app.state.readings.save()
    for sidecar in sidecars:
        sidecar.app.refresh()


def test_the_newest_reading_counts_and_on_equal_times_the_more_restrictive(start, clock):
    sidecar, now = start(env=ENV, clock=clock), clock.time()
    assert not blocked(sidecar)
    assert blocked(sidecar, 0.9, now - 10)
    assert blocked(sidecar, 0.1, now - 20)
    assert blocked(sidecar, 0.1, now - 10)
    assert not blocked(sidecar, credential="other")
    assert not blocked(sidecar, 0.1, now - 5)


def test_a_reading_from_the_future_counts_as_received_now(start, clock):
    sidecar = start(env=ENV, clock=clock)
    assert blocked(sidecar, 0.9, clock.time() + 9999)
    clock.advance(1)
    assert not blocked(sidecar, 0.1)


def test_a_dry_run_keeps_nothing(start):
    sidecar = start(env=ENV)
    assert blocked(sidecar, 0.9, dry_run=True)
    assert not blocked(sidecar)


def test_a_reading_is_kept_for_a_cap_that_is_armed_later(start):
    sidecar = start()
    assert not blocked(sidecar, 0.9)
    sidecar.admin.UpdateUsageCaps(pb.UpdateUsageCapsRequest(set={"five_hour_pct": 80}))
    assert blocked(sidecar)


def test_a_stale_reading_stops_blocking_and_is_pruned(start, clock):
    sidecar = start(env=ENV, clock=clock, serving={"undated_reading_seconds": 60, "reading_trust_seconds": 90})
    assert blocked(sidecar, 0.9)
    clock.advance(60)
    assert not blocked(sidecar)
    clock.advance(31)
    share(sidecar)
    assert sidecar.app.state.readings.of("c") == ()


def test_readings_reach_other_sidecars_and_a_clear_beats_every_older_copy(start, clock, database_url):
    one, other = (start(env=ENV, clock=clock, database=database_url, ttl=3000) for _ in range(2))
    blocked(one, 0.9)
    blocked(other, 0.1, clock.time() - 5)
    share(one, other)
    assert blocked(other)
    clock.advance(10)
    assert blocked(other, 0.95)
    clock.advance(1)
    one.admin.ClearReadings(pb.ClearReadingsRequest(credential="c"))
    assert not blocked(one)
    share(one, other)
    assert not blocked(one) and not blocked(other)
    assert not blocked(other, 0.99, clock.time() - 1)
    clock.advance(1)
    assert blocked(other, 0.99)


def test_readings_survive_a_restart(start, database_url):
    before = start(env=ENV, database=database_url)
    blocked(before, 0.9)
    before.stop()
    assert blocked(start(env=ENV, database=database_url))


def test_a_full_map_never_evicts_a_reading_that_blocks(start, clock):
    state = start(env=ENV).app.state
    readings = Readings(state.holder, state.database, clock, capacity=2)

    def record(credential, utilization):
        reading = Reading("five_hour", utilization, False, None, clock.time())
        readings.record(credential, [reading], state.holder.snapshot, clock.time())

    for credential, utilization in (("a", 0.9), ("b", 0.1), ("c", 0.9)):
        record(credential, utilization)
    assert [bool(readings.of(credential)) for credential in "abc"] == [True, False, True]
    with pytest.raises(Exhausted, match="limit of 2 credentials"):
        record("d", 0.9)
