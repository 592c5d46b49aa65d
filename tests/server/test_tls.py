import shutil
from codecs import BOM_UTF8
from pathlib import Path

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness.sidecars import run_pdp, write_setup
from pdp.client import Client, Tls
from pdp.client.channel import open_channel
from pdp.core.errors import Invalid
from tests.support.certificates import Authority


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def stranger(tmp_path):
    return Authority(tmp_path, "stranger")


def accepted(sidecar, tls):
    """Whether a new connection is answered. Both listeners must agree."""

    def answers(address):
        with open_channel(address, tls) as channel:
            try:
                return bool(health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30))
            except grpc.RpcError as failure:
                assert failure.code() is grpc.StatusCode.UNAVAILABLE
                return False

    [outcome] = {answers(sidecar.address), answers(sidecar.admin_address)}
    return outcome


def test_both_listeners_need_tls_once_a_certificate_is_set(start, authority, stranger):
    sidecar = start(tls=authority.issue("server"))
    assert accepted(sidecar, Tls(authority.ca))
    assert not accepted(sidecar, None)
    assert not accepted(sidecar, Tls(stranger.ca))
    assert not accepted(sidecar, Tls(authority.ca, server_name="other.example"))


def test_a_client_ca_makes_a_client_certificate_necessary(start, authority, stranger):
    sidecar = start(tls={**authority.issue("server"), "clientCa": authority.ca})
    assert accepted(sidecar, Tls(authority.ca, **authority.issue("gateway")))
    assert not accepted(sidecar, Tls(authority.ca))
    assert not accepted(sidecar, Tls(authority.ca, **stranger.issue("intruder")))


def test_tls_covers_unix_sockets_too(start, authority):
    sidecar = start(tls=authority.issue("server"), listen="unix:d", adminListen="unix:a")
    assert accepted(sidecar, Tls(authority.ca))
    assert not accepted(sidecar, None)


def test_files_saved_on_windows_work(start, authority):
    files = authority.issue("server")
    for file in map(Path, [*files.values(), authority.ca]):
        file.write_bytes(BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    assert accepted(start(tls={**files, "clientCa": authority.ca}), Tls(authority.ca, **files))


def test_the_cli_speaks_mutual_tls_to_both_listeners(start, authority):
    server = authority.issue("server", hosts=[x509.DNSName("pdp.example")])
    sidecar = start(tls={**server, "clientCa": authority.ca})
    mine = authority.issue("operator")
    trust = ["--tls-ca", authority.ca, "--tls-server-name", "pdp.example"]
    mutual = [*trust, "--tls-cert", mine["cert"], "--tls-key", mine["key"]]

    assert sidecar.healthz()["snapshot"] in run_pdp("status", "--server", sidecar.address, *mutual).stdout
    assert sidecar.cli("caps", "set", "--five-hour", "80", *mutual).returncode == 0
    assert "5h=80%" in sidecar.healthz()["usage_cap"]
    anonymous = sidecar.cli("caps", "set", "--five-hour", "10", *trust)
    assert anonymous.returncode == 1 and "cannot reach a sidecar" in anonymous.stderr
    mismatched = sidecar.cli("caps", *trust, "--tls-cert", mine["cert"], "--tls-key", server["key"])
    assert mismatched.returncode == 1 and "server.key does not match" in mismatched.stderr


def _emptied(file):
    Path(file).write_text("")


BREAKAGES = {
    "server.crt cannot be read": lambda authority, files: Path(files["cert"]).unlink(),
    "server.key cannot be read": lambda authority, files: Path(files["key"]).unlink(),
    "clients.crt cannot be read": lambda authority, files: Path(files["clientCa"]).unlink(),
    "server.crt is not a certificate": lambda authority, files: shutil.copy(files["key"], files["cert"]),
    "clients.crt is not a certificate": lambda authority, files: _emptied(files["clientCa"]),
    "server.key is not a usable": lambda authority, files: _emptied(files["key"]),
    "unencrypted private key": lambda authority, files: authority.issue(
        "server", encryption=BestAvailableEncryption(b"secret")
    ),
    "server.key does not match .*server.crt": lambda authority, files: shutil.copy(
        authority.issue("other")["key"], files["key"]
    ),
    "server.crt has expired": lambda authority, files: authority.issue("server", days=(-2, -1)),
    "server.crt is not valid yet": lambda authority, files: authority.issue("server", days=(1, 2)),
}


@pytest.mark.parametrize("complaint", BREAKAGES)
def test_a_bad_file_leaves_the_old_certificate_serving_and_fails_boot_by_name(
    start, authority, tmp_path, caplog, complaint
):
    clients = Authority(tmp_path, "clients")
    files = {**authority.issue("server"), "clientCa": clients.ca}
    sidecar, gateway = start(tls=files), Tls(authority.ca, **clients.issue("gateway"))

    BREAKAGES[complaint](authority, files)

    assert accepted(sidecar, gateway)
    assert not accepted(sidecar, Tls(authority.ca))
    with pytest.raises(Invalid, match=complaint) as refusal:
        start(tls=files)
    logged = [record.getMessage() for record in caplog.records if record.name == "pdp.server.tls"]
    assert logged == [f"the old TLS certificate keeps serving: {refusal.value}"]


@pytest.mark.parametrize("flag", ["--tls-cert", "--tls-key", "--tls-client-ca"])
def test_half_a_tls_setup_never_serves_plain_text(tmp_path, authority, flag):
    result = run_pdp("serve", "--config", write_setup(tmp_path), flag, authority.ca)
    assert result.returncode == 2 and "needs both --tls-cert and --tls-key" in result.stderr


def test_a_rotated_certificate_is_served_and_open_connections_go_on(start, authority, stranger):
    sidecar = start(tls=authority.issue("server"))
    with Client(sidecar.address, tls=Tls(authority.ca), timeout=30) as connected:
        assert connected.allows(team="ml", model="small")
        stranger.issue("server")
        assert accepted(sidecar, Tls(stranger.ca))
        assert not accepted(sidecar, Tls(authority.ca))
        assert connected.allows(team="ml", model="small")


def test_a_rotated_client_ca_shuts_the_old_clients_out(start, authority, tmp_path):
    old = Authority(tmp_path, "clients")
    sidecar = start(tls={**authority.issue("server"), "clientCa": old.ca})
    before = Tls(authority.ca, **old.issue("before"))
    assert accepted(sidecar, before)
    new = Authority(tmp_path, "clients")
    assert accepted(sidecar, Tls(authority.ca, **new.issue("after")))
    assert not accepted(sidecar, before)
