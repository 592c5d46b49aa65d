"""gRPC calls, as ASGI events."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

from pdp.engine.statuses import Code, Failure
from pdp.server import limits
from pdp.server.local import framing
from pdp.server.local.calls import Dispatcher, Receive, Send, Stream
from pdp.server.local.eager import within
from pdp.server.local.framing import Deframer, frame
from pdp.server.local.room import unless_stalled
from pdp.server.local.turns import CALLS_A_TURN

_HEADERS = [(b"content-type", b"application/grpc")]
_START = {"type": "http.response.start", "status": 200, "headers": _HEADERS, "trailers": True}
_END_OF_BODY = {"type": "http.response.body"}
_OK = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]}


async def run(calls: Dispatcher, path: str, headers: Mapping[bytes, bytes], receive: Receive, send: Send) -> None:
    if path in calls.streams:
        return await _run_stream(calls, path, headers, receive, send)
    try:
        with calls.places:
            if timeout := headers.get(b"grpc-timeout"):
                body = await within(framing.timeout_seconds(timeout), _answer(calls, path, headers, receive))
            else:
                body = await _answer(calls, path, headers, receive)
            await send(_START)
            await send({"type": "http.response.body", "body": body})
    except Exception as error:
        await fail(send, *await calls.failed(path, error))
    else:
        await send(_OK)


async def fail(send: Send, code: Code, message: str) -> None:
    headers = [*_HEADERS, (b"grpc-accept-encoding", framing.ENCODINGS), *_status(code, message)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send(_END_OF_BODY)


def _status(code: Code, message: str) -> list[tuple[bytes, bytes]]:
    return [(b"grpc-status", b"%d" % code), (b"grpc-message", framing.status_message(message))]


async def _answer(calls: Dispatcher, path: str, headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
    if not (method := calls.unary.get(path)):
        raise calls.unknown(path)
    event = await receive()
    # Nearly always the request comes in one piece, and then it is answered without waiting for its end.
    if (message := framing.whole_message(event.get("body", b""))) is None:
        async with aclosing(_messages(calls, headers, receive, limits.MAX_REQUEST_BYTES, first=event)) as messages:
            if (message := await anext(messages, None)) is None:
                raise Failure(Code.UNIMPLEMENTED, f"{method.name} takes one request, and got none")
            if await anext(messages, None) is not None:
                raise Failure(Code.UNIMPLEMENTED, f"{method.name} takes one request, and got more")
    return frame((await calls.answer(method, method.request.FromString(message))).SerializeToString())


async def _run_stream(
    calls: Dispatcher, path: str, headers: Mapping[bytes, bytes], receive: Receive, send: Send
) -> None:
    stream, places = calls.streams[path]
    await send(_START)
    trailers = _OK
    try:
        timeout = headers.get(b"grpc-timeout")
        with places:
            async with asyncio.timeout(framing.timeout_seconds(timeout) if timeout else None):
                await _converse(
                    stream, _messages(calls, headers, receive, stream.max_bytes, stream.request.FromString), send
                )
    except Exception as error:
        trailers = {"type": "http.response.trailers", "headers": _status(*await calls.failed(path, error))}
    await send(_END_OF_BODY)
    await send(trailers)


async def _converse(stream: Stream, requests: AsyncGenerator[Any, None], send: Send) -> None:
    async with aclosing(requests), aclosing(stream.handler(requests)) as responses:
        async for response in responses:
            await send(
                {"type": "http.response.body", "body": frame(response.SerializeToString()), "more_body": True}
            )
            # Nothing here may keep a prompt while its answer streams, which can take minutes.
            del response


async def _messages(
    calls: Dispatcher,
    headers: Mapping[bytes, bytes],
    receive: Receive,
    max_bytes: int,
    parse: Callable[[bytes], Any] = bytes,
    first: Any = None,
) -> AsyncGenerator[Any, None]:
    """A stream that is cut off raises, so it does not end with OK: Envoy would let the request go on unchecked."""
    deframer = Deframer(max_bytes, headers.get(b"grpc-encoding", framing.IDENTITY))
    # Only a stream that carries prompts takes more than other requests. Its large messages wait for room.
    large = limits.LARGE_PROMPT_BYTES if max_bytes > limits.MAX_REQUEST_BYTES else max_bytes
    held, room, count, more = 0, 0, 0, True
    try:
        while more:
            event, first = first or await (unless_stalled(receive) if room else receive()), None
            if event["type"] != "http.request":
                raise ConnectionResetError
            more = event.get("more_body", False)
            if chunk := event.get("body"):
                whole = None if deframer.pending else framing.whole_message(chunk)
                for message in deframer.feed(chunk) if whole is None else (whole,):
                    yield parse(message)
                    del message
                    if room:
                        calls.room.give_back(room)
                        room = 0
                    # A stream whose requests are already here would otherwise never let another call run.
                    if (count := count + 1) % CALLS_A_TURN == 0:
                        await asyncio.sleep(calls.turns.rest(id(deframer)) if deframer.pending else 0)
                if not room and (held or deframer.pending):
                    before, held = held, len(deframer.pending)
                    calls.hold(before, held)
                    if (size := deframer.awaited_bytes) > large:
                        await calls.room.take(size)
                        room = size
        deframer.end()
    finally:
        if held:
            calls.hold(held, 0)
        if room:
            calls.room.give_back(room)
