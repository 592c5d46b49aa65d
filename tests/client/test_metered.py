import asyncio
import pickle
from threading import Event

import pytest

from harness.policies import allow, budget, policy
from pdp.client import AsyncClient, Refused

REQUEST = {"team": "ml", "model": "small", "tokens": 100, "micro_usd": 5000}


@pytest.fixture
def sidecar(start, tmp_path):
    return start([policy("ml", allow("small"), budget(1000), team="ml")], database=f"sqlite:///{tmp_path}/db")


@pytest.fixture
def charged(sidecar, start, tmp_path):
    """Checks that no ticket is open, and gives the tokens and micro-dollars that reached the database."""

    def charged():
        assert sidecar.app.state.meter.open_tickets == 0
        sidecar.stop()
        usage = start(database=f"sqlite:///{tmp_path}/db").client.team_usage(team="ml")
        return usage.day_tokens, usage.month_micro_usd

    return charged


def test_what_the_block_reports_is_charged_and_the_rest_at_its_estimate(sidecar, connect, charged):
    with connect(sidecar.address).metered(**REQUEST) as usage:
        usage.tokens = 7
    assert charged() == (7, 5000)


@pytest.mark.parametrize("kind", [RuntimeError, KeyboardInterrupt])
def test_a_block_that_raises_is_settled(sidecar, connect, charged, kind):
    with pytest.raises(kind), connect(sidecar.address).metered(**REQUEST) as usage:
        usage.micro_usd = 0
        raise kind
    assert charged() == (100, 0)


@pytest.mark.parametrize("amount", [12.5, -1, "3"])
def test_a_bad_amount_raises_where_it_is_set_and_the_estimate_is_settled(sidecar, connect, charged, amount):
    with pytest.raises(ValueError, match="micro_usd"), connect(sidecar.address).metered(**REQUEST) as usage:
        usage.micro_usd = amount
    assert charged() == (100, 5000)


def test_a_refusal_raises_before_the_block(sidecar, connect):
    with (
        pytest.raises(Refused, match="large") as refusal,
        connect(sidecar.address).metered(team="ml", model="large"),
    ):
        pytest.fail("the block ran")
    assert pickle.loads(pickle.dumps(refusal.value)).admission.http_status == 403


def test_a_team_with_no_limits_settles_quietly(sidecar, connect, caplog):
    with (
        connect(sidecar.address).metered(team="other", model="small"),
        connect(sidecar.address).metered(user="kim", model="small"),
    ):
        pass
    assert sidecar.app.state.meter.open_tickets == 0
    assert "Settle failed" not in caplog.text


def test_a_settle_that_fails_is_logged_and_hides_nothing(sidecar, connect, caplog):
    with pytest.raises(KeyError), connect(sidecar.address).metered(**REQUEST):
        sidecar.stop()
        raise KeyError
    assert "Settle failed" in caplog.text


async def cancel_until_done(task):
    """Again at every step, as anyio's cancel scopes do."""
    while task.cancel():
        await asyncio.sleep(0)
    assert task.cancelled()


def test_a_cancelled_block_is_settled(sidecar, charged):
    async def request(client, entered):
        async with client.metered(**REQUEST) as usage:
            usage.tokens = 7
            entered.set()
            await asyncio.Event().wait()

    async def main():
        async with AsyncClient(sidecar.address, timeout=30) as client:
            task = asyncio.create_task(request(client, entered := asyncio.Event()))
            await entered.wait()
            await cancel_until_done(task)

    asyncio.run(main())
    assert charged() == (7, 5000)


def test_a_request_cancelled_during_admit_gives_its_reservation_back(sidecar, charged, monkeypatch):
    reserved, answer, admit = Event(), Event(), sidecar.app.state.meter.admit

    def slow_admit(*arguments):
        admission = admit(*arguments)
        reserved.set()
        answer.wait(30)
        return admission

    async def request(client):
        async with client.metered(**REQUEST):
            pytest.fail("the block ran")

    async def main():
        async with AsyncClient(sidecar.address, timeout=30) as client:
            task = asyncio.create_task(request(client))
            assert await asyncio.to_thread(reserved.wait, 30)
            await cancel_until_done(task)
            answer.set()

    monkeypatch.setattr(sidecar.app.state.meter, "admit", slow_admit)
    asyncio.run(main())
    assert charged() == (0, 0)
