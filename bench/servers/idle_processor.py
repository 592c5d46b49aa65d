"""A sidecar whose external processor does nothing: python -m bench.servers.idle_processor CONFIG [--bare]

With --bare it does what any that meters must: it parses a request's JSON, and makes an Admit and a Settle.
Those are the same for every call, since it reads neither the prompt nor the answer.
"""

import asyncio
import gc
import signal
import sys
from concurrent.futures import Future
from functools import partial

import jiter

from pdp.app import App
from pdp.envoy.v1.envoy_pb2 import ProcessingRequest, ProcessingResponse
from pdp.server import logs
from pdp.server.envoy.bodies import MAX_BODY_BYTES
from pdp.server.envoy.processor import SERVICE
from pdp.server.local.calls import Stream
from pdp.settings import load_settings
from pdp.v1.meter_pb2 import AdmitRequest, SettleRequest

_STEPS = ("request_headers", "request_body", "response_headers", "response_body")
_ANSWERS = {step: ProcessingResponse(**{step: {}}) for step in _STEPS}
_ADMIT = AdmitRequest(
    caller={"team": "research", "user": "kim"},
    model="claude-opus-4-6",
    estimate={"input_tokens": 10, "output_tokens": 8192},
)


async def process(steps):
    async for step in steps:
        yield _ANSWERS[step.WhichOneof("request")]


async def meter(metering, steps):
    async for step in steps:
        if (name := step.WhichOneof("request")) == "request_body":
            jiter.from_json(step.request_body.body, catch_duplicate_keys=True, cache_mode="keys")
            outcome = metering.Admit(_ADMIT)
            ticket = (await asyncio.wrap_future(outcome) if isinstance(outcome, Future) else outcome).ticket
        elif name == "response_body" and step.response_body.end_of_stream:
            metering.Settle(SettleRequest(ticket=ticket, used={"input_tokens": 10, "output_tokens": 400}))
        yield _ANSWERS[name]


if __name__ == "__main__":
    logs.configure()
    app = App(load_settings(sys.argv[1], {}, {}), {})
    handler = partial(meter, app.engine.metering) if "--bare" in sys.argv else process
    app.local.add(Stream(SERVICE, "Process", ProcessingRequest, handler, MAX_BODY_BYTES))
    app.start()
    gc.freeze()
    signal.pause()
