"""The ASGI application: which protocol a request speaks, or why it is refused."""

from asyncio import Future
from collections.abc import Coroutine
from typing import Any

from pdp.engine.statuses import Code
from pdp.server import limits
from pdp.server.local import eager, grpc_calls, json_calls
from pdp.server.local.calls import Dispatcher, Receive, Send

_GRPC_TYPES = {b"application/grpc", b"application/grpc+proto"}
_JSON_TYPE = b"application/json"
_TYPES = {_JSON_TYPE, json_calls.PROTO_TYPE, *_GRPC_TYPES}


def serve(calls: Dispatcher, scope: Any, receive: Receive, send: Send) -> Any:
    if turn := calls.turns.wait(scope.get("client"), scope["http_version"] == "2"):
        return _after(turn, calls, scope, receive, send)
    call = _call(calls, scope, receive, send)
    # A stream is sure to wait, and needs its task from the start.
    return call if scope["path"] in calls.streams else eager.begin(call)


async def _after(turn: Future[None], calls: Dispatcher, scope: Any, receive: Receive, send: Send) -> None:
    await turn
    await _call(calls, scope, receive, send)


def _call(calls: Dispatcher, scope: Any, receive: Receive, send: Send) -> Coroutine[Any, Any, None]:
    if scope["type"] != "http":
        return _refuse_websocket(send)
    headers = dict(scope["headers"])
    if (media_type := headers.get(b"content-type", b"")) not in _TYPES:
        media_type = media_type.partition(b";")[0].strip().lower()
    is_grpc = media_type in _GRPC_TYPES and scope["http_version"] == "2"
    # A web page can reach loopback, but its browser then says where the page came from.
    if b"origin" in headers:
        return json_calls.fail(send, Code.PERMISSION_DENIED, "a request with an Origin header is refused")
    if scope["method"] != "POST":
        return json_calls.fail(send, Code.UNIMPLEMENTED, "a call must be a POST", 405, (b"allow", b"POST"))
    if len(b"".join(headers.values())) > limits.MAX_HEADER_BYTES:
        refusal = (
            Code.RESOURCE_EXHAUSTED,
            f"the headers are larger than the limit of {limits.MAX_HEADER_BYTES} bytes",
        )
        return grpc_calls.fail(send, *refusal) if is_grpc else json_calls.fail(send, *refusal, 431)
    if is_grpc:
        return grpc_calls.run(calls, scope["path"], headers, receive, send)
    if scope["path"].startswith(json_calls.RELAY_PREFIX):
        return json_calls.relay(calls, scope, headers, receive, send)
    if (is_json := media_type == _JSON_TYPE) or media_type == json_calls.PROTO_TYPE:
        return json_calls.run(calls, scope["path"], headers, receive, send, is_json)
    message = "content-type must be application/json or application/proto, or application/grpc over HTTP/2"
    return json_calls.fail(send, Code.INVALID_ARGUMENT, message, 415, (b"accept-post", _JSON_TYPE))


async def _refuse_websocket(send: Send) -> None:
    await send({"type": "websocket.close"})
