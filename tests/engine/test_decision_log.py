import errno
import json
import os
import random
from types import SimpleNamespace

import pytest

from harness.waiting import eventually
from pdp.core.errors import Invalid
from pdp.core.serving import Serving
from pdp.engine import decision_log
from pdp.engine.decision_log import DecisionLog
from pdp.v1 import decision_pb2 as pb


def entries(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def numbers(file):
    return [entry["number"] for entry in entries(file)]


def record(log, *numbered, allowed=False, percent=100):
    snapshot = SimpleNamespace(id="s", serving=Serving(decision_log_percent=percent))
    for number in numbered:
        log.write(snapshot, {"method": "Allows", "allowed": allowed, "reason": "why", "number": number})


@pytest.fixture
def file(tmp_path):
    return tmp_path / "decisions.jsonl"


@pytest.fixture
def disk(monkeypatch):
    """Takes `free` more bytes from the decision log, the last of them in a short write, as a real disk does."""
    disk = SimpleNamespace(free=10**9)

    def write(descriptor, data):
        if not disk.free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        disk.free -= (written := os.write(descriptor, data[: disk.free]))
        return written

    monkeypatch.setattr(decision_log, "os", SimpleNamespace(**{**vars(os), "write": write}))
    return disk


def test_a_line_has_the_time_caller_question_answer_rule_and_snapshot(start, file, clock):
    sidecar = start(decisionLog=str(file), clock=clock)
    user = 'kim "\\ é'
    denial = sidecar.client.allows(team="ml", user=user, model="large")
    sidecar.client.admit(team="ml", model="small", tokens=7)
    sidecar.client.filter_models(team="ml", models=["small", "large"])
    sidecar.decisions.Decide(pb.DecideRequest(questions=[{"team_limits": {"team": "ml"}}, {"usage_cap": {}}]))
    sidecar.stop()

    denied, admitted, filtered, *batch = entries(file)
    assert denied == {
        "time": "2026-12-25T12:00:00.000+00:00",
        "format": 2,
        "method": "Allows",
        "allowed": False,
        "reason": "policy_denies",
        "team": "ml",
        "user": user,
        "model": "large",
        "asked_model": "large",
        "sample_percent": 100,
        "rule": denial.denied_by,
        "snapshot": denial.snapshot,
    }
    assert "r0" in denied["rule"]
    assert (admitted["method"], admitted["allowed"], admitted["estimate"]["tokens"]) == ("Admit", True, 7)
    assert filtered["removed_models"] == ["large"]
    assert [entry["method"] for entry in batch] == ["TeamLimits", "UsageCap"]
    assert file.stat().st_mode & 0o007 == 0


def test_a_path_that_cannot_be_opened_fails_boot(start, tmp_path):
    with pytest.raises(Invalid, match=r"decision log .*absent/log cannot be opened: No such file"):
        start(decisionLog=f"{tmp_path}/absent/log")


def test_decision_log_percent_leaves_out_only_what_was_allowed(start, file):
    sidecar = start(decisionLog=str(file), serving={"decision_log_percent": 0})
    for model in ("small", "large") * 5:
        sidecar.client.allows(team="ml", model=model)
    sidecar.stop()
    assert [entry["model"] for entry in entries(file)] == ["large"] * 5


@pytest.mark.parametrize(("percent", "least", "most"), [(1, 25, 80), (25, 1150, 1350), (100, 5000, 5000)])
def test_the_share_that_is_logged_is_the_percentage(file, clock, monkeypatch, percent, least, most):
    monkeypatch.setattr(decision_log, "random", random.Random(1))
    log = DecisionLog(str(file), clock)
    record(log, *range(5000), allowed=True, percent=percent)
    log.close()
    assert least <= len(entries(file)) <= most
    assert log.dropped == 0


@pytest.mark.parametrize(
    "rotate",
    [lambda file: file.rename(f"{file}.1"), os.unlink, lambda file: os.truncate(file, 0)],
    ids=["rename", "delete", "truncate"],
)
def test_rotation_needs_no_signal(file, clock, rotate):
    log = DecisionLog(str(file), clock)
    record(log, 1)
    log.flush()
    rotate(file)
    record(log, 2)
    log.close()
    assert (numbers(file), log.dropped) == ([2], 0)


def test_a_full_queue_drops_the_newest_lines_and_counts_them(file, clock):
    log = DecisionLog(str(file), clock, capacity=3)
    record(log, *range(5))
    log.close()
    assert (numbers(file), log.dropped) == ([0, 1, 2], 2)


def test_wherever_the_disk_fills_every_line_is_whole_or_counted(tmp_path, clock, disk):
    for free in range(400):
        log = DecisionLog(str(file := tmp_path / f"{free}.jsonl"), clock)
        disk.free = free
        for batch in ((0, 1, 2), (3,)):
            record(log, *batch)
            log.flush()
        disk.free = 10**9
        record(log, 4)
        log.close()
        assert numbers(file) == [*range(4 - log.dropped), 4]


def test_a_full_disk_is_logged_once_and_so_is_the_recovery(file, clock, disk, caplog):
    caplog.set_level("INFO")
    log = DecisionLog(str(file), clock)
    for disk.free in (10, 0, 0):
        record(log, 0)
        log.flush()
    os.truncate(file, 0)
    disk.free = 10**9
    record(log, 1)
    log.close()
    assert (numbers(file), log.dropped) == ([1], 3)
    assert caplog.messages == [
        "the decision log cannot be written, so lines are dropped: No space left on device",
        "the decision log recovered",
    ]


def test_a_line_that_an_earlier_process_left_broken_does_not_spoil_the_next(file, clock):
    file.write_text('{"time":"20')
    log = DecisionLog(str(file), clock)
    record(log, 1)
    log.close()
    assert json.loads(file.read_text().splitlines()[1])["number"] == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="only Linux has /dev/full")
def test_decisions_go_on_when_the_disk_is_full(start):
    sidecar = start(decisionLog="/dev/full")
    for _ in range(3):
        assert sidecar.client.allows(team="ml", model="small")
    eventually(lambda: "pdp_decision_log_dropped_total 3.0" in sidecar.http("/metrics")[1])
