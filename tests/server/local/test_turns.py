import asyncio

from pdp.server.local.turns import CALLS_A_TURN, Turns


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
