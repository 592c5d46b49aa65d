import json
from functools import partial

from harness.sidecars import status
from harness.waiting import eventually
from pdp.v1 import admin_pb2 as pb
from pdp.v1 import decision_pb2
from tests.support.admin import at_once, audit, sql


def update(sidecar, clear=(), **percentages):
    request = pb.UpdateUsageCapsRequest(set=pb.CapOverrides(**percentages), clear=clear)
    return sidecar.admin.UpdateUsageCaps(request).settings


def stored(sidecar):
    return sidecar.admin.GetUsageCaps(pb.GetUsageCapsRequest()).settings.overrides


def blocked(sidecar, *utilizations):
    readings = [decision_pb2.Reading(window="five_hour", utilization=value) for value in utilizations]
    return sidecar.decisions.UsageCap(decision_pb2.UsageCapRequest(credential="c", readings=readings)).blocked


def test_an_update_merges_and_is_in_force_at_once(start, database_url):
    sidecar = start(database=database_url, env={"PDP_USAGE_CAP_5H_PCT": "90", "PDP_USAGE_CAP_WEEK_PCT": "70"})
    assert not blocked(sidecar, 0.85)
    settings = update(sidecar, five_hour_pct=80)
    assert (settings.env.five_hour.percent, settings.effective.five_hour.percent) == (90, 80)
    assert (settings.effective.source, settings.propagation_bound_seconds) == ("db+env", 30)
    assert blocked(sidecar)
    assert update(sidecar, week_pct=0).effective.week.percent == 0
    assert stored(sidecar) == pb.CapOverrides(five_hour_pct=80, week_pct=0)
    assert update(sidecar, clear=["five_hour_pct"]).overrides == pb.CapOverrides(week_pct=0)
    assert not blocked(sidecar)
    newest = audit(sidecar.admin)[0]
    assert (newest.action, newest.target) == ("caps.update", "usage_caps")
    assert json.loads(newest.before) == {"five_hour_pct": 80, "week_pct": 0}
    assert json.loads(newest.after) == {"five_hour_pct": None, "week_pct": 0}


def test_no_update_arms_what_the_environment_disarmed(start):
    sidecar = start(env={"PDP_USAGE_CAP": "off"})
    assert update(sidecar, five_hour_pct=10).effective.five_hour.mode == decision_pb2.CAP_MODE_OFF
    assert not blocked(sidecar, 1)


def test_a_bad_update_is_refused_by_name_and_stores_nothing(start, database_url):
    sidecar = start(database=database_url)
    for arguments, words in [
        ({}, "empty"),
        ({"five_hour_pct": 101}, "five_hour_pct must be"),
        ({"five_hour_pct": 50, "week_pct": -1}, "week_pct must be"),
        ({"week_pct": 0, "clear": ["week_pct"]}, "week_pct is both set and cleared"),
        ({"clear": ["week"]}, "'week'"),
    ]:
        with status("INVALID_ARGUMENT", words):
            update(sidecar, **arguments)
    assert stored(sidecar) == pb.CapOverrides() and audit(sidecar.admin) == []


def test_concurrent_updates_of_different_fields_both_survive(start, database_url):
    one, other = start(database=database_url), start(database=database_url)
    for percent in range(1, 11):
        at_once([partial(update, one, five_hour_pct=percent), partial(update, other, week_pct=percent + 50)])
        assert stored(one) == pb.CapOverrides(five_hour_pct=percent, week_pct=percent + 50)
    entries = audit(one.admin)
    assert [entry.before for entry in entries[:-1]] == [entry.after for entry in entries[1:]]


def test_giving_both_fields_repairs_a_corrupt_record(start, database_url):
    sidecar = start(database=database_url)
    sql(database_url, "INSERT INTO platform_settings VALUES ('usage_caps', '{broken')")
    with status("UNAVAILABLE", "corrupt row in platform_settings"):
        update(sidecar, week_pct=5)
    update(sidecar, week_pct=5, clear=["five_hour_pct"])
    assert stored(sidecar) == pb.CapOverrides(week_pct=5)


def test_clearing_readings_unblocks_every_sidecar(start, database_url):
    one, other = (start(database=database_url, env={"PDP_USAGE_CAP_5H_PCT": "50"}) for _ in range(2))
    assert blocked(one, 0.9)
    eventually(lambda: other.app.refresh() and blocked(other))
    other.admin.ClearReadings(pb.ClearReadingsRequest(credential="c"))
    assert not blocked(other)
    one.app.refresh()
    assert not blocked(one)
    [entry] = audit(one.admin)
    assert (entry.action, entry.target) == ("readings.clear", "credential:c")
    with status("INVALID_ARGUMENT", "credential"):
        one.admin.ClearReadings(pb.ClearReadingsRequest())
