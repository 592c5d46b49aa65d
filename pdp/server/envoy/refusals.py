"""What a client is told, whichever filter asked."""

import json
import logging
from typing import NamedTuple

from google.protobuf.message import DecodeError

from pdp.core.errors import Exhausted, Invalid, Unavailable
from pdp.engine.engine import Engine
from pdp.engine.records import DecisionRecord
from pdp.formats.errors import error_body, error_headers
from pdp.formats.headers import client_headers
from pdp.formats.routes import Api
from pdp.v1.decision_pb2 import Reason
from pdp.v1.meter_pb2 import UNIT_MICRO_USD, AdmitResponse

log = logging.getLogger(__name__)


class Refusal(NamedTuple):
    status: int
    headers: dict[str, str]
    body: str


def standing_headers(admission: AdmitResponse) -> dict[str, str]:
    budgets = [(each.remaining, each.resets_at.seconds) for each in admission.limits if each.unit == UNIT_MICRO_USD]
    wait = admission.retry_after.ToMilliseconds() / 1000 if admission.HasField("retry_after") else None
    return client_headers(budgets, admission.warnings, wait)


def refusal_of(api: Api, admission: AdmitResponse) -> Refusal:
    reason = Reason.Name(admission.reason).removeprefix("REASON_").lower()
    return _refusal(api, admission.http_status, reason, admission.message, standing_headers(admission))


def refusal_for(error: Exception, api: Api, engine: Engine, method: str) -> Refusal:
    """For a request that got no decision. Envoy can be set to read an RPC error as "allowed", so none is one."""
    headers = {}
    if isinstance(error, Invalid | DecodeError):
        cause = error if isinstance(error, Invalid) else "it is not a valid CheckRequest"
        status, reason, message = 403, "invalid_request", f"The request is refused: {cause}."
    elif isinstance(error, Exhausted | Unavailable):
        status, reason, message = 503, "overloaded", f"The request cannot be checked: {error}."
        headers = {"retry-after": "1"}
    else:
        log.error("a check failed unexpectedly", exc_info=error)
        status, reason, message = 503, "internal_error", "The check failed; see the sidecar's log."
    record = DecisionRecord(method=method, allowed=False, reason=reason, message=message)
    engine.recorder.record(engine.state.holder.snapshot, record)
    return _refusal(api, status, reason, message, headers)


def _refusal(api: Api, status: int, reason: str, message: str, headers: dict[str, str]) -> Refusal:
    return Refusal(
        status, error_headers(api, status) | headers, json.dumps(error_body(api, status, reason, message))
    )
