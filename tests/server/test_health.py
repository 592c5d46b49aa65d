import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness.postgres import PASSWORD
from harness.programs import program
from harness.sidecars import TOKEN, status
from harness.waiting import eventually, free_port
from pdp.client import Client
from pdp.server import http
from pdp.server.addresses import host_and_port

SERVICES = ["", *(f"pdp.v1.{name}Service" for name in ("Decision", "Meter", "Project", "Admin"))]
WITHOUT_THE_DATABASE = ["", "pdp.v1.DecisionService"]
Status = health_pb2.HealthCheckResponse


def serving(sidecar):
    health = health_pb2_grpc.HealthStub(sidecar.channel)
    answers = {name: health.Check(health_pb2.HealthCheckRequest(service=name), timeout=30) for name in SERVICES}
    assert (sidecar.http("/readyz")[0], sidecar.http("/healthz")[0]) == (
        200 if answers[""].status == Status.SERVING else 503,
        200,
    )
    return [name for name, answer in answers.items() if answer.status == Status.SERVING]


def watch(sidecar, service):
    request = health_pb2.HealthCheckRequest(service=service)
    return health_pb2_grpc.HealthStub(sidecar.channel).Watch(request, timeout=60)


def test_healthz_says_what_is_in_force_and_how_fresh_it_is(start, clock):
    sidecar = start(env={"PDP_USAGE_CAP_5H_PCT": "85"}, clock=clock)
    clock.advance(7)
    report = sidecar.healthz()
    assert report.pop("snapshot") == sidecar.client.status().snapshot
    assert report == {
        "ready": True,
        "policies": 1,
        "usage_cap": "5h=85%/soft week=off",
        "usage_cap_source": sidecar.client.status().caps.source,
        "serving_revision": 0,
        "warnings": [],
        "files": {"age_seconds": 7, "error": ""},
        "database": {"age_seconds": 7, "error": ""},
        "metering": {"age_seconds": 7, "error": ""},
    }
    assert serving(sidecar) == SERVICES
    assert sidecar.http("/readyz?verbose")[0] == 200
    assert sidecar.http("/")[0] == 404


def test_a_refused_reload_is_shown_and_leaves_the_sidecar_ready(start):
    sidecar = start()
    (sidecar.folder / "policies/p.yaml").write_text("kind: [")
    assert "p.yaml" in eventually(lambda: sidecar.healthz()["files"]["error"])
    assert serving(sidecar) == SERVICES


@pytest.mark.parametrize(("required", "expected"), [(False, WITHOUT_THE_DATABASE), (True, [])])
def test_an_unreachable_database_holds_readiness_only_if_required(start, required, expected):
    sidecar = start(database=f"postgresql://pdp:{PASSWORD}@127.0.0.1:{free_port()}/pdp", requireDatabase=required)
    assert serving(sidecar) == expected
    database = sidecar.healthz()["database"]
    assert database["age_seconds"] is None and database["error"]
    shown = sidecar.http("/healthz")[1] + sidecar.http("/metrics")[1]
    assert PASSWORD not in shown and TOKEN not in shown


def test_a_broken_contract_holds_readiness_but_never_takes_it_back(start, postgres_server):
    database = postgres_server().create_database(migrated=False)
    sidecar = start(database=database.url(), requireDatabase=False)
    overall, metering = watch(sidecar, ""), watch(sidecar, "pdp.v1.MeterService")
    assert serving(sidecar) == []
    assert next(overall).status == next(metering).status == Status.NOT_SERVING

    database.migrate()
    sidecar.app.refresh()
    assert serving(sidecar) == SERVICES
    assert next(overall).status == next(metering).status == Status.SERVING

    database.sql("ALTER TABLE teams RENAME TO gone")
    for _ in range(2):  # The failed read, then the contract check that follows it.
        sidecar.app.refresh()
        assert serving(sidecar) == WITHOUT_THE_DATABASE
    assert next(metering).status == Status.NOT_SERVING

    database.sql("ALTER TABLE gone RENAME TO teams")
    sidecar.app.refresh()
    assert serving(sidecar) == SERVICES


