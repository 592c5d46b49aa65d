import asyncio

from pdp.server.local.turns import BURST_SECONDS, CALLS_A_TURN, REST_SECONDS, Turns


def test_a_call_waits_behind_only_a_few_of_another_connections_and_none_is_lost():
    turns, answered = Turns(), []

    async def call(connection, number):
        if turn := turns.wait(connection):
            await turn
        answered.append((connection, number))

    async def main():
        flood = [asyncio.create_task(call("flood", number)) for number in range(500)]
        await asyncio.sleep(0)
        flood[100].cancel()
        await call("other", 0)
        await asyncio.wait(flood)

    asyncio.run(main())
    assert answered.index(("other", 0)) == CALLS_A_TURN
    assert [number for name, number in answered if name == "flood"] == [*range(100), *range(101, 500)]


def test_calls_that_come_one_at_a_time_never_wait():
    async def main():
        turns = Turns()
        for _ in range(50):
            assert turns.wait("one") is None
            await asyncio.sleep(0)

    asyncio.run(main())


def test_only_a_flood_that_lasts_rests_and_only_while_others_call(monkeypatch):
    turns, now = Turns(), [0.0]
    monkeypatch.setattr("pdp.server.local.turns.monotonic", lambda: now[0])

    def flood(seconds, caller=None):
        rests = []
        for _ in range(round(seconds * 100)):
            now[0] += 0.01
            if caller:
                turns.wait(caller, multiplexed=False)
            rests.append(turns.rest("flood"))
        return rests

    assert not any(flood(BURST_SECONDS, "other"))
    assert not any(flood(1, "flood"))
    assert set(flood(1, "other") + flood(0.5)) == {REST_SECONDS}
    assert flood(1)[-1] == 0
    now[0] += 1
    assert not any(flood(BURST_SECONDS, "other"))
