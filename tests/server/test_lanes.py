from threading import Event

from pdp.core.errors import PdpError
from pdp.server import lanes


def outcome_of(lane, work=lambda: None):
    """Submit as grpcio does. The list gets "ran", or the refusal."""
    outcome = []

    def handler():
        try:
            lane.check()
            work()
            outcome.append("ran")
        except PdpError as refusal:
            outcome.append(f"{type(refusal).__name__}: {refusal}")

    return lane.submit(handler), outcome


def test_a_call_past_the_bound_is_refused_while_the_others_still_wait():
    release = Event()
    with lanes.Lane("reads", threads=1, backlog=1) as lane:
        held = [outcome_of(lane, release.wait) for _ in range(2)]
        refused, outcome = outcome_of(lane)
        refused.result(30)
        release.set()
        assert outcome == ["Exhausted: the limit of 2 concurrent reads is reached"]
        assert [(call.result(30), outcome)[1] for call, outcome in held] == [["ran"], ["ran"]]
        _, later = outcome_of(lane)
    assert later == ["ran"]


def test_a_call_that_queued_too_long_is_not_run(monkeypatch, clock):
    monkeypatch.setattr(lanes, "monotonic", clock.monotonic)
    release = Event()
    with lanes.Lane("reads", threads=1, backlog=1) as lane:
        outcome_of(lane, release.wait)
        _, late = outcome_of(lane)
        clock.advance(6)
        release.set()
    assert late == ["Unavailable: the database is unavailable: calls are piling up"]
