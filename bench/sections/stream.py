"""A question on an open DecideStream against a unary call, both from grpcio's Python client."""

from queue import SimpleQueue
from time import perf_counter

from bench import require, workload
from bench.report import compare
from bench.rounds import alternate, p50
from bench.servers.sidecar import Sidecar, allows_request
from pdp.v1 import decision_pb2 as pb
from pdp.v1.decision_pb2_grpc import DecisionServiceStub

_CALLS = 500


def measure(lab):
    with Sidecar(lab) as sidecar:
        stub = DecisionServiceStub(sidecar.channel)
        questions, answers = workload.mixed_questions(sidecar.policies, _CALLS)
        requests = [allows_request(*question) for question in questions]
        messages = [pb.DecideStreamRequest(question=pb.Question(allows=request)) for request in requests]
        outbox = SimpleQueue()
        replies = stub.DecideStream(iter(outbox.get, None), timeout=300)

        def on_stream(message):
            outbox.put(message)
            return next(replies).answer.allows

        contenders = {
            "stream": lambda _: _latencies(on_stream, messages, answers),
            "unary": lambda _: _latencies(stub.Allows, requests, answers),
        }
        try:
            times = alternate(contenders, lab.effort(21, 5), warm_up=True)
        finally:
            outbox.put(None)
    yield compare("DecideStream p50", "µs", p50(times["stream"]), "unary", p50(times["unary"]), ("≤", 0.65))


def _latencies(send, requests, answers):
    durations = []
    for request, allowed in zip(requests, answers, strict=True):
        started = perf_counter()
        reply = send(request)
        durations.append((perf_counter() - started) * 1e6)
        require(reply.snapshot and reply.allowed is allowed, "pdp gave a wrong answer")
    return durations
