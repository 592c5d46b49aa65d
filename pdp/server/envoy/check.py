"""ext_authz: Authorization/Check. It never sees an answer, so it takes no ticket."""

import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter
from typing import Any

import grpc

from pdp.config.entries import Envoy
from pdp.core.errors import Invalid
from pdp.engine.engine import Engine
from pdp.engine.methods import awaited
from pdp.envoy.v1.envoy_pb2 import CheckRequest, CheckResponse, Header, HeaderToSet, StatusCode
from pdp.formats.agents import HttpReply
from pdp.formats.routes import Kind
from pdp.server.envoy import contract, credentials
from pdp.server.envoy.bodies import is_json
from pdp.server.envoy.identity import Sources
from pdp.server.envoy.reading_turns import ReadingTurns
from pdp.server.envoy.refusals import refusal_for, refusal_of
from pdp.server.envoy.request import RUNS_A_MODEL, Head, admit_request, headers_of, provider_named, read_content
from pdp.server.lanes import Lane
from pdp.server.limits import LARGE_PROMPT_BYTES
from pdp.server.metrics import Metrics
from pdp.v1.decision_pb2 import Caller
from pdp.v1.meter_pb2 import AdmitRequest

SERVICE = "envoy.service.auth.v3.Authorization"
_METHOD = "Check"
_OK, _DENIED = (StatusCode(code=each.value[0]) for each in (grpc.StatusCode.OK, grpc.StatusCode.PERMISSION_DENIED))
# These run models that the request does not name, so a model in the body proves nothing.
_RUNS_OTHER_MODELS = re.compile(r"/(batches|fine_tuning|realtime)(/|$)")


class _Arrival:
    """What has been read of a check so far. A refusal takes the form of the API, once that is known."""

    head: Head | None = None
    caller: Caller | Future[Caller]
    # None for a browser's preflight.
    asked: AdmitRequest | None = None


class ExtAuthz:
    def __init__(self, engine: Engine, metrics: Metrics, settings: Envoy, lane: Lane) -> None:
        self._engine = engine
        self._observe = metrics.timer(_METHOD)
        self._settings = settings
        self._lane = lane
        self._turns = ReadingTurns()
        # The allocator keeps what each thread has freed, so one thread reads them all.
        self._large_prompts = ThreadPoolExecutor(1, "large prompts")

    def handlers(self) -> dict[str, Any]:
        def check(messages: Iterator[bytes], _: grpc.ServicerContext) -> Any:
            started = perf_counter()
            response = self.check(messages)
            self._observe(perf_counter() - started)
            return response

        check.experimental_thread_pool = self._lane  # type: ignore[attr-defined]
        # The same on the wire as a unary call, but the handler chooses when its message is taken in.
        return {_METHOD: grpc.stream_unary_rpc_method_handler(check, None, CheckResponse.SerializeToString)}

    def check(self, messages: Iterator[bytes]) -> Any:
        arrival = _Arrival()
        try:
            with self._turns.turn():
                data = next(messages, b"")
                if len(data) > LARGE_PROMPT_BYTES:
                    self._large_prompts.submit(self._read, data, arrival).result()
                else:
                    self._read(data, arrival)
                del data
            self._lane.check()
            head, asked = arrival.head, arrival.asked
            assert head
            if asked is None:
                self._engine.recorder.count(_METHOD, True, "passed")
                return _allowed(head)
            # Each of these may wait for the database, and by now the prompt is let go.
            asked.caller.CopyFrom(awaited(arrival.caller))
            admission = awaited(self._engine.metering.Admit(asked, method=_METHOD, wants_ticket=False))
            return _allowed(head) if admission.allowed else _denied(refusal_of(head, admission))
        except grpc.RpcError:  # Envoy gave up before the check had arrived.
            return CheckResponse(status=_DENIED)
        except Exception as error:
            return _denied(refusal_for(error, arrival.head, self._engine, _METHOD))

    def _read(self, data: bytes, arrival: _Arrival) -> None:
        request = CheckRequest.FromString(data)
        head = arrival.head = head_of(request)
        if not head.is_preflight:
            sources = sources_of(request, head)
            arrival.caller = credentials.authenticate(self._engine, head, sources, self._settings, required=False)
            arrival.asked = read(request, head, Caller(), self._settings)


def head_of(request: Any) -> Head:
    http = request.attributes.request.http
    # With encode_raw_headers, Envoy sends a list in place of the map.
    return Head.of(http.method, http.path, {**http.headers, **headers_of(http.header_map.headers)})


def sources_of(request: Any, head: Head) -> Sources:
    attributes = request.attributes
    return Sources(attributes.context_extensions, attributes.metadata_context.filter_metadata, head.headers)


def read(request: Any, head: Head, caller: Caller, settings: Envoy) -> AdmitRequest:
    """Raises Invalid, with the reason to deny it."""
    attributes, headers = request.attributes, head.headers
    head.check_path(settings)
    # Nothing is charged, so a POST to a path that is not known can be checked by the model in its body.
    unknown = head.route.kind is Kind.OTHER and head.method == "POST"
    if unknown and _RUNS_OTHER_MODELS.search(head.path) and not head.is_listed(settings):
        raise head.unlisted("is not a kind of call that can be checked")
    content = None
    if head.route.kind in RUNS_A_MODEL or (unknown and (is_json(headers) or not head.is_listed(settings))):
        body = attributes.request.http.raw_body or attributes.request.http.body.encode()
        if headers.get("x-envoy-auth-partial-body", "false") != "false":
            raise Invalid("the body is larger than the gateway can check")
        if not body and headers.get("content-length", "0") != "0":
            raise Invalid("the gateway did not pass the body on: its ext_authz filter needs with_request_body")
        content = read_content(head, body)
    asked = admit_request(head, caller, content, settings)
    asked.provider = provider_named(attributes.context_extensions, head, settings)
    return asked


def _allowed(head: Head) -> Any:
    """Nothing that is meant for pdp goes on to the provider."""
    removals = {
        "headers_to_remove": credentials.headers_for_pdp(head),
        "query_parameters_to_remove": [contract.KEY_PARAMETER] * credentials.has_key_in_query(head),
    }
    return CheckResponse(status=_OK, ok_response=CheckResponse.Removals(**removals))


def _denied(refusal: HttpReply) -> CheckResponse:
    headers = [HeaderToSet(header=Header(key=key, value=value)) for key, value in refusal.headers.items()]
    denial = CheckResponse.Denial(status=StatusCode(code=refusal.status), headers=headers, body=refusal.body)
    return CheckResponse(status=_DENIED, denied_response=denial)
