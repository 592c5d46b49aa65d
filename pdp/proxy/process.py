"""Envoy as a child process: starting it, passing its log on, and stopping it once its calls have ended."""

import json
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from pdp.config import Config
from pdp.core.errors import PdpError
from pdp.proxy import checks, configuration, sockets
from pdp.server import addresses

log = logging.getLogger(__name__)

_START_SECONDS = 60
_POLL_SECONDS = 0.05
# One sidecar cannot keep more of Envoy's threads busy.
_MOST_WORKERS = 2
_OPEN_CALLS = f"http.{configuration.STAT_PREFIX}.downstream_rq_active"
# Envoy needs no other secret than the providers' keys, so it is given none, such as the database's URL.
_INHERITED = ("PATH", "LD_LIBRARY_PATH")


class EnvoyFailed(PdpError):
    pass


class EnvoyProcess:
    """Making it checks everything that can be checked beforehand. Leaving its `with` block ends the process."""

    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        checks.check_config(config)
        self._config, self._ca_file = config, sockets.system_ca_file()
        self._environ = {name: environ[name] for name in _INHERITED if name in environ}
        self._environ |= checks.provider_keys(config, environ)
        self._program = checks.find_envoy(environ)
        checks.check_machine(config, self._ca_file)
        # Only this user can enter it. In the state folder, a socket's path could be longer than the system allows.
        self._folder = TemporaryDirectory(prefix="pdp-")
        self._admin_socket = f"{self._folder.name}/admin.sock"
        self.sidecar_address = f"unix:{self._folder.name}/pdp.sock"
        self.url = ""
        self._process: subprocess.Popen[str] | None = None
        self._last_error = ""

    def __enter__(self) -> "EnvoyProcess":
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._folder.cleanup()

    def start(self) -> None:
        """Returns once it listens. Call it from the main thread: Linux ends Envoy with the starting thread."""
        command = [
            sys.executable,
            "-I",
            str(Path(__file__).with_name("tether.py")),
            str(os.getpid()),
            self._program,
        ]
        command += ["--config-path", self._write_configuration(), "--concurrency", str(_workers())]
        command += ["--disable-hot-restart", "--log-level", "warn", "--log-format", "%l %v", "--log-format-escaped"]
        command += ["--drain-strategy", "immediate", "--drain-time-s", "0"]
        # In a session of its own, so that Ctrl-C reaches only this process, which lets open calls finish.
        process = self._process = subprocess.Popen(
            command,
            env=self._environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self._reader = Thread(target=self._read_log, args=[process], name="envoy's log", daemon=True)
        self._reader.start()
        deadline = time.monotonic() + _START_SECONDS
        while self._ask("GET", "/ready").strip() != "LIVE":
            self.check_running()
            if time.monotonic() > deadline:
                raise EnvoyFailed(f"Envoy did not start within {_START_SECONDS} seconds")
            time.sleep(_POLL_SECONDS)
        gateway = self._config.gateway
        port = int(self._ask("GET", "/listeners").rpartition(":")[2])
        self.url = f"{'https' if gateway.tls else 'http'}://{addresses.as_bound(gateway.listen, port)}"

    def check_running(self) -> None:
        if self._process is None or (status := self._process.poll()) is None:
            return
        self._reader.join(1)
        ending = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        raise EnvoyFailed(f"Envoy {ending}" + (f": {self._last_error}" if self._last_error else ""))

    def stop_accepting(self) -> None:
        """It closes its port, and each connection after the call that is on it."""
        self._ask("POST", "/drain_listeners?graceful")

    @property
    def open_calls(self) -> int:
        gauge = self._ask("GET", f"/stats?filter=^{_OPEN_CALLS}$")
        return int(gauge.rpartition(":")[2] or 0)

    def _write_configuration(self) -> str:
        folder, tls = Path(self._folder.name), self._config.gateway.tls
        if tls:
            (folder / "secrets.json").write_text(json.dumps(sockets.secrets(tls)))
        whole = configuration.bootstrap(
            self._config, self.sidecar_address, self._ca_file, str(folder / "secrets.json")
        )
        whole["admin"] = {"address": sockets.address(f"unix:{self._admin_socket}")}
        # Only this process can read Envoy's statistics, and keeping them takes time from every chunk.
        whole["stats_config"] = {"stats_matcher": {"inclusion_list": {"patterns": [{"exact": _OPEN_CALLS}]}}}
        whole["node"] = {"id": "gateway", "cluster": "pdp"}  # Envoy wants a name before it follows a file.
        (folder / "envoy.json").write_text(json.dumps(whole))
        return str(folder / "envoy.json")

    def _read_log(self, process: "subprocess.Popen[str]") -> None:
        for line in filter(None, map(str.strip, process.stdout or ())):
            level, _, text = line.partition(" ")
            if level == "critical":
                self._last_error = _cause(text)
            elif not self.url and level not in ("warning", "error"):
                self._last_error = self._last_error or line[-500:]
            if self.url:
                log.warning("Envoy: %s", text)

    def _ask(self, method: str, path: str) -> str:
        """What Envoy's admin interface answers, or nothing if it is not there."""
        with suppress(OSError, HTTPException), closing(HTTPConnection("envoy")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(5)
            connection.sock.connect(self._admin_socket)
            connection.request(method, path)
            return connection.getresponse().read().decode()
        return ""


def _workers() -> int:
    """Two on one core would only interrupt each other."""
    return min(_MOST_WORKERS, len(os.sched_getaffinity(0))) if sys.platform == "linux" else _MOST_WORKERS


def _cause(message: str) -> str:
    """Envoy quotes its configuration beside the cause, and the log's format has escaped the quotes."""
    found = re.match("error `(.*)` initializing config", message)
    return (found[1] if found else message).replace("\\'", "'")[:500]
