"""The README's walk, with the shipped examples, a real process and real grpcurl and curl."""

import json
import shutil
import socket
import subprocess

import pytest

from harness.policies import allow, policy, save
from harness.programs import ROOT, program
from harness.sidecars import ANY_PORT, SidecarProcess, run_pdp, write_setup
from harness.waiting import eventually, free_port


@pytest.fixture
def example(tmp_path):
    shutil.copytree(ROOT / "policies", tmp_path / "policies")
    shutil.copy(ROOT / "pdp.yaml", tmp_path)
    running = []

    def start(*flags):
        listeners = [f"--{name}listen={ANY_PORT}" for name in ("", "local-", "admin-", "http-")]
        options = {"env": {"PDP_ADMIN_TOKEN": ""}, "cwd": tmp_path}
        running.append(SidecarProcess(tmp_path / "pdp.yaml", *listeners, *flags, **options))
        return running[-1]

    yield start
    assert [sidecar.stop() for sidecar in running] == [0] * len(running)


def grpcurl(sidecar, method, request):
    command = [program("grpcurl"), "-plaintext", "-d", json.dumps(request), sidecar.local_address]
    return json.loads(subprocess.check_output([*command, f"pdp.v1.DecisionService/{method}"]))


def curl(sidecar, method, request):
    url = f"http://{sidecar.local_address}/pdp.v1.DecisionService/{method}"
    command = [program("curl"), "-sS", "--noproxy", "*", "--json", json.dumps(request), url]
    return json.loads(subprocess.check_output(command))


def test_the_three_queries_a_live_edit_and_a_cap(example, tmp_path):
    sidecar, second = example(), example("--ttl", "0.2")
    opus = {"caller": {"team": "research"}, "model": "opus"}
    assert grpcurl(sidecar, "Allows", opus)["denied_by"] == "research/models"
    limits = grpcurl(sidecar, "TeamLimits", {"team": "research"})
    assert (limits["rpm"]["value"], limits["tokens_per_day"]["source"]) == ("120", "config")
    assert curl(sidecar, "Allows", opus)["allowed"] is False
    assert curl(sidecar, "TeamLimits", {"team": "research"})["rpm"]["value"] == "120"
    assert sidecar.client.allows(team="research", model="opus").denied_by == "research/models"

    file = tmp_path / "policies/research.yaml"
    file.write_text(file.read_text().replace("[sonnet,", "[opus, sonnet,"))
    eventually(lambda: grpcurl(sidecar, "Allows", opus).get("allowed"))
    file.write_text(file.read_text().replace("modelAccess", "modelAcess"))
    eventually(lambda: sidecar.healthz()["files"]["error"])
    assert grpcurl(sidecar, "Allows", opus)["allowed"]
    shown = run_pdp("status", "--server", sidecar.address)
    assert shown.returncode == 1 and "did you mean modelAccess?" in shown.stdout

    reading = {"credential": "main", "readings": [{"window": "five_hour", "utilization": 0.85}]}
    assert "blocked" not in grpcurl(sidecar, "UsageCap", reading)
    changed = run_pdp("admin", "caps", "set", "--five-hour", "80", "--server", sidecar.admin_address, cwd=tmp_path)
    assert changed.returncode == 0, changed.stderr
    assert grpcurl(sidecar, "UsageCap", {"credential": "main"})["blocked"]
    assert curl(sidecar, "UsageCap", {"credential": "main"})["blocked"]
    eventually(lambda: grpcurl(second, "UsageCap", {"credential": "main"}).get("blocked"))


def test_a_bad_file_stops_boot_with_its_line_and_nothing_listening(tmp_path):
    port = free_port()
    config = write_setup(tmp_path, listen=f"127.0.0.1:{port}")
    save(tmp_path / "policies/q.yaml", policy("q", allow("a*b"), team="t"))
    result = run_pdp("serve", "--config", config)
    assert result.returncode == 1
    assert "q.yaml:13: policy 'q': spec.rules[0].modelAccess.allow[0] may have a * only at its end" in result.stderr
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
