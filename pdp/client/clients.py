"""The sync and the async client."""

import asyncio
import logging
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, Self

import grpc

from pdp.client import calls, meter_calls
from pdp.client.answers import Admission, Error, Refused
from pdp.client.calls import Call, Result
from pdp.client.channel import Tls
from pdp.client.connection import DEFAULT_ADDRESS, Connection
from pdp.client.keepalive import LAPSE_AFTER_SECONDS
from pdp.client.local import LocalSockets, endpoint_of
from pdp.client.usage import Metered

log = logging.getLogger("pdp.client")

Arguments = ParamSpec("Arguments")


class _Unanswered(Coroutine[Any, Any, Result]):
    """A plain coroutine is true, so `if client.allows(...)` with its `await` forgotten would allow everything."""

    def __init__(self, coroutine: Coroutine[Any, Any, Result]) -> None:
        self._coroutine = coroutine

    def __bool__(self) -> bool:
        self.close()
        raise TypeError("an AsyncClient call has no answer until it is awaited")

    def __await__(self) -> Generator[Any, None, Result]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()


def _blocking(describe: Callable[Arguments, Call[Result]]) -> Callable[Concatenate["Client", Arguments], Result]:
    def method(client: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return client._ask(describe(*args, **kwargs))

    method.__name__, method.__doc__ = describe.__name__, describe.__doc__
    return method


def _awaitable(
    describe: Callable[Arguments, Call[Result]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    def method(client: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> _Unanswered[Result]:
        return _Unanswered(client._answer(describe(*args, **kwargs)))

    method.__name__, method.__doc__ = describe.__name__, describe.__doc__
    return method


def _blocking_quietly(
    settle: Callable[Concatenate["Client", Arguments], object],
) -> Callable[Concatenate["Client", Arguments], None]:
    def settle_quietly(client: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        """`settle`, but a failure is logged and not raised, and an admission with no ticket needs nothing."""
        if kwargs.get("ticket") != "":
            with _settling():
                settle(client, *args, **kwargs)

    return settle_quietly


def _awaitable_quietly(
    settle: Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, object]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, None]]:
    async def quietly(settling: Coroutine[Any, Any, object]) -> None:
        with _settling():
            await settling

    async def settle_quietly(client: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        """`settle`, but a failure is logged and not raised, and an admission with no ticket needs nothing."""
        if kwargs.get("ticket") != "":
            await asyncio.shield(client._detached(quietly(settle(client, *args, **kwargs))))

    return settle_quietly


def _blocking_metered(
    admit: Callable[Concatenate["Client", Arguments], Admission],
) -> Callable[Concatenate["Client", Arguments], AbstractContextManager[Metered]]:
    @contextmanager
    def metered(client: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Iterator[Metered]:
        """Admit, or raise Refused; then settle however the block ends. Takes the arguments of `admit`."""
        lapse_after = _ask_to_lapse_soon(kwargs)
        usage = _admitted(admit(client, *args, **kwargs))
        try:
            with client._kept_alive(usage.admission.ticket, lapse_after):
                yield usage
        finally:
            client.settle_quietly(**usage.settlement())

    return metered


def _awaitable_metered(
    admit: Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Admission]],
) -> Callable[Concatenate["AsyncClient", Arguments], AbstractAsyncContextManager[Metered]]:
    @asynccontextmanager
    async def metered(
        client: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> AsyncIterator[Metered]:
        """Admit, or raise Refused; then settle however the block ends. Takes the arguments of `admit`."""
        lapse_after = _ask_to_lapse_soon(kwargs)
        admitting = asyncio.ensure_future(admit(client, *args, **kwargs))
        try:
            usage = _admitted(await asyncio.shield(admitting))
        except asyncio.CancelledError:
            client._detached(_give_back(client, admitting))
            raise
        try:
            with client._kept_alive(usage.admission.ticket, lapse_after):
                yield usage
        finally:
            await client.settle_quietly(**usage.settlement())

    return metered


async def _give_back(client: "AsyncClient", admitting: asyncio.Future[Admission]) -> None:
    """The caller was cancelled before its block began, so whatever Admit reserves was not used."""
    with suppress(Error):
        if admission := await admitting:
            await client.settle_quietly(ticket=admission.ticket, tokens=0, micro_usd=0)


def _ask_to_lapse_soon(arguments: dict[str, Any]) -> float:
    """`metered` extends its ticket by itself, so a process that dies need not hold a reservation for long."""
    if arguments.get("lapse_after") is None:
        arguments["lapse_after"] = LAPSE_AFTER_SECONDS
    seconds: float = arguments["lapse_after"]
    return seconds


def _admitted(admission: Admission) -> Metered:
    if not admission:
        raise Refused(admission)
    return Metered(admission)


@contextmanager
def _settling() -> Iterator[None]:
    """Raising would hide the block's own error, or throw away a response that has been paid for."""
    try:
        yield
    except Error as error:
        outcome = "and will be sent again" if error.retrying else "so the request will be charged at its estimate"
        log.warning("Settle failed, %s: %s", outcome, error)


class Client(Connection):
    """Safe to share between threads, and to make before a fork."""

    allows = _blocking(calls.allows)
    filter_models = _blocking(calls.filter_models)
    team_limits = _blocking(calls.team_limits)
    usage_cap = _blocking(calls.usage_cap)
    status = _blocking(calls.status)
    authorize = _blocking(calls.authorize)
    admit = _blocking(meter_calls.admit)
    settle = _blocking(meter_calls.settle)
    extend = _blocking(meter_calls.extend)
    correct = _blocking(meter_calls.correct)
    standing = _blocking(meter_calls.standing)
    team_usage = _blocking(meter_calls.team_usage)
    settle_quietly = _blocking_quietly(settle)
    metered = _blocking_metered(admit)

    def close(self) -> None:
        """Usage that waits to be sent again gets one last try."""
        self._finish_retries()
        self._disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Connection):
    """The same calls as Client, to be awaited on any event loop."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        tls: Tls | None = None,
        timeout: float | None = None,
        local: bool = False,
    ) -> None:
        """`local` says that the address is a local listener's, which can be called at much less cost."""
        if local:
            endpoint_of(address)
            if tls:
                raise ValueError("the local listener has no TLS")
        super().__init__(address, tls=tls, timeout=timeout)
        self._local = local
        # By process id, or a forked child would read its parent's answers.
        self._sockets: defaultdict[int, LocalSockets] = defaultdict(lambda: LocalSockets(address))

    allows = _awaitable(calls.allows)
    filter_models = _awaitable(calls.filter_models)
    team_limits = _awaitable(calls.team_limits)
    usage_cap = _awaitable(calls.usage_cap)
    status = _awaitable(calls.status)
    authorize = _awaitable(calls.authorize)
    admit = _awaitable(meter_calls.admit)
    settle = _awaitable(meter_calls.settle)
    extend = _awaitable(meter_calls.extend)
    correct = _awaitable(meter_calls.correct)
    standing = _awaitable(meter_calls.standing)
    team_usage = _awaitable(meter_calls.team_usage)
    settle_quietly = _awaitable_quietly(settle)
    metered = _awaitable_metered(admit)

    async def close(self) -> None:
        """Waits for the settlements of cancelled `metered` blocks, and gives those that failed one last try."""
        loop = asyncio.get_running_loop()
        if settling := [task for task in list(self._settling) if task.get_loop() is loop]:
            await asyncio.wait(settling)
        if self._retries:
            await asyncio.to_thread(self._finish_retries)
        if sockets := self._sockets.pop(os.getpid(), None):
            sockets.close()
        self._disconnect()

    async def _answer(self, call: Call[Result]) -> Result:
        if not (self._local and (sockets := self._sockets[os.getpid()]).can_take(call)):
            return await self._answer_by_grpc(call)
        try:
            return call.convert(await sockets.ask(call, self._seconds_for(call)))
        except Error as error:
            self._retry(call, error)
            raise
        except asyncio.CancelledError:
            self._retry(call, Error(grpc.StatusCode.CANCELLED, "its caller was cancelled"))
            raise

    async def _answer_by_grpc(self, call: Call[Result]) -> Result:
        # Not grpc.aio: once a process has used that, a fork leaves both parent and child hanging.
        ended: Future[Result] = Future()
        ended.set_running_or_notify_cancel()

        def end(answer: "grpc.Future[Any]") -> None:
            # On grpcio's thread, so that a failed Settle is retried even if its caller has been cancelled.
            try:
                ended.set_result(self._outcome(call, answer.result))
            except Exception as error:
                ended.set_exception(error)

        self._ask_later(call).add_done_callback(end)
        return await asyncio.wrap_future(ended)

    @cached_property
    def _settling(self) -> set[asyncio.Task[None]]:
        return set()

    def _detached(self, settlement: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task that outlives its caller. The event loop holds tasks only weakly."""
        task = asyncio.create_task(settlement)
        self._settling.add(task)
        task.add_done_callback(self._settling.discard)
        return task

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
