"""Putting a service on a server. This is the one place where errors become gRPC statuses.

There are no interceptors: on this transport they cost more than a decision does.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any, NoReturn

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from pdp.core import errors
from pdp.server.lanes import Lane
from pdp.server.metrics import Metrics

log = logging.getLogger(__name__)

Behaviour = Callable[[Any, grpc.ServicerContext], Any]

_STATUSES: Mapping[type[Exception], grpc.StatusCode] = {
    errors.Invalid: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFound: grpc.StatusCode.NOT_FOUND,
    errors.AlreadyExists: grpc.StatusCode.ALREADY_EXISTS,
    errors.Stale: grpc.StatusCode.ABORTED,
    errors.Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    errors.Forbidden: grpc.StatusCode.PERMISSION_DENIED,
    errors.Exhausted: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
}


def status_of(error: Exception) -> tuple[grpc.StatusCode, str]:
    for kind, code in _STATUSES.items():
        if isinstance(error, kind):
            return code, str(error)
    if isinstance(error, DecodeError):
        return grpc.StatusCode.INVALID_ARGUMENT, "the request is not a valid protobuf message for this method"
    if isinstance(error, grpc.RpcError):
        return grpc.StatusCode.CANCELLED, "the client has gone"
    log.error("a call failed unexpectedly", exc_info=error)
    return grpc.StatusCode.INTERNAL, "the call failed unexpectedly; see the sidecar's log"


class Router:
    def __init__(self, server: grpc.Server, metrics: Metrics) -> None:
        self.services: list[str] = []
        self._server = server
        self._metrics = metrics

    def add(
        self,
        service: str,
        implementation: object,
        lanes: Mapping[str, Lane] | Lane,
        wrap: Callable[[Any], Behaviour] = lambda behaviour: behaviour,
    ) -> None:
        """Each RPC is the implementation's method of the same name. One with no lane must never wait."""
        handlers = {
            method.name: self._handler(
                method,
                wrap(getattr(implementation, method.name)),
                lanes if isinstance(lanes, Lane) else lanes.get(method.name),
            )
            for method in descriptor_pool.Default().FindServiceByName(service).methods
        }
        self.add_handlers(service, handlers)

    def add_handlers(self, service: str, handlers: dict[str, Any]) -> None:
        """For a service that builds its own handlers, because its failures must not become statuses."""
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        self.services.append(service)

    def _handler(self, method: MethodDescriptor, behaviour: Behaviour, lane: Lane | None) -> Any:
        # Parsed here and not by grpcio, which answers a malformed request with INTERNAL and a traceback.
        parse = GetMessageClass(method.input_type).FromString
        serialize = GetMessageClass(method.output_type).SerializeToString
        name = method.name if method.full_name.startswith("pdp.") else method.full_name

        def fail(error: Exception, context: grpc.ServicerContext) -> NoReturn:
            code, message = status_of(error)
            self._metrics.errors.labels(name, code.name).inc()
            context.abort(code, message)

        def unary(data: bytes, context: grpc.ServicerContext) -> Any:
            started = perf_counter()
            try:
                if lane is not None:
                    lane.check()
                response = behaviour(parse(data), context)
            except Exception as error:
                fail(error, context)
            observe(perf_counter() - started)
            return response

        def stream(data: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            try:
                if lane is not None:
                    lane.check()
                yield from behaviour(map(parse, data) if method.client_streaming else parse(data), context)
            except Exception as error:
                fail(error, context)

        for function in (unary, stream):
            function.experimental_thread_pool = lane  # type: ignore[union-attr]
        if method.client_streaming:
            return grpc.stream_stream_rpc_method_handler(stream, response_serializer=serialize)
        if method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(stream, response_serializer=serialize)
        observe = self._metrics.timer(name)
        return grpc.unary_unary_rpc_method_handler(unary, response_serializer=serialize)
