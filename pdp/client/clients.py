"""The sync and the async client."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from typing import Any, Concatenate, ParamSpec, Self

import grpc

from pdp.client import calls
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
        # Opened on first use by each process and event loop, since a channel survives neither a fork nor its loop.
        self._channels: dict[tuple[int, asyncio.AbstractEventLoop | None], Any] = {}

    def _invoke(self, call: Call[Any], loop: asyncio.AbstractEventLoop | None) -> Any:
        owner = os.getpid(), loop
        if (channel := self._channels.get(owner)) is None:
            for ended in [key for key in list(self._channels) if key[1] and key[1].is_closed()]:
                self._channels.pop(ended, None)
            opened = open_channel(self._address, self._tls, grpc.aio if loop else grpc)
            channel = self._channels.setdefault(owner, opened)
        method = channel.unary_unary(
            f"/pdp.v1.{call.method}", type(call.request).SerializeToString, call.response_type.FromString
        )
        return method(call.request, timeout=call.timeout if self._timeout is None else self._timeout)


def _blocking(describe: Callable[Arguments, Call[Result]]) -> Callable[Concatenate["Client", Arguments], Result]:
    def method(client: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        call = describe(*args, **kwargs)
        try:
            return call.convert(client._invoke(call, None))
        except grpc.RpcError as failure:
            raise error_of(failure) from None

    method.__name__, method.__doc__ = describe.__name__, describe.__doc__
    return method


def _awaitable(
    describe: Callable[Arguments, Call[Result]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    async def method(client: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        call = describe(*args, **kwargs)
        try:
            return call.convert(await client._invoke(call, asyncio.get_running_loop()))
        except grpc.RpcError as failure:
            raise error_of(failure) from None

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
        usage = _admitted(await admit(client, *args, **kwargs))
        try:
            yield usage
        finally:
            with _settling():
                ticket = usage.admission.ticket
                await asyncio.shield(client.settle(ticket=ticket, tokens=usage.tokens, micro_usd=usage.micro_usd))

    return metered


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
        if channel := self._channels.pop((os.getpid(), None), None):
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Connection):
    """The same calls as Client, to be awaited."""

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
        if channel := self._channels.pop((os.getpid(), asyncio.get_running_loop()), None):
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
