"""Asking the sidecar on behalf of a LiteLLM key, and turning its answers into LiteLLM's errors."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import grpc
from litellm.proxy._types import ProxyException

from pdp.client import Admission, Error, Unavailable
from pdp.formats.errors import error_type
from pdp.formats.headers import client_headers
from pdp.gateways.litellm.proxy import unaliased
from pdp.gateways.litellm.settings import Settings

log = logging.getLogger("pdp.litellm")


class Refusal(ProxyException):  # type: ignore[misc]
    """Not an HTTPException, which loses its headers on /v1/messages and becomes no event in a stream."""

    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(message, error_type(status), None, status, client_headers((), (), retry_after))
        # So that the router goes straight to its next fallback, and does not wait to ask again.
        self.status_code, self.num_retries = status, 0


def forbidden(cause: object) -> Refusal:
    return Refusal(403, f"The request is refused: {cause}.")


def require(admission: Admission) -> None:
    if not admission:
        raise Refusal(admission.http_status, admission.message, admission.retry_after)


class Caller(NamedTuple):
    team: str
    user: str
    groups: tuple[str, ...]


class Sidecar:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.client = settings.client()

    def caller(self, key: Any) -> Caller:
        """From the authenticated key alone."""
        caller = self._identity(key)
        if not caller.team and (self.settings.require_team or not caller.user):
            raise forbidden("the caller has no team")
        return caller

    async def check_suspension(self, caller: Caller) -> None:
        with self.asking():
            require(await self.client.admit(**caller._asdict(), kind="lookup"))

    async def let_pass(self, kind: str, key: Any) -> None:
        """For a kind of call that is neither checked nor charged. It needs no team."""
        if kind not in self.settings.passes:
            raise forbidden(f"policies cannot be enforced on {kind}, and PDP_LITELLM_PASS does not list it")
        caller = self._identity(key)
        if caller.team or caller.user:
            await self.check_suspension(caller)

    async def check_access(self, caller: Caller, model: str, others: Sequence[Any] = ()) -> None:
        """Takes nothing."""
        with self.asking():
            require(
                await self.client.admit(**caller._asdict(), model=model, other_models=others, kind="token_count")
            )

    async def allowed_of(self, caller: Caller, names: Sequence[str]) -> Sequence[str]:
        with self.asking():
            models = [unaliased(name) for name in names]
            allowed = set(await self.client.filter_models(**caller._asdict(), models=models))
            return [name for name, model in zip(names, models, strict=True) if model in allowed]
        return names

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Only an unreachable sidecar can fail open: a client can cause the other errors."""
        try:
            yield
        except Error as error:
            if error.code is grpc.StatusCode.INVALID_ARGUMENT:
                raise forbidden(error.message) from None
            log.warning("The sidecar did not answer: %s", error)
            if not (self.settings.fail_open and isinstance(error, Unavailable)):
                raise Refusal(503, "The policy sidecar does not answer.", 1) from None

    def _identity(self, key: Any) -> Caller:
        team = next(filter(None, (getattr(key, name, None) for name in self.settings.team_fields)), "")
        return Caller(team, getattr(key, "user_id", None) or "", self._groups(key))

    def _groups(self, key: Any) -> tuple[str, ...]:
        field = self.settings.groups_field
        groups = (getattr(key, "metadata", None) or {}).get(field) if field else None
        if isinstance(groups, str):
            groups = groups.split(",")
        if groups is None:
            return ()
        # Ignoring it would lift the group's limits.
        if not (isinstance(groups, list) and all(isinstance(name, str) for name in groups)):
            raise forbidden(f"{field} in the key's metadata must be a list of names")
        return tuple(filter(None, map(str.strip, groups)))
