"""The ext_proc protocol's messages: what Envoy's say, and how the processor's are made."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from pdp.envoy.v1.envoy_pb2 import ProcessingResponse
from pdp.formats.agents import HttpReply
from pdp.server.envoy import contract

_ROUTE_ATTRIBUTE = f"xds.route_metadata.filter_metadata.{contract.NAMESPACE}."
# Values of Envoy's enums.
_OVERWRITE = 2
_SEND_HEADERS, _SKIP_HEADERS = 1, 2
_BODY_MODES = ("NONE", "STREAMED", "BUFFERED", "BUFFERED_PARTIAL", "FULL_DUPLEX_STREAMED", "GRPC")
_MODE_NAMES = dict(enumerate(_BODY_MODES))
_MODES = {"request_body_mode": "BUFFERED", "response_body_mode": "STREAMED"}
_SAME = ProcessingResponse.Step()

# A call that is only let through may be a large upload, or a socket.
UNWATCHED = ProcessingResponse(
    request_headers=_SAME, mode_override=ProcessingResponse.Modes(response_header_mode=_SKIP_HEADERS)
)
SAME_HEADERS = ProcessingResponse(response_headers=_SAME)
SAME_CHUNK = ProcessingResponse(response_body=_SAME)


def setup_fault(first: Any) -> str:
    """What is wrong with a filter that opens a stream with this message, if anything."""
    if first.observability_mode:
        return "it must not be in observability_mode, in which Envoy ignores refusals"
    if first.WhichOneof("request") not in ("request_headers", "response_headers"):
        return "it needs request_header_mode: SEND"
    if not first.HasField("protocol_config"):
        return "this Envoy is too old to say whether it sends bodies"
    for name, needed in _MODES.items():
        if (mode := _MODE_NAMES.get(getattr(first.protocol_config, name))) != needed:
            return f"it needs {name}: {needed}, not {mode}"
    return ""


def route_values(first: Any) -> dict[str, str]:
    """What the route's metadata says under `pdp`, as far as the filter's request_attributes ask for it."""
    return {
        name.removeprefix(_ROUTE_ATTRIBUTE): "true" if value.bool_value else value.string_value
        for attributes in first.attributes.values()
        for name, value in attributes.fields.items()
        if name.startswith(_ROUTE_ATTRIBUTE)
    }


def proceed(
    step: str, headers: Mapping[str, str] | None = None, removed: Iterable[str] = (), body: bytes | None = None
) -> Any:
    """The answer to a step, such as "request_body", with what is to change."""
    response = ProcessingResponse()
    (answer := getattr(response, step)).SetInParent()
    if headers or removed:
        _mutate(answer.response.header_mutation, headers or {}, removed)
    if body is not None:
        answer.response.body_mutation.body = body
    return response


def changed(response: Any, headers: Mapping[str, str], removed: Iterable[str] = (), route: str = "") -> Any:
    """A copy of the answer to a request's step, with more changes. `route` sends the request that way."""
    copy = ProcessingResponse()
    copy.CopyFrom(response)
    common = getattr(copy, response.WhichOneof("response")).response
    _mutate(common.header_mutation, headers, removed)
    if route:
        common.clear_route_cache = True
        copy.MergeFrom(_naming(route))
    return copy


@cache
def _naming(route: str) -> Any:
    """The config decides which routes there are. Filling in a Struct is slow."""
    response: Any = ProcessingResponse()
    response.dynamic_metadata[contract.NAMESPACE] = {contract.CHOSEN_ROUTE: route}
    return response


def reply(own: HttpReply) -> Any:
    """In place of the provider's answer. Once that has begun, this makes Envoy drop both connections."""
    response = ProcessingResponse()
    response.immediate_response.status.code = own.status
    response.immediate_response.body = own.body.encode()
    _mutate(response.immediate_response.headers, own.headers, ())
    return response


def is_last(response: Any) -> bool:
    if response is SAME_HEADERS or response.HasField("immediate_response"):
        return True
    return bool(response.HasField("mode_override") and response.mode_override.response_header_mode == _SKIP_HEADERS)


def _mutate(mutation: Any, headers: Mapping[str, str], removed: Iterable[str]) -> None:
    for name, value in headers.items():
        mutation.set_headers.add(header={"key": name, "raw_value": value.encode()}, append_action=_OVERWRITE)
    if removed:
        mutation.remove_headers.extend(removed)


# A provider compresses its answer if the client lets it, and usage could then not be read.
WATCHED = proceed("request_headers", {"accept-encoding": "identity"})
WATCHED.mode_override.CopyFrom(
    ProcessingResponse.Modes(
        response_header_mode=_SEND_HEADERS, **{name: _BODY_MODES.index(mode) for name, mode in _MODES.items()}
    )
)
