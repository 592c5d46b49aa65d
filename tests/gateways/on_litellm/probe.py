"""Loaded into the tests' proxy, to look inside it and to change its settings without starting another."""

import asyncio
import os
import sys
from contextlib import suppress
from importlib import import_module
from inspect import isfunction, unwrap
from types import CodeType

import litellm
from fastapi import Request
from fastapi.routing import iter_route_contexts
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy import proxy_server
from litellm.proxy._lazy_features import LAZY_FEATURES, _force_load
from litellm.proxy.auth.route_checks import RouteChecks
from litellm.proxy.proxy_server import app
from litellm.types.utils import CallTypes

from pdp.formats import following, progress
from pdp.gateways import litellm as pdp


class Guardrail(CustomLogger):
    """It asks a model about a request that says so, and passes on nothing of that request."""

    async def async_pre_call_hook(self, user_api_key_dict, cache, data, call_type, **_):
        await self.judge(data, "before")

    async def async_post_call_success_hook(self, data, user_api_key_dict, response):
        await self.judge(data, "after")

    async def async_post_call_response_headers_hook(self, data, **_):
        """As LiteLLM's own code does, for a moment."""
        if data.get("user") == "swallows a cancellation":
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(60)

    async def judge(self, data, when):
        if data.get("user") == f"judged {when}":
            await proxy_server.llm_router.acompletion("llama-3", [{"role": "user", "content": "Is it safe?"}])
            await litellm.aembedding(model="openai/text-embedding-3-small", input=["Is it safe?"])


callback = Guardrail()

# What runs the pre-call hook, which settles a call or refuses it.
HOOKS = {"pre_call_hook", "base_process_llm_request", "common_processing_pre_call_logic"}
# The deployment hook does the same for relays.
HOOKS |= {"base_passthrough_process_llm_request", "allm_passthrough_route"}
PROVIDER_CALLS = {kind.value for kind in CallTypes if kind.value.startswith(("a", "_a"))}
PROVIDER_CALLS |= {"route_request", "ahealth_check", "count_tokens"}
# Logins and the like send requests too, so this counts only on the routes that LiteLLM opens to a team's key.
ANY_REQUEST = {"get_async_httpx_client", "connect"}


@app.post("/probe/settings")
async def settings(request: Request):
    added = {f"PDP_LITELLM_{name}": value for name, value in (await request.json()).items()}
    pdp.callback.sidecar.settings = pdp.CallbackSettings.read(os.environ | added)


@app.post("/probe/extend")
async def extend(request: Request):
    before, following.EXTEND_SECONDS = following.EXTEND_SECONDS, (await request.json())["seconds"]
    return before


@app.post("/probe/reasoning")
async def reasoning(request: Request):
    before, progress.TOKENS_PER_SECOND = progress.TOKENS_PER_SECOND, (await request.json())["pace"]
    return before


@app.post("/probe/general")
async def general(request: Request):
    proxy_server.general_settings.update(await request.json())


@app.post("/probe/ended")
async def ended():
    """Whether the request of every open call has ended."""
    return all(each.is_over for each in pdp.callback._calls.open.values())


@app.post("/probe/routes")
async def routes():
    """Each route, with what its code can reach. It calls none of them."""
    for feature in LAZY_FEATURES:
        await _force_load(app, feature)
    found = []
    for route in iter_route_contexts(app.routes):
        if isfunction(endpoint := getattr(route, "endpoint", None)) and endpoint.__module__ != __name__:
            names = reachable(endpoint, *injected(route))
            calls = PROVIDER_CALLS | (ANY_REQUEST if RouteChecks.is_llm_api_route(route.path) else set())
            found.append(
                {
                    "path": route.path,
                    "methods": sorted(getattr(route, "methods", None) or ["WEBSOCKET"]),
                    "endpoint": endpoint.__name__,
                    "guarded": route.name.startswith("pdp:"),
                    "hooked": bool(names & HOOKS),
                    "calls": sorted(names & calls),
                }
            )
    return found


def injected(route):
    """What the endpoint is handed to work with, such as a relay."""
    calls = [each.call for each in getattr(getattr(route, "dependant", None), "dependencies", ())]
    return [call for call in calls if isfunction(call) and "auth" not in call.__name__]


def reachable(*functions):
    """Every name that the functions use, themselves or through the proxy's other functions."""
    names, seen, pending = set(), set(), list(functions)
    while pending:
        function = unwrap(pending.pop())
        if function not in seen and function.__module__.startswith(("litellm.proxy", "litellm_enterprise")):
            seen.add(function)
            own, called = uses(function)
            names |= own
            pending += called
    return names


_uses = {}


def uses(function):
    if function not in _uses:
        names, spaces, codes = set(), [function.__globals__], [function.__code__]
        while codes:
            code = codes.pop()
            names.update(code.co_names)
            codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        spaces += [
            vars(import_module(name)) for name in names if name.startswith("litellm.proxy.") and name in sys.modules
        ]
        values = [space[name] for space in spaces for name in names if name in space]
        values += [getattr(value, name, None) for value in values if isinstance(value, type) for name in names]
        _uses[function] = names, [value for value in values if isfunction(value)]
    return _uses[function]
