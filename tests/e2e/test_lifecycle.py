import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from queue import SimpleQueue

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness.policies import allow, budget, policy, save
from harness.postgres import PASSWORD
from harness.sidecars import TOKEN, SidecarProcess, run_pdp, write_setup
from harness.waiting import eventually, free_port
from pdp.client import Client, Tls, Unavailable
from pdp.engine.decision_log import MAX_QUEUED
from pdp.server.addresses import host_and_port
from pdp.v1 import decision_pb2 as pb
from tests.support.certificates import Authority

QUESTION = pb.Question(allows={"caller": {"team": "ml"}, "model": "small"})
# The promise is 5 s after the drain. This leaves room for a loaded machine, and still catches grpcio's own waits.
EXIT_SECONDS = 15


@pytest.fixture
def piped(tmp_path):
    """A sidecar whose decision log is its standard output, which is a pipe."""
    sidecar = SidecarProcess(write_setup(tmp_path), "--decision-log", "-", stdout=subprocess.PIPE)
    with sidecar.process.stdout:
        yield sidecar
        sidecar.stop()


def test_sigterm_turns_not_ready_keeps_answering_and_exits_with_streams_open(spawn):
    sidecar, questions = spawn(flags=["--drain-seconds", 4]), SimpleQueue()
    stream = sidecar.decisions.DecideStream(iter(questions.get, None))
    watch = health_pb2_grpc.HealthStub(sidecar.channel).Watch(health_pb2.HealthCheckRequest(), timeout=60)
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    silent = [socket.create_connection(host_and_port(at)) for at in (sidecar.address, sidecar.http_address)]

    sidecar.process.terminate()

    assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
    assert (sidecar.http("/readyz")[0], sidecar.http("/healthz")[0]) == (503, 200)
    assert sidecar.client.allows(team="ml", model="small")
    questions.put(pb.DecideStreamRequest(question=QUESTION))
    assert next(stream).answer.allows.allowed
    assert sidecar.process.wait(4 + EXIT_SECONDS) == 0
    with pytest.raises(grpc.RpcError):
        next(stream)
    questions.put(None)
    for connection in silent:
        connection.close()
    assert "Traceback" not in sidecar.log_file.read_text()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_stopping_flushes_usage_and_the_decision_log_and_removes_the_socket(spawn, start, tmp_path, number):
    policies, database = [policy("ml", budget(1000), team="ml")], f"sqlite:///{tmp_path}/shared.db"
    sidecar = spawn(policies, database=database, decisionLog="decisions", listen="unix:s")
    with sidecar.client.metered(team="ml", model="small") as usage:
        usage.micro_usd = 1234
    sidecar.process.send_signal(number)
    assert sidecar.process.wait(EXIT_SECONDS) == 0
    logged = map(json.loads, (sidecar.folder / "decisions").read_text().splitlines())
    assert [entry["method"] for entry in logged] == ["Admit", "Settle"]
    assert not (sidecar.folder / "s").exists()
    assert start(policies, database=database).client.team_usage(team="ml").month_micro_usd == 1234


def test_a_frozen_database_does_not_keep_the_process_from_exiting(spawn, postgres_server):
    database = postgres_server().create_database()
    sidecar = spawn([policy("ml", budget(1000), team="ml")], database=database.url(), ttl=0.2)
    with sidecar.client.metered(team="ml", model="small") as usage, database.server.frozen():
        sidecar.client.settle(ticket=usage.admission.ticket, micro_usd=5)
        sidecar.process.terminate()
        assert sidecar.process.wait(EXIT_SECONDS) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets kill choose a thread")
def test_sigterm_is_heard_whichever_thread_the_kernel_gives_it_to(spawn):
    sidecar = spawn()
    assert sidecar.client.allows(team="ml", model="small")
    threads = [thread.id for thread in psutil.Process(sidecar.process.pid).threads()]
    os.kill(threads[1], signal.SIGTERM)
    assert sidecar.process.wait(EXIT_SECONDS) == 0


