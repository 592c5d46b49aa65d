from random import Random

import pytest

from drill import faults, promises
from drill.promises import Entry, Outcome, Tables, Write

AUDIT = [
    Entry("team.put", "ml", 0, 1),
    Entry("team.delete", "ml", 1, 0),
    Entry("team.put", "ml", 0, 2),
    Entry("role.grant", "", 0, 3),
    Entry("config.apply", "", 0, 4),
]
TABLES = Tables(teams={"ml": 2}, grants=[3], revisions=[4], audit=AUDIT)


def writes(outcome):
    return [Write(entry.action, entry.team, entry.after, 0, outcome) for entry in AUDIT]


def test_a_faithful_history_passes():
    assert not any(promises.lost_writes(writes(Outcome.ACKNOWLEDGED), AUDIT))
    assert not any(promises.unaudited_changes(TABLES))


@pytest.mark.parametrize("missing", AUDIT)
def test_a_missing_audit_entry_is_caught(missing):
    audit = [entry for entry in AUDIT if entry != missing]
    assert any(promises.unaudited_changes(TABLES._replace(audit=audit)))
    assert any(promises.lost_writes(writes(Outcome.ACKNOWLEDGED), audit))
    assert not any(promises.lost_writes(writes(Outcome.IN_DOUBT), audit))


@pytest.mark.parametrize("loss", [{"teams": {}}, {"teams": {"ml": 1}}, {"grants": []}, {"revisions": []}])
def test_a_lost_row_is_caught(loss):
    assert any(promises.unaudited_changes(TABLES._replace(**loss)))


def test_a_write_that_was_refused_or_applied_twice_is_caught():
    assert len(list(promises.lost_writes(writes(Outcome.REFUSED), AUDIT))) == len(AUDIT)
    assert any(promises.lost_writes(writes(Outcome.ACKNOWLEDGED), [*AUDIT, AUDIT[0]]))


@pytest.mark.parametrize(("written", "served", "wrong"), [(1, 1, False), (1, 0, False), (2, 1, True), (2, 0, True)])
def test_an_acknowledged_record_gives_way_only_to_a_later_write(written, served, wrong):
    write = Write("team.put", "ml", written, 0, Outcome.ACKNOWLEDGED, served)
    assert any(promises.writes_not_in_force([write], AUDIT)) == wrong


@pytest.mark.parametrize("resource", promises.ALLOWED_GROWTH)
def test_a_steady_leak_is_caught_and_a_filled_pool_or_a_spike_is_not(resource):
    def growth(values):
        return list(promises.growth([dict.fromkeys(promises.ALLOWED_GROWTH, 9) | {resource: v} for v in values]))

    assert growth(range(100, 160)) == [f"{resource} grew from 119 to 149.5"]
    assert not growth([30] * 3 + [290] * 55 + [900, 290])


def test_the_schedule_follows_from_the_seed_and_has_every_kind():
    schedule = faults.schedule(Random(1), 200)
    injected = [fault for together in schedule for fault in together]
    assert 200 <= len(injected) < 200 + len(faults.KINDS)
    assert set(injected) == set(faults.KINDS)
    assert schedule == faults.schedule(Random(1), 200) != faults.schedule(Random(2), 200)
