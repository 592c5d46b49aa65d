"""Judging decisions: all answers under one snapshot id must follow from one generation that was whole."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf.text_format import MessageToString

from drill.oracle import QUESTIONS
from pdp.v1.decision_pb2 import Answer


@dataclass
class Possible:
    """What a sidecar may serve during one round: the state in which it began, and what was written in it."""

    generations: list
    # Each team's records, with None for having none. Teams are independent, since a sidecar puts its own
    # write in force before it has read those of the others.
    records: dict = field(default_factory=dict)
    # Whether a sidecar started in this round, and so may not have read the database yet.
    booted: bool = False


class Sighting(NamedTuple):
    # A place in QUESTIONS.
    question: int
    # Serialized, so that the many equal sightings make one member of a set.
    answer: bytes
    asked_in: int
    answered_in: int


def snapshot_of(answer):
    return answer.allows.snapshot or answer.team_limits.snapshot


def wrong_answers(sightings, rounds):
    """`rounds` has a Possible for each round that a sighting names."""
    answers, spans = defaultdict(dict), defaultdict(set)
    for index, data, asked_in, answered_in in sightings:
        question, answer = QUESTIONS[index], Answer.FromString(data)
        if not (snapshot := snapshot_of(answer)):
            yield f"{question} got no decision: {_shown(answer)}"
            continue
        getattr(answer, answer.WhichOneof("kind")).ClearField("snapshot")
        spans[snapshot].add((asked_in, answered_in))
        if (other := answers[snapshot].setdefault(question, answer)) != answer:
            yield f"snapshot {snapshot} gave two answers to {question}: {_shown(other)} and {_shown(answer)}"
    for snapshot, given in answers.items():
        for first, last in sorted(spans[snapshot]):
            if wrong := unexplained(given, rounds[first : last + 1]):
                yield (
                    f"snapshot {snapshot} is no generation that could be in force in round {first}: the nearest"
                    f" differs on {len(wrong)} answers, such as {_shown(given[wrong[0]])} to {wrong[0]}"
                )


def unexplained(answers, rounds):
    """The questions whose answers differ from those of the possible state that fits best."""
    by_team = defaultdict(list)
    for question in answers:
        by_team[question.team].append(question)

    def differences(generation, team, record, unread):
        for question in by_team[team]:
            expected = generation.answer(question, record)
            if unread and not question.model:
                expected.team_limits.database_unread = True
            if answers[question] != expected:
                yield question

    def misfits(generation, unread, has_records):
        for team in by_team:
            records = {each for at in rounds for each in at.records.get(team, [None])} if has_records else {None}
            # Stopping at each record's first difference keeps the usual case, a match, quick.
            if all(any(differences(generation, team, record, unread)) for record in records):
                yield from min((list(differences(generation, team, each, unread)) for each in records), key=len)

    # One that starts in an outage has the records that it last read, or none if its pod was lost.
    readings = [(False, True), *[(True, True), (True, False)] * any(possible.booted for possible in rounds)]
    states = [(each, *reading) for reading in readings for possible in rounds for each in possible.generations]
    if all(any(misfits(*state)) for state in states):
        return min((list(misfits(*state)) for state in states), key=len)
    return []


def _shown(answer):
    return f"<{MessageToString(answer, as_one_line=True)}>"
