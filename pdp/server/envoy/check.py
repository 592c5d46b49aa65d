"""ext_authz: Authorization/Check. It never sees an answer, so it takes no ticket."""

import re
from time import perf_counter
from typing import Any

import grpc
from envoy.service.auth.v3.external_auth_pb2 import CheckRequest, CheckResponse  # type: ignore[import-untyped]

from pdp.config.entries import Envoy
from pdp.core.errors import Invalid
from pdp.core.snapshot import Snapshot
from pdp.engine.engine import Engine
from pdp.engine.methods import awaited
from pdp.formats.routes import Api, Kind
from pdp.server.envoy.bodies import is_json
from pdp.server.envoy.identity import Sources, caller_of
from pdp.server.envoy.refusals import Refusal, refusal_for, refusal_of
from pdp.server.envoy.request import RUNS_A_MODEL, Head, admit_request, headers_of, read_content
from pdp.server.lanes import Lane
from pdp.server.metrics import Metrics
from pdp.v1.meter_pb2 import AdmitRequest

SERVICE = "envoy.service.auth.v3.Authorization"
_METHOD = "Check"
# These run models that the request does not name, so a model in the body proves nothing.
_RUNS_OTHER_MODELS = re.compile(r"/(batches|fine_tuning|realtime)(/|$)")


class Authorization:
    def __init__(self, engine: Engine, metrics: Metrics, settings: Envoy, lane: Lane) -> None:
        self._engine = engine
        self._observe = metrics.timer(_METHOD)
        self._settings = settings
        self._lane = lane

    def handlers(self) -> dict[str, Any]:
        def check(data: bytes, _: grpc.ServicerContext) -> Any:
            started = perf_counter()
            response = self.check(data)
            self._observe(perf_counter() - started)
            return response

        check.experimental_thread_pool = self._lane  # type: ignore[attr-defined]
        return {_METHOD: grpc.unary_unary_rpc_method_handler(check, None, CheckResponse.SerializeToString)}

    def check(self, data: bytes) -> Any:
        api = Api.CHAT
        try:
            request = CheckRequest.FromString(data)
            head = head_of(request)
            api = head.route.api
            self._lane.check()
            if head.is_preflight:
                self._engine.recorder.count(_METHOD, True, "passed")
                return _allowed()
            asked = read(request, head, self._settings, self._engine.state.holder.snapshot)
            admission = awaited(self._engine.metering.Admit(asked, method=_METHOD, wants_ticket=False))
            return _allowed() if admission.allowed else _denied(refusal_of(api, admission))
        except Exception as error:
            return _denied(refusal_for(error, api, self._engine, _METHOD))


def head_of(request: Any) -> Head:
    http = request.attributes.request.http
    # With encode_raw_headers, Envoy sends a list in place of the map.
    return Head.of(http.method, http.path, {**http.headers, **headers_of(http.header_map.headers)})


def read(request: Any, head: Head, settings: Envoy, snapshot: Snapshot) -> AdmitRequest:
    """Raises Invalid, with the reason to deny it."""
    attributes, headers = request.attributes, head.headers
    sources = Sources(attributes.context_extensions, attributes.metadata_context.filter_metadata, headers)
    caller = caller_of(sources, settings, snapshot)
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
    return admit_request(head, caller, content, settings)


def _allowed() -> Any:
    return CheckResponse(status={"code": grpc.StatusCode.OK.value[0]}, ok_response={})


def _denied(refusal: Refusal) -> Any:
    return CheckResponse(
        status={"code": grpc.StatusCode.PERMISSION_DENIED.value[0]},
        denied_response={
            "status": {"code": refusal.status},
            "headers": [{"header": {"key": key, "value": value}} for key, value in refusal.headers.items()],
            "body": refusal.body,
        },
    )
