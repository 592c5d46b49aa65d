from random import Random

import pytest

from tests.fuzz import targets
from tests.fuzz.mutations import mutated
from tests.fuzz.targets import POLICY, TARGETS, refusal


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
def test_a_mutated_input_is_accepted_or_cleanly_refused(target):
    random, seeds = Random(0), TARGETS[target]
    assert [refusal(target, seed) for seed in seeds] == [None] * len(seeds)
    outcomes = {refusal(target, mutated(random.choice(seeds), random)) for _ in range(1000)}
    assert None in outcomes and len(outcomes) > 1


@pytest.mark.parametrize("failure", [KeyError("a"), targets.Invalid("\x1b[2J"), targets.Invalid("\ud800")])
def test_a_crash_or_an_unprintable_message_is_no_clean_refusal(failure):
    def parser(_):
        raise failure

    with pytest.raises((KeyError, AssertionError)):
        refusal(parser, b"")


def test_a_merge_key_in_quotes_is_a_name_as_it_is_in_json():
    assert "<< is not a known field" in refusal(targets.policy_yaml, POLICY.replace(b"{<<:", b'{"<<":'))
    assert refusal(targets.config_yaml, b'teams: {"<<": {rpm: 1}}') is None
