import subprocess
import sys

import pytest
import yaml

from harness.programs import ROOT
from harness.waiting import free_port

PRE_FORK_SERVER = """
import asyncio, os, signal, sys
from pdp.client import AsyncClient, Client

address, kind, when = sys.argv[1:]
make, run = (Client, bool) if kind == "sync" else (AsyncClient, asyncio.run)
client = make(address, timeout=10, **({"local": True} if kind == "local" else {}))

def work():
    signal.alarm(30)
    for _ in range(20):
        assert run(client.allows(team="ml", model="small")) and not run(client.allows(team="ml", model="large"))

if when == "used":
    work()
for _ in range(3):
    if os.fork() == 0:
        work()
        os._exit(0)
work()
print([os.wait()[1] for _ in range(3)])
"""


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("when", ["made", "used"])
@pytest.mark.parametrize("kind", ["sync", "async", "local"])
def test_a_client_from_before_a_fork_works_in_every_process(start, kind, when):
    sidecar = start(localListen="127.0.0.1:0")
    result = python(
        "-c", PRE_FORK_SERVER, sidecar.local_address if kind == "local" else sidecar.address, kind, when
    )
    assert result.stdout == "[0, 0, 0]\n", result.stderr


def test_the_example_runs_against_the_example_policies(start):
    config = yaml.safe_load((ROOT / "pdp.yaml").read_text())
    policies = yaml.safe_load_all((ROOT / "policies/research.yaml").read_text())
    result = python(ROOT / "examples/client.py", start(list(policies), models=config["models"]).address)
    assert result.stdout.splitlines() == [
        "claude-sonnet-4-6: allowed",
        "claude-opus-4-6: denied by research/models",
        "settled 850 tokens",
    ], result.stderr


def test_the_example_says_so_when_there_is_no_sidecar():
    result = python(ROOT / "examples/client.py", f"127.0.0.1:{free_port()}")
    assert result.returncode == 1 and result.stderr.startswith("No answer from the sidecar")
