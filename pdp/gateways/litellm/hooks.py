"""The hooks: admit a request, check each model that it is routed to, and settle it once."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import ceil
from typing import Any, Self

import grpc
from fastapi import HTTPException  # type: ignore[import-not-found]
from litellm.integrations.custom_logger import CustomLogger  # type: ignore[import-not-found]
from litellm.proxy import proxy_server  # type: ignore[import-not-found]
from litellm.proxy._types import ProxyException  # type: ignore[import-not-found]

from pdp.client import Admission, Error, Unavailable
from pdp.gateways.litellm.estimate import Usage, estimate, is_unpriced, micro_usd
from pdp.gateways.litellm.request import Uncheckable, named_models, unmetered
from pdp.gateways.litellm.settings import Settings

log = logging.getLogger("pdp.litellm")

_EMBEDDINGS = {"aembedding", "embeddings"}
_METERED = {"acompletion", "atext_completion", "anthropic_messages", "aresponses", *_EMBEDDINGS}
_RELAY = "allm_passthrough_route"
_METADATA = ("litellm_metadata", "metadata")
_KEY = "pdp_call"
# Timed out, or given up by the client: the provider may have done the work.
_CUT_OFF = (408, 499)
_ERROR_TYPES = {402: "budget_exceeded", 403: "permission_error", 429: "rate_limit_error"}


@dataclass(repr=False)
class _Call:
    """Travels in the request's metadata. A client can send only JSON, so it cannot forge one."""

    team: str
    user: str
    estimate: Usage
    litellm_id: str
    # None if the sidecar was down and the call went ahead.
    admission: Admission | None = None
    allowed: set[str] = field(default_factory=set)
    may_be_billed: bool = False
    cut_short: bool = False

    def __deepcopy__(self, _: object) -> Self:
        return self


