import json

from harness.sidecars import run_pdp
from harness.waiting import eventually, free_port


def test_status_shows_the_state_and_exits_1_once_a_source_fails(start):
    sidecar = start(env={"PDP_USAGE_CAP_5H_PCT": "85"}, listen="unix:s")
    healthy = run_pdp("status", "--config", sidecar.folder / "pdp.yaml")
    assert healthy.returncode == 0
    for text in (sidecar.healthz()["snapshot"], "5h 85% soft", "sqlite, loaded"):
        assert text in healthy.stdout

    (sidecar.folder / "policies/[red]p.yaml").write_text("kind: [")
    error = eventually(lambda: sidecar.healthz()["files"]["error"])
    failing = run_pdp("status", "--server", sidecar.address)
    assert failing.returncode == 1 and "FAILING" in failing.stdout and "[red]p.yaml" in failing.stdout
    as_json = run_pdp("status", "--server", sidecar.address, "--json")
    assert (as_json.returncode, json.loads(as_json.stdout)["files"]["error"]) == (1, error)


def test_status_says_why_it_got_no_answer(start):
    for address, cause in [
        (f"127.0.0.1:{free_port()}", "cannot reach a sidecar"),
        (start().admin_address, "separate listeners"),
    ]:
        result = run_pdp("status", "--server", address)
        assert result.returncode == 1 and cause in result.stderr and address in result.stderr
