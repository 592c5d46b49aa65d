"""Calls in the unary form of the Connect protocol: JSON, or protobuf as the Python client sends it."""

import asyncio
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from pdp.core.errors import Invalid
from pdp.engine.statuses import Code, Failure
from pdp.server import limits
from pdp.server.local import framing, json_mapping
from pdp.server.local.calls import Dispatcher, Receive, Send
from pdp.server.local.eager import within
from pdp.server.local.room import unless_stalled

_HTTP_STATUSES = {
    Code.CANCELLED: 499,
    Code.INVALID_ARGUMENT: 400,
    Code.DEADLINE_EXCEEDED: 504,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.PERMISSION_DENIED: 403,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.ABORTED: 409,
    Code.UNIMPLEMENTED: 501,
    Code.INTERNAL: 500,
    Code.UNAVAILABLE: 503,
    Code.UNAUTHENTICATED: 401,
}
RELAY_PREFIX = "/admit/"
PROTO_TYPE = b"application/proto"
_ADMIT = "/pdp.v1.MeterService/Admit"
_HEADERS = [(b"content-type", b"application/json")]
_START = {"type": "http.response.start", "status": 200, "headers": _HEADERS}
_START_OF_PROTO = {**_START, "headers": [(b"content-type", PROTO_TYPE)]}


async def run(
    calls: Dispatcher, path: str, headers: Mapping[bytes, bytes], receive: Receive, send: Send, is_json: bool
) -> None:
    try:
        with calls.places:
            if timeout := headers.get(b"connect-timeout-ms"):
                if not (timeout.isdigit() and len(timeout) <= 10):
                    raise Invalid("connect-timeout-ms must be a number of up to 10 digits")
                body = await within(int(timeout) / 1000, _answer(calls, path, headers, receive, is_json))
            else:
                body = await _answer(calls, path, headers, receive, is_json)
    except Exception as error:
        await fail(send, *await calls.failed(path, error))
    else:
        await send(_START if is_json else _START_OF_PROTO)
        await send({"type": "http.response.body", "body": body})


async def relay(
    calls: Dispatcher, scope: Any, headers: Mapping[bytes, bytes], receive: Receive, send: Send
) -> None:
    """Admit, for a client's own request below RELAY_PREFIX."""
    from pdp.server.local import relayed  # Most sidecars never read a provider's API.

    target = b"?".join((scope["raw_path"][len(RELAY_PREFIX) - 1 :], scope["query_string"]))
    # HTTP has checked that it is a number.
    size = min(int(headers.get(b"content-length", 0)), relayed.MAX_BODY_BYTES)

    async def read(receive: Receive) -> Any:
        body = await _body(calls, await receive(), receive, relayed.MAX_BODY_BYTES)
        return await asyncio.to_thread(relayed.admit_request_of, target, headers, body, calls.reading)

    try:
        with calls.places:
            if size > limits.LARGE_PROMPT_BYTES:
                await asyncio.sleep(0)  # A call has no task until it first waits, and a timeout needs one.
                await calls.room.take(size)
                try:
                    request = await read(partial(unless_stalled, receive))
                finally:
                    calls.room.give_back(size)
            else:
                request = await read(receive)
            answer = json_mapping.write(await calls.answer(calls.unary[_ADMIT], request))
    except Exception as error:
        await fail(send, *await calls.failed(_ADMIT, error))
    else:
        await send(_START)
        await send({"type": "http.response.body", "body": answer + b"\n"})


async def fail(send: Send, code: Code, message: str, status: int = 0, *headers: tuple[bytes, bytes]) -> None:
    body = json.dumps({"code": code.name.lower(), "message": message}).encode() + b"\n"
    start = {"status": status or _HTTP_STATUSES[code], "headers": [*_HEADERS, *headers]}
    await send({"type": "http.response.start", **start})
    await send({"type": "http.response.body", "body": body})


async def _answer(
    calls: Dispatcher, path: str, headers: Mapping[bytes, bytes], receive: Receive, is_json: bool
) -> bytes:
    if not (method := calls.unary.get(path)):
        if path in calls.streams:
            raise Failure(Code.UNIMPLEMENTED, f"{path} is a stream, which needs gRPC")
        raise calls.unknown(path)
    event = await receive()
    # Nearly always the request comes in one piece.
    body = event.get("body", b"")
    if len(body) > limits.SMALL_REQUEST_BYTES or b"%d" % len(body) != headers.get(b"content-length"):
        body = await _body(calls, event, receive, limits.MAX_REQUEST_BYTES)
    if (encoding := headers.get(b"content-encoding", framing.IDENTITY)) != framing.IDENTITY:
        body = framing.expand(body, encoding, limits.MAX_REQUEST_BYTES, Code.INVALID_ARGUMENT)
    if not is_json:
        reply: bytes = (await calls.answer(method, method.request.FromString(body))).SerializeToString()
        return reply
    if len(body) <= limits.SMALL_REQUEST_BYTES:
        request = json_mapping.read(method.request, body or b"{}")
    else:
        request = await asyncio.to_thread(json_mapping.read, method.request, body)
    return json_mapping.write(await calls.answer(method, request)) + b"\n"


async def _body(calls: Dispatcher, event: Any, receive: Receive, max_bytes: int) -> bytes:
    chunks, held = [], 0
    try:
        while True:
            if event["type"] != "http.request":
                raise ConnectionResetError
            chunks.append(chunk := event.get("body", b""))
            if held + len(chunk) > max_bytes:
                raise framing.too_large(max_bytes)
            if not event.get("more_body"):
                return b"".join(chunks)
            before, held = held, held + len(chunk)
            calls.hold(before, held)
            event = await receive()
    finally:
        if held:
            calls.hold(held, 0)
