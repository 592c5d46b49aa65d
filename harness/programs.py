"""Programs that tests need and pip does not install."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[1]
# Outside the checkout, where the unprivileged user that runs PostgreSQL can read it.
TOOLS = Path(os.environ.get("TEST_TOOLS", Path(tempfile.gettempdir(), f"pdp-tools-{os.getuid()}")))


def missing(what, how):
    """Skip on a developer's machine; fail in CI, where everything must be installed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed: {how}")


def from_conda_forge(package):
    """The folder that holds the package's programs, or None without micromamba."""
    prefix = TOOLS / package.replace("=", "-")
    TOOLS.mkdir(parents=True, exist_ok=True)
    with FileLock(TOOLS / "install.lock"):
        if not (prefix / "installed").exists():
            if not shutil.which("micromamba"):
                return None
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package], check=True)
            (prefix / "installed").touch()
    return prefix / "bin"


def from_npm(*packages):
    """The node_modules folder that holds these packages."""
    prefix = TOOLS / re.sub(r"[^\w.]+", "-", " ".join(["npm", *packages]))
    npm = Path(program("npm", "nodejs"))
    TOOLS.mkdir(parents=True, exist_ok=True)
    with FileLock(TOOLS / "npm.lock"):
        if not (prefix / "installed").exists():
            quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--silent"]
            environ = {**os.environ, "PATH": f"{npm.parent}{os.pathsep}{os.environ['PATH']}"}
            subprocess.run([npm, "install", "--prefix", prefix, *quiet, *packages], env=environ, check=True)
            (prefix / "installed").touch()
    return prefix / "node_modules"


def program(name, package=None):
    """The program's path: an installed one, else conda-forge's."""
    if found := shutil.which(name):
        return found
    folder = from_conda_forge(package or name)
    return str(folder / name) if folder else missing(name, "put it on PATH, or install micromamba")
