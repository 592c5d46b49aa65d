"""Decisions a second through Decide, against unary calls and the batches of Cerbos and OPA."""

from bench import h2load, require, workload
from bench.report import compare
from bench.rounds import alternate
from bench.servers.cerbos import Cerbos
from bench.servers.opa import Opa
from bench.servers.sidecar import Sidecar


def measure(lab):
    with Sidecar(lab) as sidecar, Cerbos(lab) as cerbos, Opa(lab) as opa:
        contenders = {
            "unary": lambda number: h2load.calls_per_second(sidecar.allows_call(number), 2000),
            "100": _batches(sidecar, 100, calls=480),
            "50": _batches(sidecar, 50, calls=640),
            "Cerbos": _batches(cerbos, 50, calls=240),
            "OPA": _batches(opa, 50, calls=480),
        }
        rates = alternate(contenders, lab.effort(7, 3), warm_up=True)
    yield compare("Decisions, Decide with 100 questions", "/s", rates["100"], "unary", rates["unary"])
    yield compare("Decisions, Decide with 50 questions", "/s", rates["50"], "Cerbos", rates["Cerbos"], ("≥", 3))
    yield compare("Decisions, Decide with 50 questions", "/s", rates["50"], "OPA", rates["OPA"])


def _batches(server, size, calls):
    questions, expected = workload.mixed_questions(server.policies, size)
    answers, call = server.ask_many(questions)
    require(answers == expected, f"{server.name} gave wrong answers to a batch of {size}")
    return lambda _: size * h2load.calls_per_second(call, calls)
