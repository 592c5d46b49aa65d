"""The drill is worth something only if it fails when answers are wrong."""

from random import Random

import grpc
import pytest

from drill.answers import Possible, Sighting, wrong_answers
from drill.files import MOUNTED, PolicyFolder
from drill.history import History
from drill.load import PLACES, Evidence
from drill.oracle import QUESTIONS, Question, stamped_record
from pdp.v1 import decision_pb2 as pb

RECORD = stamped_record(1000)


@pytest.fixture
def generations(tmp_path):
    """An old one, one with only its first file replaced, and the new one."""
    files = PolicyFolder(tmp_path / "policies", Random(0), [])
    found = [files.generation()]
    for names in MOUNTED[:1], MOUNTED[1:]:
        files.mount(files.draft(*names))
        found.append(files.generation())
    return found


def served(generation, snapshot, records=None, places=PLACES, during=(0, 0), tamper=lambda answer: None):
    sightings = []
    for place in places:
        answer = generation.answer(QUESTIONS[place], (records or {}).get(QUESTIONS[place].team))
        getattr(answer, answer.WhichOneof("kind")).snapshot = snapshot
        tamper(answer)
        sightings.append(Sighting(place, answer.SerializeToString(), *during))
    return sightings


def violations(sightings, *rounds):
    return "\n".join(wrong_answers(sightings, rounds))


def test_answers_from_whole_generations_pass(generations):
    old, _, new = generations
    sightings = served(old, "a") + served(new, "b") + served(new, "c", {"ml": RECORD})
    assert not violations(sightings, Possible([old, new], {"ml": [None, RECORD]}))


def test_any_one_wrong_answer_is_caught(generations):
    old = generations[0]
    right = served(old, "a")

    def tamper(answer):
        if answer.HasField("allows"):
            answer.allows.allowed ^= True
        else:
            answer.team_limits.hard_cap_micro_usd.value += 1

    for place in PLACES:
        sightings = [*right[:place], *served(old, "a", places=[place], tamper=tamper), *right[place + 1 :]]
        assert str(QUESTIONS[place]) in violations(sightings, Possible([old]))


def test_a_generation_that_was_never_whole_is_caught(generations):
    old, mixed, new = generations
    assert "is no generation" in violations(served(mixed, "a"), Possible([old, new]))


def test_one_id_may_not_show_two_generations(generations):
    old, _, new = generations
    assert "gave two answers" in violations(served(old, "a") + served(new, "a"), Possible([old, new]))
    halves = served(old, "a", places=PLACES[::2]) + served(new, "a", places=PLACES[1::2])
    assert "is no generation" in violations(halves, Possible([old, new]))


def test_an_old_generation_may_not_come_back(generations):
    old, _, new = generations
    rounds = Possible([old, new]), Possible([new])
    assert not violations(served(old, "a", during=(0, 1)), *rounds)
    assert "in round 1" in violations(served(old, "a", during=(1, 1)), *rounds)


def test_a_record_that_was_never_committed_or_is_forgotten_is_caught(generations):
    old = generations[0]
    assert violations(served(old, "a", {"ml": RECORD}), Possible([old]))
    assert violations(served(old, "a"), Possible([old], {"ml": [RECORD]}))


def test_records_may_be_missing_only_after_a_start_and_only_if_the_answer_says_so(generations):
    old = generations[0]

    def say_so(answer):
        if answer.HasField("team_limits"):
            answer.team_limits.database_unread = True

    assert not violations(served(old, "a", tamper=say_so), Possible([old], {"ml": [RECORD]}, booted=True))
    assert violations(served(old, "a", tamper=say_so), Possible([old], {"ml": [RECORD]}))
    assert violations(served(old, "a"), Possible([old], {"ml": [RECORD]}, booted=True))
    kept = served(old, "a", {"ml": RECORD}, tamper=say_so)
    assert not violations(kept, Possible([old], {"ml": [RECORD]}, booted=True))
    assert violations(kept, Possible([old], {"ml": [None]}, booted=True))


def test_an_error_in_place_of_an_answer_is_caught(generations):
    error = pb.Answer(error={"code": 13}).SerializeToString()
    sighting = Sighting(QUESTIONS.index(Question("ml")), error, 0, 0)
    assert "got no decision" in violations([sighting], Possible(generations))


def test_a_batch_needs_every_answer_and_one_snapshot():
    evidence = Evidence(History({}))
    evidence.saw("batched", [0, 1, 2], [pb.Answer(team_limits={"snapshot": name}) for name in "ab"], 0)
    short, mixed = evidence.violations
    assert "got 2 answers" in short and "several snapshots" in mixed


@pytest.mark.parametrize("killed", [False, True])
def test_a_call_may_fail_only_on_a_killed_sidecar(killed):
    evidence = Evidence(History({}))
    with evidence.calling(type("Member", (), {"killed": killed}), "a decision"):
        raise grpc.RpcError
    assert bool(evidence.violations) != killed
