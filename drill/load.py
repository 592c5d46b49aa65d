"""The gateways' side: continuous decisions, and spending against hard caps."""

from collections import Counter
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Lock
from time import gmtime, perf_counter

import grpc

from drill.answers import Sighting, snapshot_of
from drill.fleet import PATIENCE_SECONDS
from drill.oracle import QUESTIONS
from pdp.v1 import decision_pb2 as pb
from pdp.v1 import meter_pb2

MESSAGES = [question.message() for question in QUESTIONS]
PLACES = range(len(QUESTIONS))
_UNARY_CALLS = 5
_STREAMED = 10
_PAUSE_SECONDS = 0.05


def batch_of(places):
    return pb.DecideRequest(questions=[MESSAGES[place] for place in places])


@contextmanager
def open_stream(stub, timeout=None):
    """A function that sends a question, and the call that gives the answers."""
    outbox = SimpleQueue()
    call = stub.DecideStream(iter(outbox.get, None), timeout=timeout)
    try:
        yield lambda place: outbox.put(pb.DecideStreamRequest(question=MESSAGES[place])), call
    finally:
        call.cancel()
        outbox.put(None)


class Evidence:
    """What the clients saw."""

    def __init__(self):
        self.round = 0
        self.sightings = set()
        self.decisions = Counter()
        self.violations = []
        self.slowest_call = 0.0
        # By team and month: the micro-USD that admitted requests cost, whether or not they were settled.
        self.spent = Counter()
        self.admissions = Counter()
        self.exhausted = set()
        self._lock = Lock()

    @property
    def decided(self):
        with self._lock:
            return self.decisions.total()

    def saw(self, transport, places, answers, asked_in):
        if len(answers) != len(places):
            self.violations.append(f"{len(places)} {transport} questions got {len(answers)} answers")
        if transport == "batched" and len(set(map(snapshot_of, answers))) > 1:
            self.violations.append(f"one batch was answered from several snapshots in round {asked_in}")
        seen = {
            Sighting(place, answer.SerializeToString(), asked_in, self.round)
            for place, answer in zip(places, answers, strict=False)
        }
        with self._lock:
            self.sightings |= seen
            self.decisions[transport] += len(answers)

    def admitted(self, team, month, response, cost):
        with self._lock:
            self.admissions[response.http_status or 200] += 1
            if response.allowed:
                self.spent[team, month] += cost
            elif response.reason == pb.REASON_BUDGET_EXCEEDED:
                self.exhausted.add(team)

    @contextmanager
    def calling(self, member, what):
        """A call may fail only if its sidecar was killed."""
        try:
            yield
        except (grpc.RpcError, ValueError, StopIteration) as error:  # The last two: a closed channel or stream.
            if not member.killed:
                cause = f"{error.code().name}: {error.details()}" if isinstance(error, grpc.Call) else repr(error)
                self.violations.append(f"{what} failed on a live sidecar in round {self.round}: {cause}")


def ask(fleet, place, evidence, random, done):
    while not done.wait(_PAUSE_SECONDS):
        member = fleet.members[place]
        with evidence.calling(member, "a decision"), open_stream(member.decisions) as (send, answers):
            while not done.wait(_PAUSE_SECONDS):
                # Every batch has every question, so that it pins its snapshot down.
                asked_in, places = evidence.round, random.sample([*PLACES] * 3, 3 * len(PLACES))
                batch = member.decisions.Decide(batch_of(places), timeout=PATIENCE_SECONDS)
                evidence.saw("batched", places, batch.answers, asked_in)

                asked_in, places = evidence.round, random.sample(PLACES, _UNARY_CALLS)
                evidence.saw("unary", places, [_unary(member, at, evidence) for at in places], asked_in)

                asked_in, places = evidence.round, random.sample(PLACES, _STREAMED)
                for at in places:
                    send(at)
                evidence.saw("streamed", places, [next(answers).answer for _ in places], asked_in)


def _unary(member, place, evidence):
    question, started = MESSAGES[place], perf_counter()
    if question.HasField("allows"):
        answer = pb.Answer(allows=member.decisions.Allows(question.allows, timeout=PATIENCE_SECONDS))
    else:
        answer = pb.Answer(team_limits=member.decisions.TeamLimits(question.team_limits, timeout=PATIENCE_SECONDS))
    evidence.slowest_call = max(evidence.slowest_call, perf_counter() - started)
    return answer


def capped_team(round_number):
    return f"capped-{round_number}"


def spend(fleet, place, evidence, random, done):
    """On a new team each round, so that a cap runs out while faults last, and on the team before it."""
    while not done.wait(_PAUSE_SECONDS / 2):
        member, team = fleet.members[place], capped_team(max(0, evidence.round - (random.random() < 0.3)))
        estimate = random.randint(500, 1500)
        cost = random.choice([estimate, random.randint(0, estimate)])
        request = meter_pb2.AdmitRequest(caller={"team": team}, model="small", estimate={"micro_usd": estimate})
        with evidence.calling(member, "Admit or Settle"):
            month = gmtime()[:2]
            response = member.meter.Admit(request, timeout=PATIENCE_SECONDS)
            if month == gmtime()[:2]:
                evidence.admitted(team, month, response, cost)
            if response.allowed:
                settle = meter_pb2.SettleRequest(ticket=response.ticket, used={"micro_usd": cost})
                member.meter.Settle(settle, timeout=PATIENCE_SECONDS)
