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
from pdp.core.access import Caller
from pdp.core.errors import Exhausted, Invalid, Unavailable
from pdp.core.metering.admission import Request
from pdp.live.state import State
from pdp.server.decision_log import DecisionLog
from pdp.server.envoy.request import headers_of, read
from pdp.server.lanes import Lane
from pdp.server.meter import Admitter
from pdp.server.metrics import Metrics

log = logging.getLogger(__name__)

SERVICE = "envoy.service.auth.v3.Authorization"
_METHOD = "Check"
_ERROR_TYPES = {403: "permission_error", 429: "rate_limit_error"}


class Authorization:
    def __init__(
        self, state: State, metrics: Metrics, decision_log: DecisionLog | None, settings: Envoy, lane: Lane
    ) -> None:
        self._state = state
        self._admitter = Admitter(_METHOD, state, metrics, decision_log)
        self._counts = metrics.decisions(_METHOD)
        self._observe = metrics.timer(_METHOD)
        self._log = decision_log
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
            self._counts[True, "passed"] += 1
            return _allowed()
        asked = Request(Caller(team, user), model, wants_ticket=False)
        admission = self._admitter.admit(self._state.holder.snapshot, asked)
        if admission.allowed:
            return _allowed()
        reason = admission.reason.name.lower()
        return _denied(request, admission.http_status, reason, admission.message, admission.retry_after)

    def _refuse(self, request: Any, status: int, reason: str, message: str, retry_after: int | None = None) -> Any:
        self._counts[False, reason] += 1
        if self._log:
            self._log.record(self._state.holder.snapshot, _METHOD, False, reason, message=message)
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