class PDP_PROXY_Callback(CustomLogger):  # type: ignore[misc]
    """A request with `no-log` skips every callback that lacks _PROXY_ in its name, and would not be settled."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._client = settings.client()

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: str, **_: Any
    ) -> None:
        if call_type in self._settings.passes:
            return
        team, user = self._caller(user_api_key_dict)
        router = _router()
        try:
            if call_type not in _METERED or router is None:
                raise unmetered(call_type)
            models = [_unaliased(name) for name in named_models(data, router.model_names)]
        except Uncheckable as reason:
            raise HTTPException(403, f"The request is refused: {reason}.") from None
        output = 0 if call_type in _EMBEDDINGS else self._settings.default_output_tokens
        usage = await asyncio.to_thread(estimate, data, models, router, output)
        call = _Call(team, user, usage, data["litellm_call_id"])
        _proxy_metadata(data)[_KEY] = call
        for model in models[1:]:
            await self._check(call, model)
        with self._asking():
            await self._check_price(call, models[0])
            call.admission = await self._client.admit(team=team, user=user, model=models[0], **usage._asdict())
            if not call.admission:
                raise _refusal(call.admission)
        call.allowed.add(models[0])

    async def async_filter_deployments(
        self, model: str, healthy_deployments: list[Any], messages: Any, request_kwargs: Any = None, **_: Any
    ) -> list[Any]:
        """Runs for each of the router's fallbacks, where a refusal does not count against a deployment."""
        if call := _call_in(request_kwargs or {}):
            await self._check(call, model)
        return healthy_deployments

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> None:
        """The router skips the filter for a deployment's id, and relays such as /vllm skip the pre-call hook."""
        if call_type == _RELAY and _RELAY not in self._settings.passes:
            raise HTTPException(403, f"The request is refused: {unmetered(_RELAY)}.")
        if metadata := _metadata_in(kwargs):
            model = metadata.get("deployment_model_name") or "*"
            model = (metadata.get("model_info") or {}).get("team_public_model_name") or model
            if "*" in model:
                model = _unaliased(metadata.get("model_group") or kwargs["model"])
            await self._check(metadata[_KEY], model)

    async def async_post_call_success_deployment_hook(
        self, request_data: Any, response: Any, call_type: Any
    ) -> None:
        """A guardrail may still fail the request, but the provider has answered."""
        if call := _call_in(request_data):
            call.may_be_billed = True

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: Any, request_data: Any
    ) -> AsyncIterator[Any]:
        """LiteLLM reports an abandoned stream as a success, with only the tokens that it had read by then."""
        call = _call_in(request_data)
        try:
            async for chunk in response:
                if call:
                    call.may_be_billed = True
                yield chunk
        except BaseException:
            if call:
                call.cut_short = True
            raise

    async def async_log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        call = _call_in(kwargs.get("litellm_params") or {})
        # LiteLLM's own calls, such as an auto-router's classifier, carry the request's metadata and end first.
        if not call or kwargs.get("litellm_call_id") != call.litellm_id:
            return
        logged = kwargs.get("standard_logging_object") or {}
        used = Usage(logged.get("total_tokens") or 0, micro_usd(logged.get("response_cost") or 0))
        # A client may hang up on an Anthropic stream's last event, which leaves nothing uncounted.
        partial = call.cut_short and not kwargs.get("prompt_cache_response_complete")
        if logged.get("cache_hit"):
            used = Usage(0, 0)
        elif not used.tokens or partial or logged.get("response_cost_failure_debug_info"):
            # LiteLLM saw at most a part of what the provider will bill.
            used = Usage(*map(max, used, call.estimate))
        await self._settle(call, used)

    async def async_post_call_failure_hook(
        self, request_data: Any, original_exception: Exception, **_: Any
    ) -> None:
        """Not the failure event, which comes after the first attempt and would make a fallback free."""
        if call := _call_in(request_data):
            cut_off = getattr(original_exception, "status_code", None) in _CUT_OFF
            if cut_off or call.may_be_billed:
                tokens = getattr(request_data.get("combined_usage_object"), "total_tokens", 0)
                seen = Usage(tokens, micro_usd(request_data.get("response_cost") or 0) if tokens else 0)
                await self._settle(call, Usage(*map(max, seen, call.estimate)))
            else:
                await self._settle(call, Usage(0, 0))

    async def async_post_call_response_headers_hook(self, data: Any, **_: Any) -> dict[str, str] | None:
        call = _call_in(data)
        warnings = call and call.admission and call.admission.warnings
        return {"x-pdp-warnings": json.dumps(warnings)} if warnings else None

    async def async_filter_listed_models(self, user_api_key_dict: Any, model_names: Sequence[str]) -> Sequence[str]:
        team, user = self._caller(user_api_key_dict)
        with self._asking():
            models = [_unaliased(name) for name in model_names]
            allowed = set(await self._client.filter_models(team=team, user=user, models=models))
            return [name for name, model in zip(model_names, models, strict=True) if model in allowed]
        return model_names

    def _caller(self, key: Any) -> tuple[str, str]:
        team = next(filter(None, (getattr(key, name, None) for name in self._settings.team_fields)), "")
        user = getattr(key, "user_id", None) or ""
        if not team and (self._settings.require_team or not user):
            raise HTTPException(403, "The request is refused: the caller has no team.")
        return team, user

    async def _check(self, call: _Call, model: str) -> None:
        if model not in call.allowed:
            with self._asking():
                decision = await self._client.allows(team=call.team, user=call.user, model=model)
                if not decision:
                    why = f"rule {decision.denied_by!r}" if decision.denied_by else decision.reason
                    raise HTTPException(403, f"This caller may not use model {model!r} ({why}).")
                await self._check_price(call, model)
            call.allowed.add(model)

    async def _check_price(self, call: _Call, model: str) -> None:
        if call.team and is_unpriced(model, _router()):
            limits = await self._client.team_limits(team=call.team)
            if limits.HasField("budget_micro_usd"):
                cause = f"LiteLLM has no price for model {model!r}, so it cannot count against the team's budget"
                raise HTTPException(403, f"{cause}. Set input_cost_per_token and output_cost_per_token for it.")

    async def _settle(self, call: _Call, used: Usage) -> None:
        """The sidecar ignores every Settle of a ticket but the first."""
        if call.admission:
            try:
                await asyncio.shield(self._client.settle(ticket=call.admission.ticket, **used._asdict()))
            except Error as error:
                log.warning("Settle failed, so the request will be charged at its estimate: %s", error)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Only an unreachable sidecar can fail open: a client can cause the other errors."""
        try:
            yield
        except Error as error:
            if error.code is grpc.StatusCode.INVALID_ARGUMENT:
                raise HTTPException(403, f"The request is refused: {error.message}.") from None
            log.warning("The sidecar did not answer: %s", error)
            if not (self._settings.fail_open and isinstance(error, Unavailable)):
                raise HTTPException(503, "The policy sidecar does not answer.", {"retry-after": "1"}) from None


def _refusal(admission: Admission) -> Any:
    """On /v1/messages an HTTPException loses its headers."""
    wait, status = admission.retry_after, admission.http_status
    headers = None if wait is None else {"retry-after": str(max(1, ceil(wait)))}
    kind = _ERROR_TYPES.get(status, "api_error")
    return ProxyException(admission.message, kind, None, status, headers)


def _router() -> Any:
    """The proxy makes its router after it has loaded its callbacks."""
    return proxy_server.llm_router


def _unaliased(model: str) -> str:
    router = _router()
    return (router and router.get_model_from_alias(model)) or model


def _proxy_metadata(data: Mapping[str, Any]) -> Any:
    """The proxy's own, which holds the key as an object. The other may be the client's, bound for the provider."""
    found = [data[name] for name in _METADATA if isinstance(data.get(name), dict)]
    return next(metadata for metadata in found if hasattr(metadata.get("user_api_key_auth"), "team_id"))


def _metadata_in(parameters: Mapping[str, Any]) -> dict[str, Any] | None:
    for metadata in map(parameters.get, _METADATA):
        if isinstance(metadata, dict) and isinstance(metadata.get(_KEY), _Call):
            return metadata
    return None


def _call_in(parameters: Mapping[str, Any]) -> _Call | None:
    metadata = _metadata_in(parameters)
    return metadata[_KEY] if metadata else None
