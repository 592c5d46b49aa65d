"""Opening a channel to a sidecar."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from pdp.client import pem
from pdp.client.answers import Error, Unavailable

_OPTIONS = [
    # The sidecar is next door: no proxy from the environment, and a quick return after its restart.
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A page of budgets or overrides with long names can pass the default of 4 MiB.
    ("grpc.max_receive_message_length", -1),
    # grpcio's shared pool would hand a forked child its parent's connection.
    ("grpc.use_local_subchannel_pool", 1),
]


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. With no `ca`, the system's roots are trusted."""

    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None
    # The name that the server's certificate must have, if it is not the address's host.
    server_name: str | None = None

    def __post_init__(self) -> None:
        if bool(self.cert) != bool(self.key):
            raise ValueError("a client certificate needs both cert and key")


def open_channel(address: str, tls: Tls | None) -> grpc.Channel:
    """Raises BadTlsFile."""
    if tls is None:
        return grpc.insecure_channel(address, _OPTIONS)
    credentials = grpc.ssl_channel_credentials(*pem.read_checked(tls.ca, tls.key, tls.cert))
    name = tls.server_name or ("localhost" if address.startswith("unix:") else None)
    options = [*_OPTIONS, ("grpc.ssl_target_name_override", name)] if name else _OPTIONS
    return grpc.secure_channel(address, credentials, options)


def error_of(failure: Any) -> Error:
    """From a `grpc.RpcError`."""
    return error_with(failure.code(), failure.details() or "")


def error_with(code: grpc.StatusCode, message: str) -> Error:
    unanswered = code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
    return (Unavailable if unanswered else Error)(code, message)
