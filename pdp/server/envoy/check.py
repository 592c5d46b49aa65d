"""Authorization/Check. Envoy can be set to read an RPC error as "allowed", so every failure is a denial."""

import json
import logging
from math import ceil
from time import perf_counter
from typing import Any

import grpc
from envoy.service.auth.v3.external_auth_pb2 import CheckRequest, CheckResponse  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError

from pdp.config import Envoy
from pdp.core.errors import Exhausted, Invalid, Unavailable
from pdp.engine.engine import Engine
from pdp.engine.methods import awaited
from pdp.engine.records import DecisionRecord
from pdp.server.envoy.request import headers_of, read
from pdp.server.lanes import Lane
from pdp.server.metrics import Metrics
from pdp.v1.decision_pb2 import Caller, Reason
from pdp.v1.meter_pb2 import AdmitRequest

log = logging.getLogger(__name__)

SERVICE = "envoy.service.auth.v3.Authorization"
_METHOD = "Check"
_ERROR_TYPES = {403: "permission_error", 429: "rate_limit_error"}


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
        request = CheckRequest()
        try:
            request = CheckRequest.FromString(data)
            self._lane.check()
            return self._decide(request)
        except (Invalid, DecodeError) as error:
            cause = error if isinstance(error, Invalid) else "it is not a valid CheckRequest"
            return self._refuse(request, 403, "invalid_request", f"The request is refused: {cause}.")
        except (Exhausted, Unavailable) as error:
            return self._refuse(request, 503, "overloaded", f"The request cannot be checked: {error}.", 1)
        except Exception:
            log.exception("a check failed unexpectedly")
            return self._refuse(request, 503, "internal_error", "The check failed; see the sidecar's log.")

    def _decide(self, request: Any) -> Any:
        team, user, model = read(request, self._settings)
        if model is None:
            self._engine.recorder.count(_METHOD, True, "passed")
            return _allowed()
        asked = AdmitRequest(caller=Caller(team=team, user=user), model=model)
        admission = awaited(self._engine.metering.Admit(asked, method=_METHOD, wants_ticket=False))
        if admission.allowed:
            return _allowed()
        reason = Reason.Name(admission.reason).removeprefix("REASON_").lower()
        wait = admission.retry_after.ToMilliseconds() / 1000 if admission.HasField("retry_after") else None
        return _denied(request, admission.http_status, reason, admission.message, wait)

    def _refuse(self, request: Any, status: int, reason: str, message: str, retry_after: int | None = None) -> Any:
        record = DecisionRecord(method=_METHOD, allowed=False, reason=reason, message=message)
        self._engine.recorder.record(self._engine.state.holder.snapshot, record)
        return _denied(request, status, reason, message, retry_after)


def _allowed() -> Any:
    return CheckResponse(status={"code": grpc.StatusCode.OK.value[0]}, ok_response={})


def _denied(request: Any, status: int, reason: str, message: str, retry_after: float | None) -> Any:
    http = request.attributes.request.http
    error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    body: dict[str, Any]
    if "anthropic-version" in headers_of(http) or http.path.startswith("/v1/messages"):
        body = {"type": "error", "error": error}
    else:
        body = {"error": {**error, "param": None, "code": reason}}
    headers = {"content-type": "application/json"}
    if retry_after is not None:
        headers["retry-after"] = str(max(1, ceil(retry_after)))
    return CheckResponse(
        status={"code": grpc.StatusCode.PERMISSION_DENIED.value[0]},
        denied_response={
            "status": {"code": status},
            "headers": [{"header": {"key": key, "value": value}} for key, value in headers.items()],
            "body": json.dumps(body),
        },
    )
