"""AsyncClient with `local`, which calls the local listener from the event loop."""

import asyncio
import socket
import time
from threading import Thread

import grpc
import pytest

from harness.policies import allow, budget, policy
from harness.waiting import eventually
from pdp.client import AsyncClient, Error, Tls, Unavailable, local

POLICIES = [policy("ml", allow("small"), budget(10**6), team="ml")]
REQUEST = {"team": "ml", "model": "small", "tokens": 100, "micro_usd": 5000}


@pytest.fixture
def restart(start, tmp_path):
    kept = {"database": f"sqlite:///{tmp_path}/db", "stateDir": str(tmp_path / "state")}
    return lambda: start(POLICIES, localListen=f"unix:{tmp_path}/s", **kept)


@pytest.fixture
def sidecar(restart):
    return restart()


@pytest.fixture
def client(sidecar):
    yield (client := AsyncClient(sidecar.local_address, timeout=30, local=True))
    asyncio.run(client.close())


@pytest.fixture
def listening():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server, f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize("address", ["127.0.0.1:0", "localhost:0"])
def test_a_call_is_admitted_and_settled_without_grpc(start, address):
    async def call(address):
        async with AsyncClient(address, timeout=30, local=True) as client:
            ticket = (await client.admit(**REQUEST)).ticket
            charges = [await client.settle(ticket=ticket, tokens=7, micro_usd=9) for _ in range(2)]
            return charges, (await client.admit(team="ml", model="large")).http_status, dict(client._channels)

    assert asyncio.run(call(start(POLICIES, localListen=address).local_address)) == ([9, None], 403, {})


def test_an_error_is_the_one_that_grpc_gives(sidecar, client):
    for name, arguments in ("allows", {"model": "small"}), ("settle", {"ticket": "unknown"}):
        with pytest.raises(Error) as expected:
            getattr(sidecar.client, name)(**arguments)
        with pytest.raises(Error) as raised:
            asyncio.run(getattr(client, name)(**arguments))
        assert (str(raised.value), raised.value.retrying) == (str(expected.value), False)


def test_many_calls_at_once_and_a_large_one_each_get_their_own_answer(client):
    async def ask():
        decisions = await asyncio.gather(*(client.allows(team="ml", model=f"m{each}") for each in range(50)))
        usable = await client.filter_models(team="ml", models=["small", *(f"{each:0100}" for each in range(200))])
        return [decision.model for decision in decisions], list(usable)

    assert asyncio.run(ask()) == ([f"m{each}" for each in range(50)], ["small"])
    [sockets] = client._sockets.values()
    assert len(sockets._idle) == local.MOST_SOCKETS


def test_the_first_call_after_a_restart_is_answered(sidecar, client, restart):
    assert asyncio.run(client.allows(team="ml", model="small"))
    sidecar.stop()
    restart()
    assert asyncio.run(client.allows(team="ml", model="small"))


def test_usage_that_was_not_answered_arrives_when_the_sidecar_is_back(sidecar, client, restart):
    ticket = asyncio.run(client.admit(**REQUEST)).ticket
    sidecar.stop()
    with pytest.raises(Unavailable) as raised:
        asyncio.run(client.settle(ticket=ticket, tokens=7, micro_usd=9))
    assert raised.value.retrying
    reader = restart().client
    eventually(lambda: reader.standing(team="ml").limits[0].used == 9)


def test_a_settle_that_is_cancelled_before_it_is_sent_arrives(sidecar, client):
    async def cancel(ticket):
        settling = asyncio.ensure_future(client.settle(ticket=ticket, tokens=7, micro_usd=9))
        await asyncio.sleep(0)
        settling.cancel()
        await asyncio.wait([settling])
        await client.close()

    asyncio.run(cancel(sidecar.client.admit(**REQUEST).ticket))
    assert sidecar.client.standing(team="ml").limits[0].used == 9


def test_a_cancelled_call_leaves_its_answer_to_no_other(client):
    async def ask():
        await client.status()
        first = asyncio.ensure_future(client.allows(team="ml", model="small"))
        await asyncio.sleep(0)
        first.cancel()
        await asyncio.wait([first])
        return await client.allows(team="ml", model="large")

    assert not asyncio.run(ask())


def test_an_answer_that_came_while_the_loop_was_held_up_is_taken(sidecar, client):
    async def ask():
        await client.status()
        client._timeout = 0.05
        admitting = asyncio.ensure_future(client.admit(**REQUEST))
        await asyncio.sleep(0)
        eventually(lambda: sidecar.app.state.meter.open_tickets == 2)
        time.sleep(0.3)
        return await admitting

    assert sidecar.client.admit(**REQUEST) and asyncio.run(ask())


def test_a_listener_that_is_silent_is_given_up_on(listening):
    with pytest.raises(Unavailable) as raised:
        asyncio.run(AsyncClient(listening[1], timeout=0.05, local=True).status())
    assert raised.value.code is grpc.StatusCode.DEADLINE_EXCEEDED


def test_the_other_listener_is_named_as_a_mistake_and_not_as_an_outage(sidecar):
    for _ in range(20):
        with pytest.raises(Error, match="is not a sidecar's local listener") as raised:
            asyncio.run(AsyncClient(sidecar.address, timeout=30, local=True).status())
        assert not isinstance(raised.value, Unavailable)


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 404 Not Found\r\ncontent-length: 2\r\n\r\nno",
        b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\ncontent-length: 2\r\n\r\n\x08\x01",
    ],
)
def test_a_web_servers_page_is_not_taken_for_an_answer(listening, reply):
    def serve():
        with listening[0].accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(reply)

    Thread(target=serve, daemon=True).start()
    with pytest.raises(Error, match="is not a sidecar's local listener"):
        asyncio.run(AsyncClient(listening[1], timeout=30, local=True).allows(team="ml", model="small"))


@pytest.mark.parametrize(
    ("address", "tls", "words"),
    [("dns:///pdp:1", None, "HOST:PORT"), ("pdp:99999", None, "HOST:PORT"), ("unix:s", Tls(), "no TLS")],
)
def test_what_cannot_be_a_local_listener_is_refused_at_once(address, tls, words):
    with pytest.raises(ValueError, match=words):
        AsyncClient(address, tls=tls, local=True)
