"""A call through `pdp gateway` with tracing on, off, and cut out of the source."""

import asyncio
import socket
from contextlib import ExitStack

from bench import require, untraceable
from bench.report import compare
from bench.rounds import alternate, p50
from bench.sections.gateway import calls_a_core, latencies, provide, start_ours
from harness.collector import Collector

_PARENT = "traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\r\n"


def measure(lab):
    with ExitStack() as stack:
        run = stack.enter_context(asyncio.Runner()).run
        listener, collector = map(stack.enter_context, (socket.create_server(("127.0.0.1", 0)), Collector()))
        run(asyncio.start_server(provide, sock=listener))
        provider = f"http://127.0.0.1:{listener.getsockname()[1]}"
        _, on = start_ours(lab, stack, provider, "on", collector.environ())
        _, off = start_ours(lab, stack, provider, "off")
        _, cut = start_ours(lab, stack, provider, "cut", cwd=untraceable.copy_into(lab.folder / "untraceable"))

        def rounds(work, targets, calls, count):
            contenders = {each: lambda _, each=each: run(work(each, False, calls, _PARENT)) for each in targets}
            return alternate(contenders, count, warm_up=True).values()

        # Many short rounds, since any difference is small. Two runs of one program differ by a hundredth or two.
        plain, without = map(p50, rounds(latencies, (off, cut), 40, lab.effort(61, 21)))
        yield compare("A call through pdp gateway, tracing off: p50", "ms", plain, "cut out", without, ("≤", 1.02))
        traced, plain = map(p50, rounds(latencies, (on, off), 600, lab.effort(5, 1)))
        yield compare("A call through pdp gateway, traced: p50", "ms", traced, "untraced", plain, ("≤", 1.1))
        # A round is a whole number of the exporter's batches, so that none of its work is left for after it.
        traced, plain = rounds(calls_a_core, (on, off), 128, lab.effort(9, 3))
        yield compare("Calls a core through pdp gateway, traced", "/s", traced, "untraced", plain, ("≥", 0.91))
        require(collector.spans, "no span arrived")
