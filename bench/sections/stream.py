"""A question on an open DecideStream against a unary call, both from grpcio's Python client."""

from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from time import perf_counter

from bench import require, workload
from bench.report import compare
from bench.rounds import alternate, p50
from bench.servers.bare import Bare
from bench.servers.sidecar import Sidecar, allows_request
from pdp.v1 import decision_pb2 as pb
from pdp.v1.decision_pb2_grpc import DecisionServiceStub

_CALLS = 500


def measure(lab):
    with ExitStack() as stack:
        servers = Sidecar(lab), Bare(lab), Sidecar(lab).of_release("0.2.0")
        sidecar, _, earlier = map(stack.enter_context, servers)
        ours, constant, earlier_stream = (stack.enter_context(_stream(each)) for each in servers)
        stub, earlier_stub = DecisionServiceStub(sidecar.channel), DecisionServiceStub(earlier.channel)
        questions, answers = workload.mixed_questions(sidecar.policies, _CALLS)
        requests = [allows_request(*question) for question in questions]
        messages = [pb.DecideStreamRequest(question=pb.Question(allows=request)) for request in requests]
        contenders = {
            "stream": lambda _: _latencies(ours, messages, answers),
            "unary": lambda _: _latencies(stub.Allows, requests, answers),
            "floor": lambda _: _latencies(constant, messages, [True] * _CALLS),
            "earlier stream": lambda _: _latencies(earlier_stream, messages, answers),
            "earlier unary": lambda _: _latencies(earlier_stub.Allows, requests, answers),
        }
        times = {name: p50(found) for name, found in alternate(contenders, lab.effort(21, 5), warm_up=True).items()}
    yield compare("DecideStream p50", "µs", times["stream"], "unary", times["unary"], ("≤", 0.65))
    yield compare("DecideStream p50, floor: a constant answer", "µs", times["floor"], "unary", times["unary"])
    yield compare("DecideStream p50 of pdp 0.2.0", "µs", times["earlier stream"], "unary", times["earlier unary"])


@contextmanager
def _stream(sidecar):
    """Gives a function that sends a question on one stream, and returns its answer."""
    outbox = SimpleQueue()
    replies = DecisionServiceStub(sidecar.channel).DecideStream(iter(outbox.get, None), timeout=300)

    def ask(message):
        outbox.put(message)
        return next(replies).answer.allows

    try:
        yield ask
    finally:
        outbox.put(None)


def _latencies(send, requests, answers):
    durations = []
    for request, allowed in zip(requests, answers, strict=True):
        started = perf_counter()
        reply = send(request)
        durations.append((perf_counter() - started) * 1e6)
        require(reply.snapshot and reply.allowed is allowed, "pdp gave a wrong answer")
    return durations
