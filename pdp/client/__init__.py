"""A client for the sidecar, sync and async. It needs only grpcio and the stubs.

An unreachable sidecar raises; it never reads as "allowed".
"""

from pdp.client.answers import Admission, Authorization, CapDecision, Decision, Error, Metered, Refused, Unavailable
from pdp.client.channel import Tls
from pdp.client.clients import DEFAULT_ADDRESS, AsyncClient, Client
from pdp.client.pem import BadTlsFile
from pdp.v1.decision_pb2 import Reading

__all__ = [
    "DEFAULT_ADDRESS",
    "Admission",
    "AsyncClient",
    "Authorization",
    "BadTlsFile",
    "CapDecision",
    "Client",
    "Decision",
    "Error",
    "Metered",
    "Reading",
    "Refused",
    "Tls",
    "Unavailable",
]
