"""The faults. Each takes the drill and a random source of its own, and has healed when it returns."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle, islice

import grpc
import psycopg

from drill.files import MOUNTED, repoint
from drill.fleet import PATIENCE_SECONDS, SIDECARS
from drill.load import MESSAGES, PLACES, open_stream
from drill.oracle import TEAMS
from drill.promises import Outcome
from drill.writes import ANCHORED
from pdp.server.addresses import host_and_port
from pdp.server.limits import MAX_CALLS, MAX_STREAMS
from pdp.v1 import decision_pb2 as pb
from pdp.v1.decision_pb2_grpc import DecisionServiceStub

_SPOILINGS = [
    ('"failurePolicy"', '"failurPolicy"'),
    ('"GovernancePolicy"', '"Policy"'),
    ('"spec": {', '"spec": {{'),
    ('"rules": [', '"rules": [{"name": "route", "failurePolicy": "FailOpen", "routing": {}}, '),
]


def good_edit(drill, random):
    files = drill.fleet.files
    for _ in range(random.randint(1, 3)):
        if random.random() < 0.3:
            files.add_or_delete_extra()
        else:
            files.rename_into_place(random.choice(MOUNTED))
        drill.files_are_whole()
        time.sleep(random.uniform(0, 1))


def configmap_swap(drill, random):
    files = drill.fleet.files
    for _ in range(random.randint(1, 3)):
        files.mount(files.draft(*MOUNTED))
        drill.files_are_whole()
        # Around the time that a sidecar takes to notice, so that the next swap may meet it reading.
        time.sleep(random.uniform(0.2, 1))


def broken_edit(drill, random):
    """Every file changes and one is bad, so none of the changes may be served."""
    files, victim, spoiling = drill.fleet.files, random.choice(MOUNTED), random.choice(_SPOILINGS)
    with files.broken:
        files.mount(
            files.draft(*MOUNTED), lambda name, text: text.replace(*spoiling, 1) if name == victim else text
        )
        _await_refusal(drill, victim)
        files.mount(files.draft(*MOUNTED))
        drill.files_are_whole()


def truncated_edit(drill, random):
    """A writer stalls with the file empty, or inside a document that whole ones may precede."""
    files, victim = drill.fleet.files, random.choice(MOUNTED)
    with files.broken:
        stream, text = files.overwrite(victim)
        with stream:
            cut = random.choice([0, *(at for at in range(len(text)) if text.startswith(b'"spec"', at))])
            stream.write(text[:cut])
            _await_refusal(drill, victim)
            stream.write(text[cut:])
        drill.files_are_whole()


def _await_refusal(drill, file):
    def reports(member):
        with drill.evidence.calling(member, "Status"):
            return file in member.decisions.Status(pb.StatusRequest(), timeout=PATIENCE_SECONDS).files.error

    drill.expect(f"Status to name the bad file {file}", lambda: all(map(reports, drill.fleet.live())))


def postgres_stopped(drill, random):
    _outage(drill, random, drill.fleet.database.server.stopped, random.uniform(0.5, 4))


def postgres_frozen(drill, random):
    """At times for longer than a sidecar waits before it abandons a connection."""
    _outage(drill, random, drill.fleet.database.server.frozen, random.choice([0.5, 1, 2, 4, 7]))


def postgres_crashed(drill, random):
    _outage(drill, random, drill.fleet.database.server.crashed, 0)


def _outage(drill, random, away, seconds):
    time.sleep(random.uniform(0.1, 1))  # By then the sidecars hold leases on this round's cap.
    with drill.fleet.outage, away():
        time.sleep(seconds)


def sidecar_killed(drill, random):
    place = random.randrange(1, SIDECARS)
    time.sleep(random.uniform(0, 1))
    drill.fleet.members[place].kill()
    drill.restart(place)


def sidecar_killed_in_a_write(drill, random):
    """A lock on the audit holds the write between its change and its entry, and there the sidecar dies."""
    fleet, place = drill.fleet, random.randrange(1, SIDECARS)
    member = fleet.members[place]
    held_up = "SELECT 1 FROM pg_locks WHERE relation = 'pdp.audit'::regclass AND NOT granted"

    def keep_writing():
        while not member.killed:
            drill.administrators.put(member, random.choice(TEAMS))

    # Without the other writers, the one that is held up can only be this sidecar's.
    with fleet.outage, drill.writing, psycopg.connect(fleet.database.url("pdp_owner")) as owner:
        owner.execute("LOCK TABLE pdp.audit IN EXCLUSIVE MODE")
        with ThreadPoolExecutor() as pool:
            try:
                writer = pool.submit(keep_writing)
                drill.expect("a write to reach the audit", lambda: owner.execute(held_up).fetchone())
            finally:
                member.kill()
        writer.result()
    drill.restart(place)


def concurrent_writes(drill, random):
    """Writers race for one version through every sidecar, and then write whatever they like."""
    administrators, members = drill.administrators, list(islice(cycle(drill.fleet.live()), 6))
    with drill.fleet.outage:
        [(version,)] = drill.fleet.database.sql(f"SELECT version FROM teams WHERE name = '{ANCHORED}'")
    with drill.writing, ThreadPoolExecutor(len(members)) as pool:
        race = list(pool.map(lambda member: administrators.put(member, ANCHORED, version), members))
        list(pool.map(lambda member: administrators.any_write(member, random), members * 3))
    if sum(write.outcome is Outcome.ACKNOWLEDGED for write in race) > 1:
        drill.evidence.violations.append(f"several writers that expected version {version} were acknowledged")


def full_disk(drill, random):
    """The log's path leads to /dev/full for a while, where every write fails as on a full disk."""
    fleet = drill.fleet
    before = fleet.survivor.metric("pdp_decision_log_dropped")
    repoint(fleet.decision_log, "/dev/full")
    try:
        drill.expect(
            "dropped lines to be counted", lambda: fleet.survivor.metric("pdp_decision_log_dropped") > before
        )
        time.sleep(random.uniform(0.5, 2))
    finally:
        fleet.empty_decision_log()
    drill.expect(
        "the decision log to resume", lambda: fleet.decision_log.exists() and fleet.decision_log.stat().st_size
    )


