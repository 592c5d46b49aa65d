"""Calling the engine from the event loop, within limits. Both protocols come through here."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from google.protobuf.message import Message

from pdp.config.entries import Envoy
from pdp.core.errors import Exhausted
from pdp.core.names import quoted, suggestion
from pdp.engine.methods import Method, Waiting, label_of
from pdp.engine.statuses import Code, Failure, status_of
from pdp.server import limits
from pdp.server.lanes import Lane
from pdp.server.local.room import Room
from pdp.server.local.turns import Turns
from pdp.server.metrics import Metrics

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]
# Looking a member up on its enum is slow enough to show in a call.
_BLOCKS = Waiting.BLOCKS


@dataclass(frozen=True, slots=True)
class Stream:
    """A streaming RPC. Its handler runs on the event loop, so it must never block.

    The requests end when the client has finished, and raise if it has gone. However the call ends, the generator
    is closed.
    """

    service: str
    name: str
    request: type[Message]
    handler: Callable[[AsyncIterator[Any]], AsyncGenerator[Any, None]]
    max_bytes: int = limits.MAX_REQUEST_BYTES
    max_open: int = limits.MAX_CALLS

    @classmethod
    def of(cls, method: Method, max_open: int) -> "Stream":
        async def answer_each(requests: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
            async for request in requests:
                answer = method.call(request)
                yield await asyncio.wrap_future(answer) if isinstance(answer, Future) else answer

        return cls(method.service, method.name, method.request, answer_each, max_open=max_open)


class Places:
    """Counts what is under way, and refuses what is past the limit."""

    def __init__(self, count: int, what: str) -> None:
        self._free = count
        self._full = f"the limit of {count} concurrent {what} is reached"

    def __enter__(self) -> None:
        if not self._free:
            raise Exhausted(self._full)
        self._free -= 1

    def __exit__(self, *_: object) -> None:
        self._free += 1


class Dispatcher:
    """The listener's table of RPCs, and the limits that all calls share."""

    def __init__(self, metrics: Metrics) -> None:
        self.unary: dict[str, Method] = {}
        self.streams: dict[str, tuple[Stream, Places]] = {}
        self.places = Places(limits.MAX_CALLS, "calls")
        self.turns = Turns()
        self.room = Room(limits.MAX_READING_BYTES)
        # How a client's own request is read, when a gateway relays it.
        self.reading = Envoy()
        self._metrics = metrics
        self._timers: dict[str, Callable[[float], None]] = {}
        self._waiting = Places(limits.MAX_ADMISSIONS, "admissions")
        self._database = Lane("database calls", limits.DATABASE_THREADS, limits.DATABASE_BACKLOG)
        self._unfinished_bytes = 0

    def add(self, rpc: Method | Stream) -> None:
        path = f"/{rpc.service}/{rpc.name}"
        if isinstance(rpc, Stream):
            self.streams[path] = rpc, Places(rpc.max_open, "streams")
        else:
            self.unary[path] = rpc
            self._timers[rpc.name] = self._metrics.timer(rpc.label)

    async def answer(self, method: Method, request: Message) -> Any:
        started = perf_counter()
        response = self._in_thread(method, request) if method.pace is _BLOCKS else method.call(request)
        if type(response) is not method.response and isinstance(response, Future):  # The first test is quicker.
            response = await self._wait(method, request, response)
        self._timers[method.name](perf_counter() - started)
        return response

    def hold(self, before: int, now: int) -> None:
        """Note how much of an unfinished request one call holds. A small one is never refused."""
        self._unfinished_bytes += now - before
        if now > limits.SMALL_REQUEST_BYTES and self._unfinished_bytes > limits.MAX_UNFINISHED_BYTES:
            raise Exhausted(
                f"requests that are still arriving hold the limit of {limits.MAX_UNFINISHED_BYTES} bytes"
            )

    def unknown(self, path: str) -> Failure:
        hint = suggestion(path, self.unary) or "; a path looks like /pdp.v1.DecisionService/Allows"
        return Failure(Code.UNIMPLEMENTED, f"{quoted(path)} is not a method of this listener{hint}")

    async def failed(self, path: str, error: Exception) -> tuple[Code, str]:
        """The status to end the call with. It is counted, unless the client has gone or made the path up."""
        late = isinstance(error, TimeoutError)
        if isinstance(error, OSError) and not late:
            # The client has gone. Wait for h2corn to cancel the call: it logs any other ending as a fault.
            await asyncio.sleep(1)
            return Code.CANCELLED, "the client has gone"
        code, message = (Code.DEADLINE_EXCEEDED, "the call's deadline has passed") if late else status_of(error)
        if path in self.unary or path in self.streams:
            service, name = path[1:].split("/")
            self._metrics.errors.labels(label_of(service, name), code.name).inc()
        return code, message

    def services(self) -> Iterable[str]:
        return {path.split("/")[1] for path in (*self.unary, *self.streams)}

    def close(self) -> None:
        self._database.shutdown(wait=False)

    def _in_thread(self, method: Method, request: Message) -> Future[Any]:
        def call() -> Any:
            self._database.check()
            return method.call(request)

        return self._database.submit(call)

    async def _wait(self, method: Method, request: Message, future: Future[Any]) -> Any:
        try:
            with self._waiting if method.pace is Waiting.MAY_WAIT else nullcontext():
                # Shielded, because a queued call that was cancelled would never give back its place in the lane.
                return await asyncio.shield(asyncio.wrap_future(future))
        except BaseException:
            if undo := method.undo:
                future.add_done_callback(lambda done: done.exception() or undo(request, done.result()))
            raise
