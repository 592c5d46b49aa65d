"""A grpcio server on its addresses, with health and reflection."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import TYPE_CHECKING

import grpc

from pdp.config import Config
from pdp.core.errors import Invalid
from pdp.server import addresses, limits, reflection
from pdp.server.health import HEALTH_SERVICE, Health
from pdp.server.lanes import Lane
from pdp.server.metrics import Metrics
from pdp.server.rpc import Router

if TYPE_CHECKING:
    from pdp.server.tls import Certificates

_THREADS = 16
# Half of the 10 s that clients are promised, since a ping can come early.
_LEAST_PING_MILLISECONDS = 5000


class Listener:
    def __init__(self, metrics: Metrics, max_request_bytes: int = limits.MAX_REQUEST_BYTES) -> None:
        options = [
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", max_request_bytes),
            # By default gRPC cancels calls at random, with no reason given, once 1,000 wait to be picked up.
            ("grpc.server.max_pending_requests", limits.MAX_CALLS),
            ("grpc.server.max_pending_requests_hard_limit", 2 * limits.MAX_CALLS),
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.http2.min_ping_interval_without_data_ms", _LEAST_PING_MILLISECONDS),
        ]
        if max_request_bytes > limits.MAX_REQUEST_BYTES:
            # Otherwise gRPC widens every call's window, and takes in prompts that no handler has asked for yet.
            options.append(("grpc.http2.bdp_probe", 0))
        self._pools = [ThreadPoolExecutor(_THREADS, thread_name_prefix="calls")]
        self._server = grpc.server(self._pools[0], options=options, maximum_concurrent_rpcs=limits.MAX_CALLS)
        self.router = Router(self._server, metrics)
        self.streams = self.lane("streams", limits.MAX_STREAMS, needs_database=False)
        self.addresses: list[str] = []

    @property
    def services(self) -> list[str]:
        return self.router.services

    def lane(self, name: str, threads: int, backlog: int = 0, needs_database: bool = True) -> Lane:
        lane = Lane(name, threads, backlog, needs_database)
        self._pools.append(lane)
        return lane

    def bind(self, wanted: Sequence[str], config: Config, certificates: "Certificates | None") -> None:
        for address in wanted:
            if not (certificates or config.insecure or addresses.is_local(address)):
                raise Invalid(f"{address} is not on loopback: give --tls-cert and --tls-key, or --insecure")
            with addresses.binding(address, config.socket_mode):
                addresses.check_free(address)
                if certificates:
                    port = self._server.add_secure_port(address, certificates.credentials())
                else:
                    port = self._server.add_insecure_port(address)
            self.addresses.append(addresses.as_bound(address, port))

    def start(self, health: Health) -> None:
        # Lanes of their own, so that probes and grpcurl still work when every stream is taken.
        watches = self.lane("health watches and reflection streams", limits.MAX_WATCHES, needs_database=False)
        self.router.add(HEALTH_SERVICE, health.servicer, {"Watch": watches})
        self.router.add_methods(reflection.methods(self.services), {}, watches)
        self._server.start()

    def stop(self) -> Event:
        """Finish the calls under way, then cancel what is left, such as streams."""
        return self._server.stop(limits.GRACE_SECONDS)

    def release_threads(self) -> None:
        for pool in self._pools:
            pool.shutdown(wait=False)
