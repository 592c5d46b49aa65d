"""Clients that are rude, or too many."""

import socket
import time
from contextlib import ExitStack

import grpc

from drill.fleet import PATIENCE_SECONDS
from drill.load import MESSAGES, PLACES, open_stream
from pdp.server.addresses import host_and_port
from pdp.server.limits import MAX_CALLS, MAX_STREAMS
from pdp.v1 import decision_pb2 as pb
from pdp.v1.decision_pb2_grpc import DecisionServiceStub


def clients_that_never_read(drill, random):
    survivor = drill.fleet.survivor
    request = pb.DecideStreamRequest(question=random.choice(MESSAGES))
    # With so small a window, the sidecar is soon stuck in the middle of sending.
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with ExitStack() as stack:
        for address in survivor.address, survivor.local_address:
            stub = DecisionServiceStub(stack.enter_context(_own_channel(address, *small_window)))
            for _ in range(10):
                stack.callback(stub.DecideStream(iter([request] * 200)).cancel)
        half_requests = [
            (survivor.address, b"PRI * HTTP/2.0\r\n"),
            (survivor.local_address, b"POST /pdp.v1.MeterService/Admit HT"),
            (survivor.http_address, b"GET /metrics HT"),
        ]
        for address, half in half_requests * 20:
            stack.enter_context(socket.create_connection(host_and_port(address))).sendall(half)
        time.sleep(random.uniform(1, 3))


def flood(drill, random):
    """Calls sent all at once, but fewer than the limit, so every one must be answered."""
    evidence, survivor, asked_in = drill.evidence, drill.fleet.survivor, drill.evidence.round
    places = random.choices([at for at in PLACES if MESSAGES[at].HasField("allows")], k=MAX_CALLS - MAX_STREAMS)
    way, address = _listener_in_turn(drill, flood)
    with _own_channel(address) as channel, evidence.calling(survivor, "a call in a flood"):
        allows = DecisionServiceStub(channel).Allows
        calls = [allows.future(MESSAGES[at].allows, timeout=PATIENCE_SECONDS) for at in places]
        evidence.saw("unary", places, [pb.Answer(allows=call.result()) for call in calls], asked_in, way)


def streams_to_the_limit(drill, random):
    evidence, survivor, asked_in = drill.evidence, drill.fleet.survivor, drill.evidence.round
    place, answers = random.choice(PLACES), []
    way, address = _listener_in_turn(drill, streams_to_the_limit)
    with _own_channel(address) as channel, ExitStack() as stack, evidence.calling(survivor, "a stream"):
        for _ in range(MAX_STREAMS + 20):
            # The first must outlast the opening of all the others, or it would make room for one more.
            send, call = stack.enter_context(open_stream(DecisionServiceStub(channel), 5 * PATIENCE_SECONDS))
            send(place)
            try:
                answers.append(next(call).answer)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                    raise
        time.sleep(random.uniform(0.2, 1))
    evidence.saw("streamed", [place] * len(answers), answers, asked_in, way)
    # Fewer would mean that streams of earlier rounds were never released. The load has one on the local listener.
    if (served := len(answers) + (address == survivor.local_address)) != MAX_STREAMS:
        evidence.violations.append(f"{served} streams were served at once over {way}, not {MAX_STREAMS}")


def _listener_in_turn(drill, fault):
    """Not at random, so that grpcio's pools of threads have filled before growth is judged."""
    survivor, turn = drill.fleet.survivor, sum(fault in faults for faults in drill.schedule[: drill.evidence.round])
    return [("gRPC", survivor.address), ("local gRPC", survivor.local_address)][turn % 2]


def _own_channel(address, *options):
    own_connection = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    return grpc.insecure_channel(address, [*own_connection, *options])
