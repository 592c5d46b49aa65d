"""Closing the routes on which LiteLLM calls a model without running any pre-call hook."""

from collections.abc import Container
from typing import Any

from litellm.proxy.proxy_server import app  # type: ignore[import-not-found]
from starlette.responses import JSONResponse  # type: ignore[import-not-found]
from starlette.routing import Route  # type: ignore[import-not-found]

from pdp.gateways.litellm.request import unmetered

_UNHOOKED = {
    "queue": "/queue/chat/completions",
    "rag": "/rag/{action}",
    "threads": "/threads/{thread}/runs",
}


def close_unhooked_routes(passes: Container[str]) -> None:
    for name, path in _UNHOOKED.items():
        if name not in passes:
            # First in the list, since the first route that matches answers.
            app.router.routes[:0] = [
                Route(prefix + path, _refusal(name), methods=["POST"]) for prefix in ("", "/v1")
            ]


def _refusal(name: str) -> Any:
    message = f"The request is refused: {unmetered(name)}."
    return lambda _: JSONResponse({"error": {"message": message, "type": "permission_error"}}, 403)
