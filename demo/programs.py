"""Running the sidecar and Envoy on a copy of deploy/envoy."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "deploy/envoy"
ENVOY = Path(sys.executable).with_name("envoy")
PROVIDER_KEY = "the-provider-key"


def copy_example(folder, provider_port):
    """Only the ports change. Returns the one that Envoy will listen on."""
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("jwks.json", "*.sock", ".*"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    config = folder / "envoy.yaml"
    text = config.read_text().replace("port_value: 10000}", f"port_value: {port}}}")
    config.write_text(text.replace("port_value: 8000}", f"port_value: {provider_port}}}"))
    return port


def sidecar(folder):
    flags = ["--envoy", "--config", "pdp.yaml", "--admin-listen", "off", "--http-listen", "off"]
    return _running([sys.executable, "-m", "pdp", "serve", *flags], folder / "pdp.log", '"serving"')


def envoy(folder):
    command = [ENVOY, "-c", "envoy.yaml", "--concurrency", "1", "--disable-hot-restart"]
    return _running(command, folder / "envoy.log", "starting main dispatch loop", "starting workers")


@contextmanager
def _running(command, log, *ready_lines):
    environ = {name: value for name, value in os.environ.items() if not name.startswith("PDP_")}
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=log.parent, env=environ | {"PROVIDER_API_KEY": PROVIDER_KEY}, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 120
        while not all(line in log.read_text() for line in ready_lines):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{log.stem} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        yield process
    finally:
        process.terminate()
        process.wait()
