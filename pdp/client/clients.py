"""The sync and the async client."""

import asyncio
import logging
import os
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

from pdp.client import calls, pem
from pdp.client.answers import Admission, Error, Metered, Refused
from pdp.client.calls import Call, Result
from pdp.client.channel import Tls, error_of, open_channel

DEFAULT_ADDRESS = "127.0.0.1:50051"

log = logging.getLogger("pdp.client")

Arguments = ParamSpec("Arguments")


class _Connection:
    def __init__(
        self, address: str = DEFAULT_ADDRESS, *, tls: Tls | None = None, timeout: float | None = None
    ) -> None:
        """`address` is HOST:PORT or unix:PATH. `timeout`, in seconds, replaces each call's own default."""
        self._address = address
        self._tls = tls
        self._timeout = timeout
        # By process id, and opened on first use, since a channel does not survive a fork.
        self._channels: dict[int, grpc.Channel] = {}
        # Read now, so that a bad file is found at start-up and not by the first request.
        self._pem = tls and pem.read_checked(tls.ca, tls.key, tls.cert)

    def _method(self, call: Call[Any]) -> "grpc.UnaryUnaryMultiCallable[Any, Any]":
        if (channel := self._channels.get(os.getpid())) is None:
            channel = self._channels.setdefault(os.getpid(), open_channel(self._address, self._tls))
        return channel.unary_unary(
            f"/pdp.v1.{call.method}", type(call.request).SerializeToString, call.response_type.FromString
        )

    def _seconds_for(self, call: Call[Any]) -> float:
        return call.timeout if self._timeout is None else self._timeout

    def _failed(self, failure: grpc.RpcError) -> Error:
        """A channel keeps the certificates that it was opened with, so one that fails gives way to rotated ones."""
        if (tls := self._tls) and failure.code() is grpc.StatusCode.UNAVAILABLE:
            with suppress(pem.BadTlsFile):
                if pem.read(tls.ca, tls.key, tls.cert) != self._pem:
                    self._pem = pem.read_checked(tls.ca, tls.key, tls.cert)
                    self._channels.pop(os.getpid(), None)
        return error_of(failure)

    def _disconnect(self) -> None:
        if channel := self._channels.pop(os.getpid(), None):
            channel.close()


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
        call = describe(*args, **kwargs)
        try:
            return call.convert(client._method(call)(call.request, client._seconds_for(call)))
        except grpc.RpcError as failure:
            raise client._failed(failure) from None

    method.__name__, method.__doc__ = describe.__name__, describe.__doc__
    return method


def _awaitable(
    describe: Callable[Arguments, Call[Result]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    async def ask(client: "AsyncClient", call: Call[Result]) -> Result:
        # Not grpc.aio: once a process has used that, a fork leaves both parent and child hanging.
        ended: Future[grpc.Future[Any]] = Future()
        ended.set_running_or_notify_cancel()
        client._method(call).future(call.request, client._seconds_for(call)).add_done_callback(ended.set_result)
        try:
            return call.convert((await asyncio.wrap_future(ended)).result())
        except grpc.RpcError as failure:
            raise client._failed(failure) from None

    def method(client: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> _Unanswered[Result]:
        return _Unanswered(ask(client, describe(*args, **kwargs)))

    method.__name__, method.__doc__ = describe.__name__, describe.__doc__
    return method


def _blocking_metered(
    admit: Callable[Concatenate["Client", Arguments], Admission],
) -> Callable[Concatenate["Client", Arguments], AbstractContextManager[Metered]]:
    @contextmanager
    def metered(client: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Iterator[Metered]:
        """Admit, or raise Refused; then settle however the block ends. Takes the arguments of `admit`."""
        usage = _admitted(admit(client, *args, **kwargs))
        try:
            yield usage
        finally:
            with _settling():
                client.settle(ticket=usage.admission.ticket, tokens=usage.tokens, micro_usd=usage.micro_usd)

    return metered


def _awaitable_metered(
    admit: Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Admission]],
) -> Callable[Concatenate["AsyncClient", Arguments], AbstractAsyncContextManager[Metered]]:
    @asynccontextmanager
    async def metered(
        client: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> AsyncIterator[Metered]:
        """Admit, or raise Refused; then settle however the block ends. Takes the arguments of `admit`."""
        admitting = asyncio.ensure_future(admit(client, *args, **kwargs))
        try:
            usage = _admitted(await asyncio.shield(admitting))
        except asyncio.CancelledError:
            client._detached(_give_back(client, admitting))
            raise
        try:
            yield usage
        finally:
            await asyncio.shield(client._detached(_settle(client, usage)))

    return metered


async def _give_back(client: "AsyncClient", admitting: asyncio.Future[Admission]) -> None:
    """The caller was cancelled before its block began, so whatever Admit reserves was not used."""
    with suppress(Error):
        if admission := await admitting:
            await _settle(client, Metered(admission, tokens=0, micro_usd=0))


async def _settle(client: "AsyncClient", usage: Metered) -> None:
    with _settling():
        await client.settle(ticket=usage.admission.ticket, tokens=usage.tokens, micro_usd=usage.micro_usd)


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
        log.warning("Settle failed, so the request will be charged at its estimate: %s", error)


class Client(_Connection):
    """Safe to share between threads, and to make before a fork."""

    allows = _blocking(calls.allows)
    filter_models = _blocking(calls.filter_models)
    team_limits = _blocking(calls.team_limits)
    usage_cap = _blocking(calls.usage_cap)
    status = _blocking(calls.status)
    authorize = _blocking(calls.authorize)
    admit = _blocking(calls.admit)
    settle = _blocking(calls.settle)
    team_usage = _blocking(calls.team_usage)
    metered = _blocking_metered(admit)

    def close(self) -> None:
        self._disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Connection):
    """The same calls as Client, to be awaited on any event loop."""

    allows = _awaitable(calls.allows)
    filter_models = _awaitable(calls.filter_models)
    team_limits = _awaitable(calls.team_limits)
    usage_cap = _awaitable(calls.usage_cap)
    status = _awaitable(calls.status)
    authorize = _awaitable(calls.authorize)
    admit = _awaitable(calls.admit)
    settle = _awaitable(calls.settle)
    team_usage = _awaitable(calls.team_usage)
    metered = _awaitable_metered(admit)

    async def close(self) -> None:
        """Waits for the settlements of cancelled `metered` blocks."""
        loop = asyncio.get_running_loop()
        if settling := [task for task in list(self._settling) if task.get_loop() is loop]:
            await asyncio.wait(settling)
        self._disconnect()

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