def clients_that_never_read(drill, random):
    survivor = drill.fleet.survivor
    request = pb.DecideStreamRequest(question=random.choice(MESSAGES))
    # With so small a window, the sidecar is soon stuck in the middle of sending.
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with ExitStack() as stack:
        stub = DecisionServiceStub(stack.enter_context(_own_channel(survivor, *small_window)))
        for _ in range(20):
            stack.callback(stub.DecideStream(iter([request] * 200)).cancel)
        half_requests = [(survivor.address, b"PRI * HTTP/2.0\r\n"), (survivor.http_address, b"GET /metrics HT")]
        for address, half in half_requests * 20:
            stack.enter_context(socket.create_connection(host_and_port(address))).sendall(half)
        time.sleep(random.uniform(1, 3))


def flood(drill, random):
    """Calls sent all at once, but fewer than the limit, so every one must be answered."""
    evidence, survivor, asked_in = drill.evidence, drill.fleet.survivor, drill.evidence.round
    places = random.choices([at for at in PLACES if MESSAGES[at].HasField("allows")], k=MAX_CALLS - MAX_STREAMS)
    with _own_channel(survivor) as channel, evidence.calling(survivor, "a call in a flood"):
        allows = DecisionServiceStub(channel).Allows
        calls = [allows.future(MESSAGES[at].allows, timeout=PATIENCE_SECONDS) for at in places]
        evidence.saw("unary", places, [pb.Answer(allows=call.result()) for call in calls], asked_in)


def streams_to_the_limit(drill, random):
    evidence, survivor, asked_in = drill.evidence, drill.fleet.survivor, drill.evidence.round
    place, answers = random.choice(PLACES), []
    with _own_channel(survivor) as channel, ExitStack() as stack, evidence.calling(survivor, "a stream"):
        for _ in range(MAX_STREAMS + 20):
            send, call = stack.enter_context(open_stream(DecisionServiceStub(channel), PATIENCE_SECONDS))
            send(place)
            try:
                answers.append(next(call).answer)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                    raise
        time.sleep(random.uniform(0.2, 1))
    evidence.saw("streamed", [place] * len(answers), answers, asked_in)
    # The load has the one other. Fewer would mean that streams of earlier rounds were never released.
    if len(answers) != MAX_STREAMS - 1:
        evidence.violations.append(f"{len(answers) + 1} streams were served at once, not {MAX_STREAMS}")


def _own_channel(member, *options):
    own_connection = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    return grpc.insecure_channel(member.address, [*own_connection, *options])


# Faults of one group would get in each other's way. A round has at most one of each group, all at once.
GROUPS = [
    [good_edit, configmap_swap, broken_edit, truncated_edit],
    [postgres_stopped, postgres_frozen, postgres_crashed],
    [sidecar_killed, sidecar_killed_in_a_write],
    [clients_that_never_read, flood, streams_to_the_limit],
    [concurrent_writes, full_disk],
]
KINDS = [fault for group in GROUPS for fault in group]
ROUNDS_A_DEAL = max(map(len, GROUPS))


def schedule(random, faults):
    """Rounds with at least this many faults in all. Each deal of a few rounds has every kind once."""
    rounds = []
    while sum(map(len, rounds)) < faults:
        hands = [random.sample(group + [None] * (ROUNDS_A_DEAL - len(group)), ROUNDS_A_DEAL) for group in GROUPS]
        rounds += [list(filter(None, together)) for together in zip(*hands, strict=True)]
    return rounds
