"""What every admin call has in common."""

from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message import Message
from grpc import ServicerContext

from pdp.core.errors import Forbidden, Invalid
from pdp.core.roles import Actor
from pdp.live.state import State
from pdp.server.rpc import Behaviour
from pdp.server.tokens import Tokens
from pdp.store.pages import Page
from pdp.v1 import admin_pb2 as pb

Call = TypeVar("Call", bound=Callable[..., Message])

_GUARDED_BY_ROLE: set[str] = set()


def by_project_role(call: Call) -> Call:
    """Marks a call whose transaction checks the actor's role. Every other call needs a super-admin."""
    _GUARDED_BY_ROLE.add(call.__name__)
    return call


class Calls:
    def __init__(self, state: State, tokens: Tokens) -> None:
        self._state = state
        self._database = state.database
        self._resolver = state.resolver
        self._tokens = tokens

    def guard(self, call: Callable[[Any, Actor], Message]) -> Behaviour:
        def guarded(request: Message, context: ServicerContext) -> Message:
            actor = self._tokens.authenticate(context.invocation_metadata())
            if not actor.super_admin and call.__name__ not in _GUARDED_BY_ROLE:
                raise Forbidden(f"{call.__name__} needs a super-admin, and {actor.subject} is not one")
            size = request.ByteSize()
            request.DiscardUnknownFields()
            if request.ByteSize() != size:
                raise Invalid("the request has a field that this server does not know; is the client newer?")
            return call(request, actor)

        return guarded


def page_of(page: pb.Page) -> Page:
    return Page(page.size, page.token)
