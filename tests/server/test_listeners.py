import os
import socket
import stat
from queue import SimpleQueue

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness.sidecars import status
from harness.waiting import eventually
from pdp.client import Client
from pdp.core.errors import Invalid
from pdp.server import addresses, limits
from pdp.v1 import admin_pb2, decision_pb2
from tests.support.certificates import Authority

ASK = decision_pb2.AllowsRequest(caller={"team": "ml"}, model="small")


@pytest.mark.parametrize(
    ("key", "taken"), [("listen", "address"), ("adminListen", "admin_address"), ("httpListen", "http_address")]
)
def test_a_port_that_another_sidecar_has_fails_boot(start, key, taken):
    first = start()
    with pytest.raises(Invalid, match=f"cannot listen on {getattr(first, taken)}: Address already in use"):
        start(**{key: getattr(first, taken)})
    assert first.client.allows(team="ml", model="small")


def test_a_port_is_not_shared_even_with_a_server_that_offers_to(start):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other, pytest.raises(Invalid, match="in use"):
        start(listen=f"localhost:{other.getsockname()[1]}")


@pytest.mark.parametrize("name", ["s", "a b", "a%20b", "é"])
def test_a_live_socket_fails_boot_and_stays_with_its_owner(start, tmp_path, name):
    first = start(listen=f"unix:{tmp_path}/{name}")
    with pytest.raises(Invalid, match=f"cannot listen on {first.address}: Address already in use"):
        start(listen=first.address)
    assert first.client.allows(team="ml", model="small")


def test_the_admin_listener_cannot_take_the_decision_socket(start):
    with pytest.raises(Invalid, match="in use"):
        start(listen="unix:s", adminListen="unix:s")


def test_a_socket_file_left_by_a_crash_is_replaced(start, tmp_path):
    with socket.socket(socket.AF_UNIX) as crashed:
        crashed.bind(f"{tmp_path}/s")
    assert start(listen=f"unix://{tmp_path}/s").client.allows(team="ml", model="small")


def test_a_socket_path_that_cannot_be_used_is_named_and_left_alone(start, tmp_path):
    (tmp_path / "notes").write_text("keep")
    for path, cause in [("notes", "not a socket"), ("absent/s", "No such file"), ("s" * 120, "too long")]:
        with pytest.raises(Invalid, match=f"{path}: .*{cause}"):
            start(listen=f"unix:{tmp_path}/{path}")
    assert (tmp_path / "notes").read_text() == "keep"


@pytest.mark.parametrize(
    ("config", "mode"), [({}, 0o660), ({"socketMode": "0600"}, 0o600), ({"socketMode": "666"}, 0o666)]
)
def test_sockets_get_their_mode_and_nothing_else_does(start, config, mode):
    os.umask(before := os.umask(0o022))
    sidecar = start(listen="unix:d", adminListen="unix:a", **config)
    assert [stat.S_IMODE((sidecar.folder / name).stat().st_mode) for name in "da"] == [mode, mode]
    assert os.umask(before) == before


def test_every_address_in_listen_is_served(start):
    sidecar = start(listen=["127.0.0.1:0", "unix:s", "127.0.0.2:0"])
    assert len(sidecar.app.decisions.addresses) == 3
    for address in sidecar.app.decisions.addresses:
        with Client(address, timeout=30) as client:
            assert client.allows(team="ml", model="small")


@pytest.mark.parametrize("key", ["listen", "adminListen"])
@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1", "localhost.example", "0"])
def test_off_loopback_needs_tls_or_insecure(start, tmp_path, monkeypatch, key, host):
    def stop_short_of_binding(address):
        if not address.startswith("127."):
            raise OSError("would have bound")
        return []

    monkeypatch.setattr(addresses, "open_sockets", stop_short_of_binding)
    with pytest.raises(Invalid, match=r"is not on loopback: .*--tls-cert.*--insecure"):
        start(**{key: f"{host}:0"})
    for permission in ({"insecure": True}, {"tls": Authority(tmp_path).issue("server")}):
        with pytest.raises(Invalid, match="would have bound"):
            start(**{key: f"{host}:0"}, **permission)


def test_a_request_past_4_mib_is_refused_on_both_listeners(start):
    sidecar, limit = start(), 4 * 1024 * 1024
    with status("INVALID_ARGUMENT", "255"):
        sidecar.decisions.Allows(decision_pb2.AllowsRequest(caller={"team": "ml"}, model="m" * (limit - 20)))
    with status("RESOURCE_EXHAUSTED", str(limit)):
        sidecar.decisions.Allows(decision_pb2.AllowsRequest(model="m" * limit))
    with status("RESOURCE_EXHAUSTED", str(limit)):
        sidecar.admin.GetTeam(admin_pb2.GetTeamRequest(name="t" * limit))
    assert sidecar.decisions.Allows(ASK).allowed


def test_bytes_that_are_no_request_are_an_invalid_argument(start, caplog):
    sidecar = start()
    with status("INVALID_ARGUMENT", "not a valid protobuf"):
        sidecar.channel.unary_unary("/pdp.v1.DecisionService/Allows")(b"\xff\xff")
    with status("INVALID_ARGUMENT", "not a valid protobuf"):
        next(sidecar.channel.stream_stream("/pdp.v1.DecisionService/DecideStream")(iter([b"\xff\xff"])))
    assert not [record for record in caplog.records if record.exc_info]


def test_streams_are_bounded_and_never_hold_up_other_calls(start):
    sidecar, hold = start(), SimpleQueue()

    def questions():
        yield decision_pb2.DecideStreamRequest(question={"allows": ASK})
        hold.put(hold.get())

    def opened():
        stream = sidecar.decisions.DecideStream(questions(), timeout=120)
        assert next(stream).answer.allows.allowed
        return stream

    def has_room():
        try:
            return opened()
        except grpc.RpcError:
            return None

    try:
        streams = [opened() for _ in range(limits.MAX_STREAMS)]
        with status("RESOURCE_EXHAUSTED", "limit of 256 concurrent streams"):
            opened()
        assert sidecar.decisions.Allows(ASK, timeout=30).allowed
        assert sidecar.client.admit(team="ml", model="small")
        streams.pop().cancel()
        eventually(has_room)
    finally:
        hold.put(None)


def test_a_burst_within_the_limit_is_answered_in_full(start):
    decisions = start().decisions
    calls = [decisions.Allows.future(ASK, timeout=120) for _ in range(limits.MAX_CALLS - 100)]
    assert {call.code() for call in calls} == {grpc.StatusCode.OK}


def test_a_call_past_the_limit_of_concurrent_calls_is_refused(start, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CALLS", 2)
    sidecar, watch = start(), health_pb2.HealthCheckRequest()
    streams = [health_pb2_grpc.HealthStub(sidecar.channel).Watch(watch) for _ in range(2)]
    assert all(next(stream).status for stream in streams)
    with status("RESOURCE_EXHAUSTED", "Concurrent RPC limit"):
        sidecar.decisions.Allows(ASK, timeout=30)
