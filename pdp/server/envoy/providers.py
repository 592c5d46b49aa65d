"""Which provider a call goes to under `pdp gateway`, and on which of its paths."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from pdp.config.providers import WELL_KNOWN, ApiName, Upstream, routing_to
from pdp.core.catalog import ResolvedModel
from pdp.core.names import quoted
from pdp.formats.routes import Api, Kind
from pdp.server.envoy.contract import ALSO_SERVE_CHAT, route_name
from pdp.server.envoy.request import BadRequest, Head

_OPENAI_PATHS = "(?:chat/|fim/)?completions|responses|embeddings|rerank|moderations|images|audio|ocr|models"
# The first that matches decides. A path is sent on from its first group, after the version that is given here.
_PATHS: list[tuple[ApiName, re.Pattern[str], str]] = [
    ("azure", re.compile("(/openai/.*)"), ""),
    ("bedrock", re.compile("(/model/.*)"), ""),
    ("anthropic", re.compile("/v1(/messages(?:/.*)?)"), "/v1"),
    ("google", re.compile(r"(/v1\w*/(?:models/.*:.*|interactions.*))"), ""),
    ("openai", re.compile(f"(?:/v1|/v1beta/openai)?(/(?:{_OPENAI_PATHS})(?:/.*)?)"), "/v1"),
    ("google", re.compile("((?:/upload)?/v1(?:alpha|beta)/.*)"), ""),
]
_CHAT = "/v1/chat/completions"
_CHAT_PATHS = {"anthropic": _CHAT, "google": "/v1beta/openai/chat/completions"}
_VERSION = re.compile(r"^/v\d\w*(?=/)")
_API_WORDS = {
    "openai": "OpenAI's API",
    "anthropic": f"Anthropic's API and {_CHAT}",
    "google": f"Gemini's API and {_CHAT}",
    "azure": "Azure's API",
    "bedrock": "Bedrock's API",
}


class Destination(NamedTuple):
    provider: str
    # Envoy's name for the route.
    route: str
    # With no query.
    path: str


class ProviderTable:
    def __init__(self, providers: Sequence[Upstream]) -> None:
        self.providers = providers
        self._named, self._routing = {each.name: each for each in providers}, routing_to(providers)

    def provider_of(self, name: str, model: ResolvedModel) -> Upstream | None:
        return self._named.get(self._routing.provider_for(name, model.granted_as))

    def serving(self, head: Head, model: ResolvedModel) -> Upstream | None:
        """The model's provider, if the client could name the model in a call like this one."""
        provider, (api, path) = self.provider_of(model, model), _placed(head)
        if head.route.kind is Kind.MODEL_LIST:
            path = _CHAT
        return provider if provider and _destination(provider, api, path) else None

    def destination(self, head: Head, name: str, model: ResolvedModel) -> Destination:
        api, path = _placed(head)
        if (provider := self.provider_of(name, model)) is None:
            raise BadRequest(f"no provider of this gateway serves the model {quoted(name)}")
        # An allow of ours/* must not let a prompt out to a router. Routers do have names such as openai/gpt-5.
        host, slash, rest = model.partition("/")
        is_ours = slash and host in self._named and host not in WELL_KNOWN and host != provider.name
        if is_ours and provider.models == ("*",):
            raise BadRequest(
                f"the provider {quoted(host)} takes its models by their own names, such as {quoted(rest)}"
            )
        if found := _destination(provider, api, path):
            return found
        served = " and ".join(_API_WORDS[each] for each in provider.apis)
        raise BadRequest(
            f"the model {quoted(name)} is not served on {quoted(head.path)}: "
            f"its provider, {quoted(provider.name)}, serves {served}"
        )

    def destination_without_model(self, head: Head) -> Destination:
        """As for a stored response or a file: the provider whose API it is, or else the first that serves it."""
        api, path = _placed(head)
        for provider in sorted(self.providers, key=lambda each: each.name != api):
            if found := _destination(provider, api, path):
                return found
        raise BadRequest(f"no provider of this gateway serves {quoted(head.path)}")


def _placed(head: Head) -> tuple[ApiName, str]:
    """The API that the request is in, and its path in the usual form."""
    kind, path = head.route.kind, head.path
    if head.route.api is Api.ANTHROPIC and kind in (Kind.LOOKUP, Kind.MODEL_LIST, Kind.OTHER):
        return "anthropic", path
    if head.route.api is Api.GEMINI and kind in (Kind.LOOKUP, Kind.MODEL_LIST):
        return "google", path
    for api, pattern, version in _PATHS:
        if match := pattern.fullmatch(path):
            return api, version + match[1]
    if kind is Kind.OTHER:  # The operator has listed it to pass.
        return "openai", path
    raise BadRequest(f"{quoted(path)} is not a path of this gateway; check the client's base URL")


def _destination(provider: Upstream, api: ApiName, path: str) -> Destination | None:
    if api not in provider.apis:
        own = next((each for each in provider.apis if each in ALSO_SERVE_CHAT), None)
        if not (own and api == "openai" and path == _CHAT):
            return None
        path = _CHAT_PATHS[own]
    base = urlsplit(provider.url).path.rstrip("/")
    # A url that is copied from an SDK's settings ends in the API's version.
    if _VERSION.match(base[base.rfind("/") :] + "/"):
        path = _VERSION.sub("", path)
    return Destination(provider.name, route_name(provider.name, api), base + path)
