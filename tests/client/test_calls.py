import asyncio
import socket
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import grpc
import pytest

from harness.policies import allow, policy, rate
from harness.waiting import eventually, free_port
from pdp.client import AsyncClient, BadTlsFile, Error, Reading, Tls, Unavailable
from tests.support.certificates import Authority

EVERY_CALL = {
    "allows": {"team": "ml", "model": "small"},
    "filter_models": {"team": "ml", "models": ["small"]},
    "team_limits": {"team": "ml"},
    "usage_cap": {},
    "status": {},
    "authorize": {"project": "default", "subject": "user:kim", "permission": "run.start"},
    "admit": {"team": "ml", "model": "small"},
    "settle": {"ticket": "t"},
    "extend": {"ticket": "t"},
    "correct": {"reference": "r"},
    "standing": {"team": "ml"},
    "team_usage": {"team": "ml"},
}


def answers(client):
    with suppress(Unavailable):
        return client.allows(team="ml", model="small")


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:s"])
def test_model_access_is_true_only_when_allowed(start, connect, listen):
    client = connect(start(listen=listen, models={"small": {"aliases": ["s"]}}).address)
    allowed, denied = client.allows(team="ml", model="s"), client.allows(team="ml", model="large", explain=True)
    assert allowed and (allowed.reason, allowed.model) == ("policy_allows", "small")
    assert not denied and denied.reason == "policy_denies"
    assert [(step.rule, step.allows) for step in denied.trace] == [(denied.denied_by, False)]
    assert client.allows(team="ml", model="small", key_allow=["large"]).reason == "key_denies"
    assert client.filter_models(team="ml", models=["large", "small"]) == ["small"]
    assert client.status().snapshot == allowed.snapshot
    with pytest.raises(TypeError, match="not one string"):
        client.allows(team="ml", model="small", key_allow="large-*")


def test_limits_caps_and_admissions_are_false_when_they_refuse(start, connect):
    sidecar = start([policy("ml", allow("small"), rate(rpm=1), team="ml")], env={"PDP_USAGE_CAP_WEEK_PCT": "80"})
    client = connect(sidecar.address)
    limits = client.team_limits(team="ml")
    assert limits.rpm.value == 1 and not limits.HasField("tpm")

    assert client.admit(team="ml", model="small")
    refusal = client.admit(team="ml", model="small")
    assert not refusal and (refusal.reason, refusal.http_status) == ("rate_limited", 429)
    assert 0 < refusal.retry_after <= 61

    resets_at = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)
    reading = Reading(window="seven_day", utilization=0.9, resets_at=resets_at)
    assert not client.usage_cap(credential="main", readings=[reading], dry_run=True)
    assert client.usage_cap(credential="main")
    capped = client.usage_cap(credential="main", readings=[reading])
    assert not capped and (capped.stop, capped.window, capped.retry_at) == (True, "seven_day", resets_at)


def test_an_authorization_is_true_only_for_allow(start, connect):
    sidecar = start()
    client = connect(sidecar.address)
    for kind in ("USER", "AGENT"):
        grant = ["roles", "grant", "default", f"{kind.lower()}:kim", "operator"]
        assert sidecar.cli(*grant).returncode == 0
    outcomes = [
        client.authorize(project="default", subject=subject, permission="run.start")
        for subject in ("user:kim", "agent:kim", "user:lee")
    ]
    assert [(bool(outcome), outcome.effect) for outcome in outcomes] == [
        (True, "allow"),
        (False, "require_approval"),
        (False, "deny"),
    ]
    with pytest.raises(Error, match="INVALID_ARGUMENT") as refusal:
        client.authorize(project="default", subject="kim", permission="run.start")
    assert not isinstance(refusal.value, Unavailable)


def test_every_call_raises_when_the_sidecar_is_unreachable(connect, tmp_path):
    for address in (f"127.0.0.1:{free_port()}", f"unix:{tmp_path}/absent"):
        client = connect(address)
        for name, arguments in EVERY_CALL.items():
            with pytest.raises(Unavailable):
                getattr(client, name)(**arguments)
        with pytest.raises(Unavailable), client.metered(team="ml", model="small"):
            pytest.fail("the block ran")


def test_a_sidecar_that_never_answers_meets_the_default_deadline(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unavailable) as failure:
        connect(f"127.0.0.1:{silent.getsockname()[1]}", timeout=None).allows(team="ml", model="small")
    assert failure.value.code is grpc.StatusCode.DEADLINE_EXCEEDED


def test_a_client_outlives_a_restart_of_its_sidecar(start, connect, tmp_path):
    address = f"unix:{tmp_path}/s"
    client = connect(address)
    for _ in range(2):
        assert answers(client) is None
        sidecar = start(listen=address)
        eventually(lambda: answers(client))
        sidecar.stop()


def test_a_proxy_in_the_environment_is_not_used(start, connect, monkeypatch):
    monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_grpc_proxy", "")
    assert answers(connect(start().address))


def test_a_client_follows_its_own_rotated_certificate(start, connect, tmp_path):
    authority = Authority(tmp_path)
    sidecar = start(tls={**authority.issue("server"), "clientCa": authority.ca})
    client = connect(sidecar.address, tls=Tls(authority.ca, **Authority(tmp_path, "retired").issue("gateway")))
    assert answers(client) is None
    authority.issue("gateway")
    eventually(lambda: answers(client))


def test_a_bad_tls_file_is_named_when_the_client_is_made(connect, tmp_path):
    authority, address = Authority(tmp_path), f"unix:{tmp_path}/s"
    one, other = authority.issue("one"), authority.issue("other")
    for tls, complaint in [
        (Tls(tmp_path / "absent.crt"), "absent.crt cannot be read"),
        (Tls(one["key"]), "one.key is not a certificate"),
        (Tls(authority.ca, one["cert"], other["key"]), "other.key does not match"),
        (Tls(authority.ca, **authority.issue("old", days=(-2, -1))), "old.crt has expired"),
    ]:
        with pytest.raises(BadTlsFile, match=complaint):
            connect(address, tls=tls)
    with pytest.raises(ValueError, match="both cert and key"):
        Tls(cert=one["cert"])


def test_a_forgotten_await_never_reads_as_allowed(tmp_path):
    with pytest.raises(TypeError, match="until it is awaited"):
        bool(AsyncClient(f"unix:{tmp_path}/s").allows(team="ml", model="large"))


def test_one_async_client_serves_many_event_loops_and_tasks(start):
    client = AsyncClient(start().address, timeout=30)

    async def both():
        task = asyncio.create_task(client.allows(team="ml", model="small"))
        return await asyncio.gather(task, client.allows(team="ml", model="large"))

    for _ in range(2):
        assert [bool(decision) for decision in asyncio.run(both())] == [True, False]
        assert asyncio.run(client.allows(team="ml", model="small"))
