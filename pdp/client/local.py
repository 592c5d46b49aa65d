"""Calling the local listener straight from an event loop, by the Connect protocol over HTTP/1.1.

grpcio hands each call through two threads, which costs more than the sidecar's answer does.
"""

import asyncio
import json
import re
import socket
from collections import deque
from typing import Any

from grpc import StatusCode

from pdp.client.answers import Error, Unavailable
from pdp.client.calls import Call
from pdp.client.channel import error_with

# Each carries one call at a time. Calls beyond these are better off sharing gRPC's one connection.
MOST_SOCKETS = 8
# Any socket takes this much at once, so that sending never waits.
_MOST_BYTES = 4096
_REQUEST = (
    b"POST /pdp.v1.%s HTTP/1.1\r\nhost: pdp\r\ncontent-type: application/proto\r\n"
    b"connect-timeout-ms: %d\r\ncontent-length: %d\r\n\r\n%s"
)
_HTTP, _PROTO = b"HTTP/1.1 ", b"\r\ncontent-type: application/proto\r\n"
_HEAD = re.compile(rb"HTTP/1\.1 (\d{3}).*?\r\ncontent-length: (\d+)(?:\r\n[^\r]+)*\r\n\r\n", re.DOTALL)


class LocalSockets:
    """They belong to no event loop, so any may use them, from any thread."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._idle: deque[socket.socket] = deque()
        self._calls: set[int] = set()

    def can_take(self, call: Call[Any]) -> bool:
        return len(self._calls) < MOST_SOCKETS and call.request.ByteSize() <= _MOST_BYTES

    async def ask(self, call: Call[Any], seconds: float) -> Any:
        """Gives the response, or raises Error."""
        body, loop, connection = call.request.SerializeToString(), asyncio.get_running_loop(), None
        deadline = loop.time() + seconds
        self._calls.add(id(call))
        try:
            if not (connection := self._idle_one()):
                family, target = endpoint_of(self._address)
                (connection := socket.socket(family)).setblocking(False)
                await asyncio.wait_for(loop.sock_connect(connection, target), seconds)
            milliseconds = min(max(1, seconds * 1000), 10**9)
            connection.sendall(_REQUEST % (call.method.encode(), milliseconds, len(body), body))
            is_response, reply = await self._reply(connection, loop, deadline)
            self._idle.append(connection)
            connection = None
        except TimeoutError:
            raise Unavailable(StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded") from None
        except OSError as error:
            raise Unavailable(StatusCode.UNAVAILABLE, f"{self._address} did not answer: {error}") from None
        finally:
            self._calls.discard(id(call))
            # Its answer may still come, and would be taken for the next call's.
            if connection:
                connection.close()
        if is_response:
            return call.response_type.FromString(reply)
        try:
            fault = json.loads(reply)
            raise error_with(StatusCode[fault["code"].upper()], fault["message"])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._is_another_server() from None

    def close(self) -> None:
        while connection := self._idle_one():
            connection.close()

    def _idle_one(self) -> socket.socket | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            try:
                connection.recv(1)
            except BlockingIOError:
                return connection
            except OSError:
                pass
            # The sidecar has closed it, as when it restarts.
            connection.close()

    async def _reply(
        self, connection: socket.socket, loop: asyncio.AbstractEventLoop, deadline: float
    ) -> tuple[bool, bytes]:
        """Whether it is the response, as opposed to an error, and its body."""
        received = b""
        while True:
            await _readable(connection, loop, deadline)
            try:
                more = connection.recv(65536)
            except BlockingIOError:
                raise TimeoutError from None
            if not more:
                raise ConnectionResetError("it closed the connection")
            received += more
            if head := _HEAD.match(received):
                if len(received) - head.end() >= int(head[2]):
                    return head[1] == b"200" and _PROTO in head[0], received[head.end() :]
            elif b"\r\n\r\n" in received or not _HTTP.startswith(received[: len(_HTTP)]):
                raise self._is_another_server()

    def _is_another_server(self) -> Error:
        """Not Unavailable, which a gateway may be set to let calls through on."""
        return Error(StatusCode.FAILED_PRECONDITION, f"{self._address} is not a sidecar's local listener")


def endpoint_of(address: str) -> tuple[socket.AddressFamily, str | tuple[str, int]]:
    if address.startswith("unix:"):
        return socket.AF_UNIX, address.removeprefix("unix:").removeprefix("//")
    if not (parts := re.fullmatch(r"(?:\[(.+)\]|([\w.-]+)):(\d{1,5})", address)) or int(parts[3]) > 65535:
        raise ValueError(f"the local listener's address must be HOST:PORT or unix:PATH, not {address!r}")
    return socket.AF_INET6 if parts[1] else socket.AF_INET, (parts[1] or parts[2], int(parts[3]))


async def _readable(connection: socket.socket, loop: asyncio.AbstractEventLoop, deadline: float) -> None:
    """It also returns at the deadline. A timeout would drop an answer that came while the loop was held up."""
    woken, descriptor = loop.create_future(), connection.fileno()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    timer = loop.call_at(deadline, wake)
    loop.add_reader(descriptor, wake)
    try:
        await woken
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)
