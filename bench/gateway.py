"""A light stand-in for a gateway. h2load cannot settle, and a gRPC stub would mostly measure itself."""

import json
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import local

from bench import require


class Gateway:
    """JSON over HTTP/1.1 to the local listener, on one connection for each thread."""

    def __init__(self, address):
        host, _, port = address.rpartition(":")
        self._address, self._thread = (host, int(port)), local()

    def call(self, method, request):
        """The reply, and the microseconds that it took."""
        if not hasattr(self._thread, "socket"):
            self._thread.socket = socket.create_connection(self._address)
            self._thread.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        body = json.dumps(request).encode()
        head = f"POST /pdp.v1.MeterService/{method} HTTP/1.1\r\nhost: pdp\r\ncontent-type: application/json\r\n"
        message = b"%scontent-length: %d\r\n\r\n%s" % (head.encode(), len(body), body)
        started = time.perf_counter()
        self._thread.socket.sendall(message)
        reply = self._thread.socket.recv(65536)
        while not reply.endswith(b"}\n"):
            require(more := self._thread.socket.recv(65536), f"{method} got no whole answer: {reply!r}")
            reply += more
        took = (time.perf_counter() - started) * 1e6
        require(reply.startswith(b"HTTP/1.1 200"), f"{method} failed: {reply!r}")
        return json.loads(reply.partition(b"\r\n\r\n")[2]), took

    def admit_and_settle(self, request, used):
        """The refusal's status, or 0, and the microseconds that both took."""
        admission, took = self.call("Admit", request)
        if not admission["allowed"]:
            return admission["httpStatus"], took
        return 0, took + self.call("Settle", {"ticket": admission["ticket"], "used": used})[1]

    def steadily(self, requests, used, per_second):
        """Send them at a steady pace, whether or not earlier ones are answered. Counts the statuses."""
        started, sent = time.monotonic(), []
        with ThreadPoolExecutor(128) as pool:
            for number, request in enumerate(requests):
                time.sleep(max(0, started + number / per_second - time.monotonic()))
                sent.append(pool.submit(self.admit_and_settle, request, used))
        return Counter(each.result()[0] for each in sent)
