"""What the callback needs from the proxy beyond its hooks."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from litellm.llms.anthropic.pass_through.messages import streaming_iterator as messages_streams
from litellm.proxy import proxy_server
from litellm.proxy.hooks.responses_id_security import decrypted_response_id
from litellm.responses import streaming_iterator as responses_streams
from litellm.responses.utils import ResponsesAPIRequestUtils

from pdp.client import Admission
from pdp.formats.agents import HttpReply, agent_of, refusal_reply, stream_ending
from pdp.formats.life import Stop
from pdp.formats.routes import Api
from pdp.gateways.litellm.cancelling import Cancellable
from pdp.gateways.litellm.replies import Raised, reshaped
from pdp.gateways.litellm.side_calls import SideCalls


@dataclass
class Exchange:
    """One HTTP request. No hook runs on every route, or however a request ends, so this does."""

    # Added to the answer.
    headers: Mapping[str, str] = field(default_factory=dict)
    at_end: list[Callable[[], None]] = field(default_factory=list)
    ended: bool = False
    # The answer's headers have gone to the client.
    begun: bool = False
    stopped: tuple[Api, Stop] | None = None
    refusals: list[Raised] = field(default_factory=list)
    # Names the models that the caller can still use after a refusal.
    advise: Callable[[Admission], Awaitable[str]] | None = None
    side_calls: SideCalls = field(default_factory=SideCalls)
    # The provider's name for the model that is working on the request itself, while one is.
    running: str = ""
    serving: Cancellable = field(default_factory=Cancellable)

    def stop(self, api: Api, stop: Stop) -> None:
        """Cancels the request wherever it is, which closes its connection to the provider."""
        if not (self.ended or self.stopped):
            self.stopped = api, stop
            self.serving.cancel()


_exchange: ContextVar[Exchange | None] = ContextVar("pdp_exchange", default=None)


def current_exchange() -> Exchange | None:
    exchange = _exchange.get()
    return None if exchange is None or exchange.ended else exchange


def watch_requests() -> None:
    """Around the router, since the app takes no more middleware by the time that it loads its callbacks."""
    routes = proxy_server.app.router.middleware_stack

    async def watched(scope: Any, receive: Any, send: Any) -> None:
        exchange = Exchange()

        async def with_headers(message: Any) -> None:
            if message["type"] == "http.response.start" and exchange.headers:
                added = {name.encode(): value.encode() for name, value in exchange.headers.items()}
                kept = [pair for pair in message.get("headers", ()) if pair[0] not in added]
                message = {**message, "headers": [*kept, *added.items()]}
            exchange.begun = True
            await send(message)

        held: list[Any] = []

        async def with_our_refusal(message: Any) -> None:
            """An error's headers wait for its body, which tells whether it is one of our refusals."""
            if message["type"] == "http.response.start" and message["status"] >= 400 and exchange.refusals:
                return held.append(message)
            for each in await _answer(exchange, scope, held.pop(), message) if held else [message]:
                await with_headers(each)

        token = _exchange.set(exchange)
        try:
            with exchange.serving:
                await routes(scope, receive, with_our_refusal)
            if exchange.stopped and exchange.serving.was_cancelled:
                await _say_why(scope, send, exchange.begun, *exchange.stopped)
        finally:
            _exchange.reset(token)
            exchange.ended = True
            for action in exchange.at_end:
                action()

    proxy_server.app.router.middleware_stack = watched


async def _answer(exchange: Exchange, scope: Any, start: Any, body: Any) -> list[Any]:
    reply = HttpReply(start["status"], _headers_of(start), body.get("body", b"").decode(errors="replace"))
    raised = next((each for each in reversed(exchange.refusals) if each.is_in(reply)), None)
    if raised is None or body.get("more_body"):
        return [start, body]
    advice = await exchange.advise(raised.admission) if exchange.advise and raised.admission is not None else ""
    return _messages(reshaped(reply, raised, advice, scope["path"], _headers_of(scope)))


async def _say_why(scope: Any, send: Any, begun: bool, api: Api, stop: Stop) -> None:
    agent = agent_of(_headers_of(scope))
    if begun:
        await send({"type": "http.response.body", "body": stream_ending(api, agent, *stop)})
        return
    for message in _messages(refusal_reply(api, agent, *stop)):
        await send(message)


def _headers_of(message: Any) -> dict[str, str]:
    return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in message.get("headers", ())}


def _messages(reply: HttpReply) -> list[Any]:
    headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in reply.headers.items()]
    start = {"type": "http.response.start", "status": reply.status, "headers": headers}
    return [start, {"type": "http.response.body", "body": reply.body.encode()}]


def close_abandoned_streams() -> None:
    """LiteLLM would read them to the end, so the provider would bill a whole answer after the user stopped."""
    responses_streams.RESPONSES_API_DISCONNECT_DRAIN_TIMEOUT_SECONDS = 0
    messages_streams.ANTHROPIC_MESSAGES_MAX_DETACHED_STREAM_DRAINS = 0


def router() -> Any:
    """The proxy makes its router after it has loaded its callbacks."""
    return proxy_server.llm_router


def unaliased(model: str) -> str:
    return (router() and router().get_model_from_alias(model)) or model


def providers_id(response_id: str) -> str:
    """LiteLLM wraps a response's id, differently each time that it shows it."""
    unwrapped = ResponsesAPIRequestUtils.decode_responses_api_response_id(decrypted_response_id(response_id))
    return str(unwrapped["response_id"])
