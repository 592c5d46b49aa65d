"""gRPC calls, as ASGI events."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from pdp.engine.methods import Method
from pdp.engine.statuses import Code, Failure
from pdp.server import limits
from pdp.server.local import framing
from pdp.server.local.calls import Calls, Receive, Send, Stream
from pdp.server.local.framing import Deframer, frame
from pdp.server.local.turns import CALLS_A_TURN

_HEADERS = [(b"content-type", b"application/grpc")]
_START = {"type": "http.response.start", "status": 200, "headers": _HEADERS, "trailers": True}
_END_OF_BODY = {"type": "http.response.body"}
_OK = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]}


class GrpcCall:
    __slots__ = ("_calls", "_encoding", "_receive", "_send", "_started")

    def __init__(self, calls: Calls, receive: Receive, send: Send) -> None:
        self._calls = calls
        self._receive = receive
        self._send = send
        self._started = False

    async def run(self, path: str, headers: Mapping[bytes, bytes]) -> None:
        self._encoding = headers.get(b"grpc-encoding", framing.IDENTITY)
        try:
            if timeout := headers.get(b"grpc-timeout"):
                async with asyncio.timeout(framing.timeout_seconds(timeout)):
                    await self._route(path)
            else:
                await self._route(path)
        except Exception as error:
            await self.fail(*self._calls.failed(path, error))
        else:
            await self._send(_OK)

    async def fail(self, code: Code, message: str) -> None:
        status = [(b"grpc-status", b"%d" % code), (b"grpc-message", framing.status_message(message))]
        if self._started:
            await self._send(_END_OF_BODY)
            await self._send({"type": "http.response.trailers", "headers": status})
        else:
            headers = [*_HEADERS, (b"grpc-accept-encoding", framing.ENCODINGS), *status]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            await self._send(_END_OF_BODY)

    async def _route(self, path: str) -> None:
        if method := self._calls.unary.get(path):
            with self._calls.places:
                await self._unary(method)
        elif path in self._calls.streams:
            stream, places = self._calls.streams[path]
            with places:
                await self._stream(stream)
        else:
            raise self._calls.unknown(path)

    async def _unary(self, method: Method) -> None:
        event = await self._receive()
        # Nearly always the request comes in one piece, and then it is answered without waiting for its end.
        if (message := framing.whole_message(event.get("body", b""))) is None:
            async with aclosing(self._messages(limits.MAX_REQUEST_BYTES, event)) as messages:
                if (message := await anext(messages, None)) is None:
                    raise Failure(Code.UNIMPLEMENTED, f"{method.name} takes one request, and got none")
                if await anext(messages, None) is not None:
                    raise Failure(Code.UNIMPLEMENTED, f"{method.name} takes one request, and got more")
        response = await self._calls.answer(method, method.request.FromString(message))
        self._started = True
        await self._send(_START)
        await self._send({"type": "http.response.body", "body": frame(response.SerializeToString())})

    async def _stream(self, stream: Stream) -> None:
        cut_off = False

        async def parsed(messages: AsyncGenerator[bytes, None]) -> AsyncGenerator[Any, None]:
            nonlocal cut_off
            try:
                async for message in messages:
                    yield stream.request.FromString(message)
            except ConnectionError:
                cut_off = True

        self._started = True
        await self._send(_START)
        async with (
            aclosing(self._messages(stream.max_bytes)) as messages,
            aclosing(parsed(messages)) as requests,
            aclosing(stream.handler(requests)) as responses,
        ):
            async for response in responses:
                body = frame(response.SerializeToString())
                await self._send({"type": "http.response.body", "body": body, "more_body": True})
        # Never with OK, which Envoy would take as leave to carry on unchecked.
        if cut_off:
            raise ConnectionResetError
        await self._send(_END_OF_BODY)

    async def _messages(self, max_bytes: int, first: Any = None) -> AsyncGenerator[bytes, None]:
        deframer, held, count, more = Deframer(max_bytes, self._encoding), 0, 0, True
        try:
            while more:
                event, first = first or await self._receive(), None
                if event["type"] != "http.request":
                    raise ConnectionResetError
                more = event.get("more_body", False)
                if chunk := event.get("body"):
                    for message in deframer.feed(chunk):
                        yield message
                        # A stream whose requests are already here would otherwise never let another call run.
                        if (count := count + 1) % CALLS_A_TURN == 0:
                            await asyncio.sleep(0)
                    if held or deframer.pending:
                        before, held = held, len(deframer.pending)
                        self._calls.hold(before, held)
            deframer.end()
        finally:
            if held:
                self._calls.hold(held, 0)