def test_sighup_reloads_and_does_not_end_the_process(spawn):
    sidecar = spawn()
    save(sidecar.folder / "policies/p.yaml", policy("ml", allow("large"), team="ml"))
    for _ in range(3):
        sidecar.process.send_signal(signal.SIGHUP)
    eventually(lambda: sidecar.client.allows(team="ml", model="large"))
    assert sidecar.stop() == 0


def test_a_sidecar_starts_again_on_the_socket_of_one_that_was_killed(spawn, tmp_path):
    address = f"unix:{tmp_path}/s"
    first = spawn(listen=address)
    refused = run_pdp("serve", "--config", first.folder / "pdp.yaml")
    assert refused.returncode == 2 and f"cannot listen on {address}: Address already in use" in refused.stderr
    assert first.client.allows(team="ml", model="small")
    first.process.kill()
    first.process.wait()
    assert os.path.exists(tmp_path / "s")
    assert spawn(listen=address).client.allows(team="ml", model="small")


def test_the_log_is_json_lines_with_no_secret(spawn, tmp_path):
    authority = Authority(tmp_path)
    url = f"postgresql://pdp:{PASSWORD}@127.0.0.1:{free_port()}/pdp"
    files = {**authority.issue("server"), "clientCa": authority.ca}
    sidecar = spawn(database=url, ttl=0.1, tls=files, env={"GRPC_VERBOSITY": "ERROR"})  # As in the image.
    for tls in (None, Tls(authority.ca)):
        with closing(Client(sidecar.address, tls=tls)) as client, pytest.raises(Unavailable):
            client.status()
    (sidecar.folder / "policies/p.yaml").write_text("kind: [")
    eventually(lambda: sidecar.healthz()["files"]["error"])
    sidecar.stop()

    text = sidecar.log_file.read_text()
    entries = [json.loads(line) for line in text.splitlines()]
    assert all(entry.keys() >= {"time", "level", "message"} for entry in entries)
    assert [entry["source"] for entry in entries if entry["level"] == "error" and "source" in entry] == [
        "database",
        "metering",
        "files",
    ]
    assert PASSWORD not in text and TOKEN not in text


def test_standard_output_holds_the_decision_log_and_nothing_else(piped):
    piped.client.allows(team="ml", model="large")
    assert piped.stop() == 0
    assert json.loads(piped.process.stdout.read())["reason"] == "policy_denies"


def test_a_reader_that_stalls_holds_up_neither_decisions_nor_the_exit(piped):
    for _ in range(MAX_QUEUED // 1000 + 3):
        assert (
            len(piped.decisions.Decide(pb.DecideRequest(questions=[QUESTION] * 1000), timeout=30).answers) == 1000
        )
    assert float(piped.http("/metrics")[1].partition("\npdp_decision_log_dropped_total ")[2].split()[0]) > 0
    piped.process.terminate()
    assert piped.process.wait(EXIT_SECONDS) == 0


def test_a_reader_that_has_gone_does_not_end_the_process(piped):
    piped.process.stdout.close()
    assert piped.client.allows(team="ml", model="small")
    eventually(lambda: "pdp_decision_log_dropped_total 1.0" in piped.http("/metrics")[1])
    assert piped.stop() == 0


def test_a_first_boot_on_sqlite_holds_neither_alembic_nor_postgresql_in_memory(spawn):
    sidecar = spawn(env={"PYTHONPROFILEIMPORTTIME": "1"})

    imported = {line.rpartition("|")[2].strip() for line in sidecar.log_file.read_text().splitlines()}

    assert sidecar.healthz()["database"]["error"] == ""
    assert "sqlalchemy" in imported
    assert not imported & {"alembic", "psycopg", "sqlalchemy.dialects.postgresql", "rich", "pdp.client"}
