"""Taking an address, which is HOST:PORT or unix:PATH, with a clear error if it cannot be had."""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import unquote

from pdp.core.errors import Invalid


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def as_bound(address: str, port: int) -> str:
    """With the port that the system chose, if the address left that open."""
    return address if _socket_file(address) else f"{address.rpartition(':')[0]}:{port}"


def is_local(address: str) -> bool:
    if _socket_file(address):
        return True
    host = host_and_port(address)[0]
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


@contextmanager
def binding(address: str, socket_mode: str) -> Iterator[None]:
    # Through the umask, so that the socket is never open to more than its mode says.
    umask = os.umask(0o777 & ~int(socket_mode, 8))
    try:
        yield
    except (OSError, RuntimeError, UnicodeError) as error:
        raise Invalid(f"cannot listen on {address}: {getattr(error, 'strerror', None) or error}") from None
    finally:
        os.umask(umask)


def open_sockets(address: str) -> list[socket.socket]:
    """One for each of the host's addresses that this machine has. None of them may be in use."""
    if path := _socket_file(address):
        _clear(path)
        listening = socket.socket(socket.AF_UNIX)
        with ExitStack() as unless_bound:
            unless_bound.enter_context(listening)
            listening.bind(str(path))
            listening.listen(socket.SOMAXCONN)
            unless_bound.pop_all()
        return [listening]
    host, port = host_and_port(address)
    opened, failures = [], []
    for family, _, _, _, endpoint in dict.fromkeys(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)):
        try:
            both = endpoint[0] == "::"
            where = (endpoint[0], port, *endpoint[2:])
            opened.append(socket.create_server(where, family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both))
            port = opened[0].getsockname()[1]
        except OSError as error:
            failures.append(OSError(error.errno, os.strerror(error.errno or 0)))
    for failure in failures:
        if failure.errno == errno.EADDRINUSE or not opened:
            for listening in opened:
                listening.close()
            raise failure
    return opened


def check_free(address: str) -> None:
    """For grpcio, which gives no reason when it cannot bind, and would unlink a live socket."""
    for listening in open_sockets(address):
        listening.close()
    remove_socket_file(address)


def remove_socket_file(address: str) -> None:
    """Unless a successor already listens there."""
    if path := _socket_file(address):
        with suppress(OSError):
            _clear(path)


def _socket_file(address: str) -> Path | None:
    if not address.startswith("unix:"):
        return None
    return Path(unquote(address.removeprefix("unix:").removeprefix("//")))  # To gRPC, an address is a URI.


def _clear(path: Path) -> None:
    """Remove a socket that nothing listens on, as a crash leaves it."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            if (outcome := probe.connect_ex(str(path))) != errno.ECONNREFUSED:
                cause = errno.EADDRINUSE if outcome in (0, errno.EAGAIN) else outcome
                raise OSError(cause, os.strerror(cause))
        path.unlink()
    elif path.exists():
        raise OSError(errno.EEXIST, "a file that is not a socket is there")
