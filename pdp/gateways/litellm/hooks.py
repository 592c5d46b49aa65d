"""LiteLLM's hooks. Each finds the request's Call, and tells it what has happened."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from litellm.integrations.custom_logger import CustomLogger

from pdp.formats.routes import Kind
from pdp.gateways.litellm.call import LiteLLMCall, LiteLLMCalls
from pdp.gateways.litellm.models import credential_of
from pdp.gateways.litellm.outcome import fields_of
from pdp.gateways.litellm.proxy import Exchange, current_exchange, router, unaliased
from pdp.gateways.litellm.request import ROUTES, read_request
from pdp.gateways.litellm.settings import CallbackSettings
from pdp.gateways.litellm.side_calls import Served
from pdp.gateways.litellm.sidecar import SidecarLink, forbidden

_RELAY = "allm_passthrough_route"
_METADATA = ("litellm_metadata", "metadata")
_KEY = "pdp_call"
_GEMINI = ("agenerate_content", "agenerate_content_stream")
# On Cursor's and Gemini's routes the proxy writes to `metadata`, but the router and LiteLLM's record use the other.
_ROUTED_APART = ("aresponses", *_GEMINI)


class PDP_PROXY_Callback(CustomLogger):  # type: ignore[misc]
    """A request with `no-log` skips every callback that lacks _PROXY_ in its name, and would not be settled."""

    def __init__(self, settings: CallbackSettings) -> None:
        super().__init__()
        self.sidecar = SidecarLink(settings)
        self._calls = LiteLLMCalls(self.sidecar)

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: str, **_: Any
    ) -> None:
        if isinstance(forwarded := data.get("headers"), dict):
            # LiteLLM can be set to pass a client's x- headers to the provider.
            data["headers"] = {
                name: each for name, each in forwarded.items() if not name.lower().startswith("x-pdp-")
            }
        if call_type not in ROUTES or call_type in self.sidecar.settings.passes:
            return await self.sidecar.let_pass(call_type, user_api_key_dict)
        if router() is None:
            raise forbidden("LiteLLM has no model_list, so its models cannot be checked")
        request = read_request(data, call_type)
        caller = self.sidecar.caller(user_api_key_dict, data["proxy_server_request"]["headers"])
        call = LiteLLMCall(self._calls, caller, user_api_key_dict, request, data["litellm_call_id"])
        _proxy_metadata(data)[_KEY] = call
        if request.streamed and call_type == "acompletion" and call.is_indirect:
            _ask_for_usage(data)
        await call.start(_has_fallbacks(data, request.model))

    async def async_filter_deployments(
        self, model: str, healthy_deployments: list[Any], messages: Any, request_kwargs: Any = None, **_: Any
    ) -> list[Any]:
        """Runs for each of the router's fallbacks, where a refusal does not count against a deployment."""
        call = _call_in(request_kwargs or {})
        if not call or call.kind is Kind.LOOKUP or not healthy_deployments:
            return healthy_deployments
        uncapped = await call.uncapped_among({credential_of(each) for each in healthy_deployments})
        public_name = (healthy_deployments[0].get("model_info") or {}).get("team_public_model_name")
        await _route(call, request_kwargs, public_name or unaliased(model))
        return [each for each in healthy_deployments if credential_of(each) in uncapped]

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> None:
        """The router skips the filter for a deployment's id, and relays such as /vllm skip the pre-call hook."""
        if call_type == _RELAY:
            await self.sidecar.let_pass(_RELAY, (kwargs.get("litellm_metadata") or {}).get("user_api_key_auth"))
        if not (call := _call_in(kwargs)):
            return
        if call_type in _ROUTED_APART and isinstance(kwargs.get("litellm_metadata"), dict):
            kwargs["litellm_metadata"][_KEY] = call
        routed = _metadata_in(kwargs) or {}
        info, credential = routed.get("model_info") or {}, credential_of(routed)
        # For any other provider, LiteLLM answers Gemini's API with a chat call that has an id of its own.
        if call.outcome.speaks_gemini and call_type == "acompletion" and info.get("id") == call.outcome.deployment:
            call.outcome.translated_id = kwargs["litellm_call_id"]
            return
        if call.kind is not Kind.LOOKUP:
            model = info.get("team_public_model_name") or routed.get("deployment_model_name") or "*"
            await call.uncapped_among([credential])
            await _route(
                call, kwargs, unaliased(routed.get("model_group") or kwargs["model"]) if "*" in model else model
            )
        if _is_own(call, kwargs):
            call.attempt(info.get("id", ""), credential, speaks_gemini=call_type in _GEMINI)
            if exchange := current_exchange():
                exchange.running = _bare_model(kwargs)

    async def async_post_call_success_deployment_hook(
        self, request_data: Any, response: Any, call_type: Any
    ) -> None:
        """A guardrail may still fail the request, but the provider has answered."""
        if (call := _call_in(request_data)) and _is_own(call, request_data):
            call.outcome.add_whole(response)
            if exchange := current_exchange():
                exchange.running = ""
            await call.report_readings(_providers_headers(response))
        elif exchange := current_exchange():
            _note_side_call(exchange, request_data, response, getattr(call_type, "value", call_type))

    async def async_post_call_failure_deployment_hook(
        self, request_data: Any, exception: Exception, call_type: Any, **_: Any
    ) -> None:
        """Before the router tries again, so that it skips a credential that this refusal shows to be capped."""
        if (call := _call_in(request_data)) and _is_own(call, request_data):
            await call.report_readings(getattr(exception, "litellm_response_headers", None))

    async def async_post_call_response_headers_hook(self, data: Any, response: Any, **_: Any) -> None:
        if (call := _call_in(data)) and hasattr(response, "__aiter__"):
            call.outcome.start_stream(response)
            await call.report_readings(_providers_headers(response))

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: Any, request_data: Any
    ) -> AsyncIterator[Any]:
        call, finished = _call_in(request_data), False
        if not call:
            async for chunk in response:
                yield chunk
            return
        try:
            async with aclosing(self._calls.caps.until_stopped(call.outcome.credential, aiter(response))) as chunks:
                async for chunk in chunks:
                    call.add_chunk(chunk)
                    yield chunk
            finished = True
        finally:
            call.outcome.end_stream(finished)

    async def async_log_success_event(self, kwargs: Any, response_obj: Any, start_time: Any, end_time: Any) -> None:
        if (call := _call_in(kwargs.get("litellm_params") or {})) and _is_own(call, kwargs):
            record = kwargs.get("standard_logging_object") or {}
            call.outcome.add_record(record)
            call.concluded()
            if not record.get("cache_hit"):
                await call.report_readings((record.get("hidden_params") or {}).get("additional_headers"))

    async def async_post_call_failure_hook(
        self, request_data: Any, original_exception: Exception, **_: Any
    ) -> None:
        """Not the failure event, which comes after the first attempt and would make a fallback free."""
        if call := _call_in(request_data):
            call.outcome.failure = original_exception
            call.concluded()

    async def async_filter_listed_models(self, user_api_key_dict: Any, model_names: Sequence[str]) -> Sequence[str]:
        caller = self.sidecar.caller(user_api_key_dict)
        await self.sidecar.check_suspension(caller)
        return await self.sidecar.allowed_of(caller, model_names, getattr(user_api_key_dict, "team_id", None))


