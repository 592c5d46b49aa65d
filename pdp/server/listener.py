"""A gRPC server on its addresses, with health and reflection."""

import errno
import os
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from threading import Event
from urllib.parse import unquote

import grpc
from grpc_reflection.v1alpha import reflection

from pdp.config import Config
from pdp.core.errors import Invalid
from pdp.server.health import Health
from pdp.server.lanes import Lane
from pdp.server.metrics import Metrics
from pdp.server.rpc import Router
from pdp.server.tls import Certificates

MAX_REQUEST_BYTES = 4 * 1024 * 1024
MAX_CALLS = 4096
MAX_STREAMS = 256
_THREADS = 16
_GRACE_SECONDS = 2


class Listener:
    def __init__(self, metrics: Metrics, max_request_bytes: int = MAX_REQUEST_BYTES) -> None:
        options = [
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", max_request_bytes),
            # By default gRPC cancels calls at random, with no reason given, once 1,000 wait to be picked up.
            ("grpc.server.max_pending_requests", MAX_CALLS),
            ("grpc.server.max_pending_requests_hard_limit", 2 * MAX_CALLS),
        ]
        self._pools = [ThreadPoolExecutor(_THREADS, thread_name_prefix="calls")]
        self._server = grpc.server(self._pools[0], options=options, maximum_concurrent_rpcs=MAX_CALLS)
        self.router = Router(self._server, metrics)
        self.streams = self.lane("streams", MAX_STREAMS)
        self.addresses: list[str] = []

    def lane(self, name: str, threads: int, backlog: int = 0) -> Lane:
        lane = Lane(name, threads, backlog)
        self._pools.append(lane)
        return lane

    def bind(self, addresses: Sequence[str], config: Config, certificates: Certificates | None) -> None:
        for address in addresses:
            is_unix = address.startswith("unix:")
            if not (is_unix or certificates or config.insecure or _is_loopback(address)):
                raise Invalid(f"{address} is not on loopback: give --tls-cert and --tls-key, or --insecure")
            # Through the umask, so that the socket is never open to more than its mode says.
            umask = os.umask(0o777 & ~int(config.socket_mode, 8))
            try:
                (_check_socket_file if is_unix else _check_port)(address)
                if certificates:
                    port = self._server.add_secure_port(address, certificates.credentials())
                else:
                    port = self._server.add_insecure_port(address)
            except (OSError, RuntimeError, UnicodeError) as error:
                raise Invalid(f"cannot listen on {address}: {getattr(error, 'strerror', None) or error}") from None
            finally:
                os.umask(umask)
            self.addresses.append(address if is_unix else f"{address.rpartition(':')[0]}:{port}")

    def start(self, health: Health) -> None:
        # Lanes of their own, so that probes and grpcurl still work when every stream is taken.
        watches = self.lane("health watches and reflection streams", 64)
        self.router.add("grpc.health.v1.Health", health.servicer, {"Watch": watches})
        servicer = reflection.ReflectionServicer([*self.router.services, reflection.SERVICE_NAME])
        self.router.add(reflection.SERVICE_NAME, servicer, watches)
        self._server.start()

    def stop(self) -> Event:
        """Finish the calls under way, then cancel what is left, such as streams."""
        return self._server.stop(_GRACE_SECONDS)

    def release_threads(self) -> None:
        for pool in self._pools:
            pool.shutdown(wait=False)


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _is_loopback(address: str) -> bool:
    host = host_and_port(address)[0]
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _check_port(address: str) -> None:
    """grpcio gives no reason when it cannot bind, and is content with one of a name's addresses."""
    found = socket.getaddrinfo(*host_and_port(address), type=socket.SOCK_STREAM)
    failures = []
    for family, _, _, _, endpoint in found:
        try:
            socket.create_server(endpoint, family=family).close()
        except OSError as error:
            failures.append(OSError(error.errno, os.strerror(error.errno or 0)))
    for failure in failures:
        if failure.errno == errno.EADDRINUSE or len(failures) == len(found):
            raise failure


def _check_socket_file(address: str) -> None:
    """grpcio would unlink a live socket. One that a crash left behind is replaced."""
    path = Path(unquote(address.removeprefix("unix:").removeprefix("//")))  # To gRPC, an address is a URI.
    with socket.socket(socket.AF_UNIX) as probe:
        if path.is_socket():
            probe.settimeout(1)
            if (outcome := probe.connect_ex(str(path))) != errno.ECONNREFUSED:
                cause = errno.EADDRINUSE if outcome in (0, errno.EAGAIN) else outcome
                raise OSError(cause, os.strerror(cause))
            path.unlink()
        elif path.exists():
            raise OSError(errno.EEXIST, "a file that is not a socket is there")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.bind(str(path))
        path.unlink()
