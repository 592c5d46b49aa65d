from dataclasses import dataclass
from typing import NamedTuple
from zoneinfo import ZoneInfo

from harness.policies import allow, budget, deny, policy, usd
from pdp.core.digest import digest_of
from pdp.core.groups import Group
from pdp.core.limits import Team
from pdp.core.rules import Dimension
from tests.support.snapshots import snapshot_of

POLICY = policy("p", usd(5), allow("m"), team="t")


def test_a_record_keeps_its_digest_when_it_gains_a_field_or_is_renamed_or_reordered():
    class Before(NamedTuple):
        name: str
        percent: float = 0

    @dataclass
    class After:
        percent: float = 0
        added: tuple = ()
        name: str = ""

    assert digest_of(Before("a", 80)) == digest_of(After(80.0, name="a")) != digest_of(After(80, ("x",), "a"))


def test_the_digest_of_a_policy_is_the_same_in_every_release():
    assert snapshot_of(POLICY).policy_digest == "9a00a663967f6d83"


def test_two_spellings_of_an_amount_are_one_policy():
    assert snapshot_of(policy("p", budget(5000, hard=True), allow("m"), team="t")).id == snapshot_of(POLICY).id


def test_whatever_decides_changes_the_id_and_only_policies_change_the_policy_digest():
    settings = [
        {},
        {"aliases": {"a": "m"}},
        {"teams": [Team("t", rpm=1)]},
        {"groups": {"g": Group()}},
        {"groups": {"g": Group(users=frozenset("u"))}},
        {"groups": {"g": Group(teams=frozenset("u"))}},
        {"allow_ungoverned": False},
        {"enforces": frozenset({Dimension.BUDGET})},
        {"timezone": ZoneInfo("Asia/Tokyo")},
        {"count_cache_reads": False},
    ]
    snapshots = [snapshot_of(POLICY, **each) for each in settings]
    assert len({snapshot.id for snapshot in snapshots}) == len(settings)
    assert len({snapshot.policy_digest for snapshot in snapshots}) == 1
    terms = [{"per": "user"}, {"models": ["m"]}, {"default": True}, {"period": "Day"}, {"contact": "x"}, {}]
    edits = [policy("p", usd(5, **each), allow("m"), team="t") for each in terms]
    edits += [policy("p", usd(5), deny("m"), team="t"), policy("p", usd(5), allow("m"), user="t")]
    assert len({snapshot_of(edit).policy_digest for edit in edits}) == len(edits)
