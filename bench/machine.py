"""The two cores, the programs that pip does not install, and a description of both."""

import os
import platform
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import psutil

import pdp
from bench import require
from harness import postgres
from harness.programs import ROOT, from_npm, program

CERBOS_PACKAGE, CERBOS_VERSION = "@cerbos/cerbos-linux-x64", "0.55.0"


def take_cores():
    """Pin this process, and so every client that it starts, to one core. Returns another for the servers."""
    require(platform.system() == "Linux" and platform.machine() == "x86_64", "the benchmark needs x86-64 Linux")
    cores = sorted(os.sched_getaffinity(0))
    require(len(cores) > 1, "the benchmark needs two cores: one for the server and one for the client")
    os.sched_setaffinity(0, {cores[-1]})
    return cores[0]


def h2load():
    found = shutil.which("h2load")
    require(found, "h2load is not installed: on Debian or Ubuntu, run `apt-get install nghttp2-client`")
    return found


def cerbos():
    return from_npm(f"{CERBOS_PACKAGE}@{CERBOS_VERSION}") / CERBOS_PACKAGE / "cerbos-linux-x64"


def opa():
    return program("opa")


def hardware():
    return {
        "cpu": re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1],
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "kernel": platform.release(),
        "load_average_at_start": round(os.getloadavg()[0], 2),
    }


def versions():
    """Fetches what is missing, so a run fails for want of a program at its start."""
    commands = {
        "h2load": [h2load(), "--version"],
        "Cerbos": [cerbos(), "--version"],
        "OPA": [opa(), "version"],
        "PostgreSQL": [postgres.programs() / "postgres", "--version"],
    }
    printed = {name: subprocess.check_output(command, text=True) for name, command in commands.items()}
    return {
        "pdp": pdp.__version__,
        "Python": platform.python_version(),
        "grpcio": version("grpcio"),
        "h2corn": version("h2corn"),
        "uvloop": version("uvloop"),
        "protobuf": version("protobuf"),
        **{name: re.search(r"\d+(\.\d+)+", text)[0] for name, text in printed.items()},
    }


def commit():
    """Empty outside a Git checkout."""
    return subprocess.run(
        "git describe --always --dirty", shell=True, cwd=ROOT, capture_output=True, text=True
    ).stdout.strip()
