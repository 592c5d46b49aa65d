"""The one place where errors become statuses."""

import logging
from collections.abc import Mapping
from enum import IntEnum

from google.protobuf.message import DecodeError

from pdp.core import errors

log = logging.getLogger(__name__)


class Code(IntEnum):
    """Numbered as in gRPC."""

    CANCELLED = 1
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    ABORTED = 10
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


class Failure(errors.PdpError):
    """For a status that only a transport has cause to give."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


_CODES: Mapping[type[Exception], Code] = {
    errors.Invalid: Code.INVALID_ARGUMENT,
    errors.NotFound: Code.NOT_FOUND,
    errors.AlreadyExists: Code.ALREADY_EXISTS,
    errors.Stale: Code.ABORTED,
    errors.Unauthenticated: Code.UNAUTHENTICATED,
    errors.Forbidden: Code.PERMISSION_DENIED,
    errors.Exhausted: Code.RESOURCE_EXHAUSTED,
    errors.Unavailable: Code.UNAVAILABLE,
}


def status_of(error: Exception) -> tuple[Code, str]:
    if isinstance(error, Failure):
        return error.code, str(error)
    for kind, code in _CODES.items():
        if isinstance(error, kind):
            return code, str(error)
    if isinstance(error, DecodeError):
        return Code.INVALID_ARGUMENT, "the request is not a valid protobuf message for this method"
    log.error("a call failed unexpectedly", exc_info=error)
    return Code.INTERNAL, "the call failed unexpectedly; see the sidecar's log"