def test_once_ready_even_a_required_database_may_go_away(start, postgres_server):
    database = postgres_server().create_database()
    sidecar = start(database=database.url(), requireDatabase=True)
    with database.server.stopped():
        sidecar.app.refresh()
        assert serving(sidecar) == WITHOUT_THE_DATABASE


def test_unknown_services_are_unknown_and_are_not_remembered(start):
    sidecar = start()
    with status("NOT_FOUND"):
        health_pb2_grpc.HealthStub(sidecar.channel).Check(health_pb2.HealthCheckRequest(service="nope"))
    assert {next(watch(sidecar, f"nope{number}")).status for number in range(5)} == {Status.SERVICE_UNKNOWN}
    assert len(sidecar.app.health.servicer._send_response_callbacks) == 1


def test_watches_are_bounded_and_checks_go_on(start):
    sidecar = start()
    watches = [watch(sidecar, "") for _ in range(64)]
    assert {next(stream).status for stream in watches} == {Status.SERVING}
    with status("RESOURCE_EXHAUSTED", "limit of 64"):
        next(watch(sidecar, ""))
    assert serving(sidecar) == SERVICES


def test_idle_and_garbled_http_clients_do_not_stop_the_probes(start, capfd):
    sidecar = start()
    connections = [socket.create_connection(host_and_port(sidecar.http_address)) for _ in range(20)]
    connections[0].sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
    assert sidecar.http("/readyz")[0] == 200
    for connection in connections:
        connection.close()
    assert sidecar.http("/readyz")[0] == 200
    assert "Traceback" not in capfd.readouterr().err


def test_grpcurl_needs_no_proto_files(start):
    sidecar = start()

    def grpcurl(*arguments):
        return subprocess.check_output([program("grpcurl"), "-plaintext", *arguments], text=True, timeout=60)

    assert [name for name in grpcurl(sidecar.address, "list").split() if name in SERVICES] == SERVICES[1:4]
    assert [name for name in grpcurl(sidecar.admin_address, "list").split() if name in SERVICES] == SERVICES[4:]
    assert "SERVING" in grpcurl(sidecar.admin_address, "grpc.health.v1.Health/Check")
    question = json.dumps({"caller": {"team": "ml"}, "model": "small"})
    assert json.loads(grpcurl("-d", question, sidecar.address, "pdp.v1.DecisionService/Allows"))["allowed"]


def test_a_call_under_way_when_the_sidecar_stops_is_answered(start, monkeypatch):
    sidecar, entered = start(), Event()
    admit, listener = sidecar.app.state.meter.admit, sidecar.app.decisions
    stop, stopping = listener.stop, Event()

    def slow_admit(*arguments):
        entered.set()
        stopping.wait(30)
        return admit(*arguments)

    monkeypatch.setattr(sidecar.app.state.meter, "admit", slow_admit)
    monkeypatch.setattr(listener, "stop", lambda: (stop(), stopping.set())[0])
    with ThreadPoolExecutor() as pool, Client(sidecar.address, timeout=30) as client:
        call = pool.submit(client.admit, team="ml", model="small")
        assert entered.wait(30)
        sidecar.stop()
        assert call.result()


def test_http_connections_are_bounded(start, monkeypatch):
    monkeypatch.setattr(http, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(http._Handler, "timeout", 60)
    sidecar = start()
    first, second, third = (socket.create_connection(host_and_port(sidecar.http_address), 30) for _ in range(3))
    with first, second, third:
        assert third.recv(1) == b""
        second.sendall(b"HEAD /readyz HTTP/1.0\r\n\r\n")
        assert second.makefile().readline() == "HTTP/1.0 200 OK\n"
