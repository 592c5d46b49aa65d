"""What a snapshot remembers of one Admit never changes how another is read."""

from itertools import product

import pytest

from pdp.core.errors import Invalid
from pdp.engine.meter_wire import whole_request_of
from pdp.v1 import meter_pb2 as pb
from tests.support.snapshots import snapshot_of

SAID = [
    {},
    {"model": "alias"},
    {"service_tier": "priority"},
    {"provider": "bedrock"},
    {"region": "eu"},
    {"kind": pb.CALL_KIND_MEDIA},
    {"kind": pb.CALL_KIND_LOOKUP},
    {"free": True},
    {"unpriced": True},
    {"price": {"rates": [{"usd_per_unit": {"input_tokens": 0.5}}]}},
    {"price": {"rates": [{"usd_per_unit": {"input_tokens": 0.25}}]}},
    {"stands_for": {"m": {"models": ["real"]}}},
    {"other_models": [{"model": "tool", "usage": {"tokens": 1}}]},
    {"other_models": [{"model": "tool", "usage": {"tokens": 2}}]},
    {"other_models": [{"model": "tool", "usage": {"tokens": 2}, "fallback": True}]},
]
CALLS = [
    {"caller": {"team": "a"}, "estimate": {"tokens": 5, "micro_usd": 7}, "request_id": "1"},
    {"caller": {"team": "b"}, "estimate": {"input_tokens": 9}, "trace_id": "2"},
]


def read(snapshot, **fields):
    asked_to_price = []

    def price_of(usage):
        asked_to_price.append(usage)
        return usage.terms.price

    return whole_request_of(snapshot, pb.AdmitRequest(**{"model": "m", **fields}), price_of), asked_to_price


def test_a_request_is_read_as_by_a_snapshot_that_has_seen_no_other():
    used = snapshot_of(aliases={"alias": "n"})
    for call, said in product(CALLS * 2, SAID):
        assert read(used, **call, **said) == read(snapshot_of(aliases={"alias": "n"}), **call, **said)
    assert len(used.outlines) == len(SAID) - 1


def test_amounts_and_ids_are_checked_on_every_call():
    snapshot = snapshot_of()
    read(snapshot, **CALLS[0])
    for field, value in ("estimate", {"tokens": -1}), ("trace_id", "\n"), ("request_id", "\n"):
        with pytest.raises(Invalid, match=field):
            read(snapshot, **CALLS[0] | {field: value})
