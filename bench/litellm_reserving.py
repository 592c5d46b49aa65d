"""python -m bench.litellm_reserving REDIS_PORT SIDECAR MODEL, in LiteLLM's environment.

Reserves and settles as a LiteLLM proxy does around each call: by its own functions over Redis, or by pdp's client.
For each line "litellm COUNT", "local COUNT" or "grpc COUNT", it prints the microseconds of that many.
"""

import asyncio
import json
import sys
from math import isclose
from time import perf_counter

import litellm
import uvloop
from litellm.caching.redis_batch import request_redis_batch_scope
from litellm.caching.redis_cache import RedisCache
from litellm.proxy import proxy_server
from litellm.proxy._types import LiteLLM_TeamTable, UserAPIKeyAuth
from litellm.proxy.spend_tracking.budget_reservation import reserve_budget_for_request

from bench import require
from pdp.client import AsyncClient

_DOLLARS_A_CALL = 0.001


class OverRedis:
    """A key and its team, each with a budget. The proxy would have both in its cache."""

    def __init__(self, port, model):
        self._redis = RedisCache(host="127.0.0.1", port=port)
        proxy_server._attach_redis_usage_cache(self._redis, enable_redis_auth_cache=False)
        deployment = {"model": f"anthropic/{model}", "api_base": f"http://127.0.0.1:{port}", "api_key": "unused"}
        self._router = litellm.Router([{"model_name": model, "litellm_params": deployment}])
        self._key = UserAPIKeyAuth(token="bench", team_id="ml", max_budget=10**6)
        self._team = LiteLLM_TeamTable(team_id="ml", max_budget=10**6)
        self._body = {"model": model, "max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}
        self._raw_body, self._calls = json.dumps(self._body).encode(), 0

    async def call(self):
        with request_redis_batch_scope() as batches:
            reservation = await reserve_budget_for_request(
                request_body=self._body,
                route="/v1/chat/completions",
                llm_router=self._router,
                valid_token=self._key,
                team_object=self._team,
                user_object=None,
                prisma_client=None,
                user_api_key_cache=proxy_server.user_api_key_cache,
                proxy_logging_obj=proxy_server.proxy_logging_obj,
                raw_body=self._raw_body,
            )
            require(reservation and len(reservation["entries"]) == 2, "LiteLLM did not reserve on both budgets")
            await proxy_server.increment_spend_counters(
                self._key.token, "ml", None, _DOLLARS_A_CALL, budget_reservation=reservation
            )
            await batches.flush_all()
            await batches.flush_post_call()
        self._calls += 1

    async def check(self):
        spent = float(await self._redis.async_get_cache("spend:team:ml"))
        require(isclose(spent, self._calls * _DOLLARS_A_CALL), f"Redis has ${spent} for {self._calls} calls")


class ThroughPdp:
    def __init__(self, address, model, local):
        self._client, self._model, self._charged = AsyncClient(address, timeout=60, local=local), model, 0

    async def call(self):
        admission = await self._client.admit(
            team="ml", user="kim", model=self._model, input_tokens=8, output_tokens=100
        )
        require(admission, f"Admit refused: {admission.message}")
        self._charged = await self._client.settle(ticket=admission.ticket, input_tokens=8, output_tokens=20)

    async def check(self):
        require(self._charged, "pdp charged nothing")


async def main(redis_port, sidecar, model):
    ways = {
        "litellm": OverRedis(int(redis_port), model),
        "local": ThroughPdp(sidecar, model, True),
        "grpc": ThroughPdp(sidecar, model, False),
    }
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, count = line.split()
        times = []
        for _ in range(int(count)):
            started = perf_counter()
            await ways[name].call()
            times.append((perf_counter() - started) * 1e6)
        await ways[name].check()
        print(json.dumps(times), flush=True)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