async def _route(call: LiteLLMCall, parameters: Mapping[str, Any], model: str) -> None:
    await (call.route_to if _is_own(call, parameters) else call.check_access)(model)


def _is_own(call: LiteLLMCall, parameters: Mapping[str, Any]) -> bool:
    """LiteLLM's own calls, such as an auto-router's classifier, carry the request's metadata but not its id."""
    return parameters.get("litellm_call_id") in (call.litellm_id, call.outcome.translated_id)


def _note_side_call(exchange: Exchange, parameters: Mapping[str, Any], response: Any, call_type: str) -> None:
    routed = next(
        (each for each in map(parameters.get, _METADATA) if isinstance(each, dict) and "model_group" in each), {}
    )
    # LiteLLM may serve the request through further calls to its model, and then reports their usage as its own.
    is_part_of_request = _bare_model(parameters) == exchange.running and "internal_call_origin" not in routed
    route, model = ROUTES.get(call_type), routed.get("model_group") or parameters.get("model")
    if route and route.kind is not Kind.LOOKUP and model and not is_part_of_request:
        provider = (getattr(response, "_hidden_params", None) or {}).get("custom_llm_provider") or ""
        served = Served(unaliased(model), (routed.get("model_info") or {}).get("id", ""), provider)
        exchange.side_calls.add(
            parameters["litellm_call_id"], served, route.reader, fields_of(response, without="data")
        )


def _bare_model(parameters: Mapping[str, Any]) -> str:
    return str(parameters.get("model")).rpartition("/")[2]


def _ask_for_usage(data: dict[str, Any]) -> None:
    """As LiteLLM does by itself for a model that it knows before routing. It takes the usage chunk out again."""
    options = data["stream_options"] if isinstance(data.get("stream_options"), dict) else {}
    if options.get("include_usage") is not True:
        data.update(stream_options={**options, "include_usage": True}, _litellm_strip_stream_usage=True)


def _has_fallbacks(data: Mapping[str, Any], model: str) -> bool:
    if data.get("fallbacks") or (data.get("router_settings_override") or {}).get("fallbacks"):
        return True
    return any(not isinstance(entry, dict) or model in entry or "*" in entry for entry in router().fallbacks or ())


def _providers_headers(response: Any) -> Any:
    hidden = (
        response.get("_hidden_params") if isinstance(response, dict) else getattr(response, "_hidden_params", None)
    )
    return hidden.get("additional_headers") if isinstance(hidden, dict) else None


def _proxy_metadata(data: Mapping[str, Any]) -> Any:
    """The proxy's own, which holds the key as an object. The other may be the client's, bound for the provider."""
    found = [data[name] for name in _METADATA if isinstance(data.get(name), dict)]
    return next(metadata for metadata in found if hasattr(metadata.get("user_api_key_auth"), "team_id"))


def _metadata_in(parameters: Mapping[str, Any]) -> dict[str, Any] | None:
    for metadata in map(parameters.get, _METADATA):
        if isinstance(metadata, dict) and isinstance(metadata.get(_KEY), LiteLLMCall):
            return metadata
    return None


def _call_in(parameters: Mapping[str, Any]) -> LiteLLMCall | None:
    metadata = _metadata_in(parameters)
    return metadata[_KEY] if metadata else None
