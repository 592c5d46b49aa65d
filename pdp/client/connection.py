"""What the sync and the async client share: the channel, and what is done about a failed call."""

import atexit
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any
from weakref import WeakSet

import grpc

from pdp.client import meter_calls, pem
from pdp.client.answers import Error
from pdp.client.calls import Call, Result
from pdp.client.channel import Tls, error_of, open_channel
from pdp.client.keepalive import Keepalive
from pdp.client.retries import Retries

DEFAULT_ADDRESS = "127.0.0.1:50051"


class _Channel:
    def __init__(self, channel: grpc.Channel) -> None:
        self.close = channel.close
        self._channel = channel
        self._methods: dict[str, grpc.UnaryUnaryMultiCallable[Any, Any]] = {}

    def method(self, call: Call[Any]) -> "grpc.UnaryUnaryMultiCallable[Any, Any]":
        if call.method not in self._methods:
            self._methods[call.method] = self._channel.unary_unary(
                f"/pdp.v1.{call.method}", type(call.request).SerializeToString, call.response_type.FromString
            )
        return self._methods[call.method]


class Connection:
    def __init__(
        self, address: str = DEFAULT_ADDRESS, *, tls: Tls | None = None, timeout: float | None = None
    ) -> None:
        """`address` is HOST:PORT or unix:PATH. `timeout`, in seconds, replaces each call's own default."""
        self._address = address
        self._tls = tls
        self._timeout = timeout
        # By process id, and made on first use, since neither a channel nor a thread survives a fork.
        self._channels: dict[int, _Channel] = {}
        self._retries: dict[int, Retries] = {}
        self._keepalives: dict[int, Keepalive] = {}
        # Read now, so that a bad file is found at start-up and not by the first request.
        self._pem = tls and pem.read_checked(tls.ca, tls.key, tls.cert)

    def _ask(self, call: Call[Result]) -> Result:
        return self._outcome(call, lambda: self._method(call)(call.request, self._seconds_for(call)))

    def _ask_later(self, call: Call[Any]) -> "grpc.Future[Any]":
        return self._method(call).future(call.request, self._seconds_for(call))

    def _outcome(self, call: Call[Result], answer: Callable[[], Any]) -> Result:
        try:
            return call.convert(answer())
        except grpc.RpcError as failure:
            error = self._failed(failure)
        self._retry(call, error)
        raise error

    def _retry(self, call: Call[Any], error: Error) -> None:
        if call.retried:
            _retrying.add(self)
            error.retrying = self._retries.setdefault(os.getpid(), Retries(self._ask_again)).add(call, error)

    def _ask_again(self, call: Call[Any]) -> None:
        self._ask(replace(call, retried=False))

    def _kept_alive(self, ticket: str, lapse_after: float) -> AbstractContextManager[None]:
        if not ticket:
            return nullcontext()
        if (keepalive := self._keepalives.get(os.getpid())) is None:
            keepalive = self._keepalives.setdefault(os.getpid(), Keepalive(self._extend_later))
        return keepalive.keeping(ticket, lapse_after)

    def _extend_later(self, ticket: str) -> None:
        """One that fails is made up for by the next, or else by Settle."""
        # The channel may have just been closed, or its TLS files be in the middle of a change.
        with suppress(ValueError, OSError):
            # grpcio cancels a call that nothing refers to.
            self._ask_later(meter_calls.extend(ticket=ticket)).add_done_callback(lambda answer: None)

    def _method(self, call: Call[Any]) -> "grpc.UnaryUnaryMultiCallable[Any, Any]":
        if (channel := self._channels.get(os.getpid())) is None:
            channel = self._channels.setdefault(os.getpid(), _Channel(open_channel(self._address, self._tls)))
        return channel.method(call)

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

    def _finish_retries(self) -> None:
        if retries := self._retries.pop(os.getpid(), None):
            retries.finish()

    def _disconnect(self) -> None:
        if channel := self._channels.pop(os.getpid(), None):
            channel.close()


_retrying: WeakSet[Connection] = WeakSet()


@atexit.register
def _finish_all_retries() -> None:
    for connection in list(_retrying):
        connection._finish_retries()
