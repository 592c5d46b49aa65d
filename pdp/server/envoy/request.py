"""What a request asks for. Both of Envoy's filters are read here, and so agree."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from pdp.config.entries import Envoy
from pdp.core.errors import Invalid
from pdp.core.names import MAX_NAME, check_name, quoted
from pdp.formats.prompts import Prompt
from pdp.formats.routes import Api, Kind, Route, route_of
from pdp.formats.traces import trace_of
from pdp.server.envoy.bodies import expanded, fields_of
from pdp.v1 import meter_pb2 as pb
from pdp.v1.decision_pb2 import Caller

# The kinds whose body must be read.
RUNS_A_MODEL = frozenset((Kind.GENERATION, Kind.EMBEDDING, Kind.MEDIA, Kind.TOKEN_COUNT))

_MAY_NAME_A_MODEL = re.compile(
    # On Azure's /models/chat/completions and the like, the body names it.
    r"/(models?|tunedmodels|deployments|engines|endpoints)/"
    r"(?!count-tokens:rawPredict$|openapi/|chat/completions$|(images/)?embeddings$).",
    re.IGNORECASE,
)
_FIRST_STEP = re.compile(r"/[a-z-]{1,32}(?=(/[a-z]+)?/v\d/)")
# What servers normalise, each in its own way.
_AMBIGUOUS_PATH = re.compile(r"//|/\.\.?(/|$)|[\\%;?#]")
# With one of these, a request is not the kind of call that its method and path make it seem.
_DISGUISES = ("upgrade", "x-http-method-override")
_CALL_KINDS = {Kind.MEDIA: pb.CALL_KIND_MEDIA, Kind.TOKEN_COUNT: pb.CALL_KIND_TOKEN_COUNT}


class BadRequest(Invalid):
    """A mistake that the client can mend, as opposed to something that is not allowed. It gets a 400."""


class Head(NamedTuple):
    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    route: Route

    @classmethod
    def of(cls, method: str, target: str, headers: Mapping[str, str]) -> "Head":
        path, _, query = target.partition("?")
        route = route_of(method, path)
        # Some HTTP clients offer h2c or TLS on every request, and Envoy ignores that.
        disguised = any(headers.get(name, "h2c") not in ("h2c", "TLS/1.2") for name in _DISGUISES)
        if disguised and route.kind not in RUNS_A_MODEL:
            route = route._replace(kind=Kind.OTHER)
        if "anthropic-version" in headers and route.api is Api.CHAT and route.kind is not Kind.GENERATION:
            route = route._replace(api=Api.ANTHROPIC)
        elif "x-goog-api-key" in headers and path.startswith("/v1/models") and route.api is Api.CHAT:
            route = route._replace(api=Api.GEMINI)  # Its stable version has OpenAI's paths for models.
        return cls(method, path, query, headers, route)

    @property
    def is_preflight(self) -> bool:
        """A browser sends it before a call from another origin, without credentials."""
        return self.method == "OPTIONS" and {"origin", "access-control-request-method"} <= self.headers.keys()

    def is_listed(self, settings: Envoy) -> bool:
        line = f"{self.method} {self.path}"
        if line in settings.passes:
            return True
        # A wildcard never covers a call that can be metered, nor a spelling that a server may take for one.
        plain = unquote(self.path).lower().rstrip("/")
        return any(entry[-1] == "*" and line.startswith(entry[:-1]) for entry in settings.passes) and not (
            self.route.kind in RUNS_A_MODEL or route_of(self.method, plain).kind in RUNS_A_MODEL
        )

    def check_path(self, settings: Envoy) -> None:
        decoded = unquote(self.path, errors="surrogateescape")
        if _AMBIGUOUS_PATH.search(decoded):
            raise Invalid(f"the path {quoted(self.path)} is not in its plain form")
        unknown = self.method == "POST" and self.route.model is None and _MAY_NAME_A_MODEL.search(decoded)
        if unknown and not (self.route.kind is Kind.OTHER and self.is_listed(settings)):
            raise Invalid(f"the path {quoted(self.path)} seems to name a model, in a form that is not known")

    def unlisted(self, fault: str) -> Invalid:
        return Invalid(f"{quoted(f'{self.method} {self.path}')} {fault}, and is not in the envoy.pass setting")


class Content(NamedTuple):
    # Not compressed.
    body: bytes
    fields: dict[str, Any]
    model: str | None
    prompt: Prompt


def headers_of(entries: Iterable[Any]) -> dict[str, str]:
    """From Envoy's list, which leaves the joining of repeats to us."""
    headers: dict[str, str] = {}
    for entry in entries:
        name, value = entry.key.lower(), entry.raw_value.decode(errors="surrogateescape") or entry.value
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def provider_named(route: Mapping[str, str], head: Head, settings: Envoy) -> str:
    """From the route's metadata, or else the trusted header. Empty if neither names one."""
    name = route.get("provider") or (
        head.headers.get(settings.provider_header.lower(), "") if settings.provider_header else ""
    )
    if "," in name:
        raise Invalid(f"the {settings.provider_header} header is repeated, or has a comma")
    # Some hosts pass calls on to several providers, and the path's first step says to which.
    if "." in name and "/" not in name and (step := _FIRST_STEP.match(head.path)):
        name += step[0]
    return name and check_name(name, "the provider")


def read_content(head: Head, body: bytes) -> Content:
    body = expanded(body, head.headers)
    fields = fields_of(body, head.headers, may_be_form=head.route.kind is Kind.MEDIA)
    if not isinstance(fields.get("model", ""), str):
        raise Invalid('the body must have "model" as a string')
    prompt = head.route.reader.prompt(fields)
    if head.route.region:
        prompt = prompt._replace(region=head.route.region)
    if prompt.unchecked:
        raise Invalid(prompt.unchecked)
    return Content(body, fields, _agreed(head, fields.get("model")), prompt)


def admit_request(head: Head, caller: Caller, content: Content | None, settings: Envoy) -> pb.AdmitRequest:
    """With no estimate. Without content, only suspension and a model in the path are checked."""
    trace_id = head.headers.get("x-request-id", "")
    request = pb.AdmitRequest(caller=caller, kind=pb.CALL_KIND_LOOKUP)
    if trace_id.isascii() and trace_id.isprintable():
        request.trace_id = trace_id[:MAX_NAME].strip()
    if any(trace := trace_of(head.headers, head.route.kind)):
        request.trace.parent, request.trace.state, request.trace.operation = trace
    if content and content.model is not None:
        request.model = check_name(content.model, "the model")
        request.kind = _CALL_KINDS.get(head.route.kind, pb.CALL_KIND_UNSPECIFIED)
        for other in content.prompt.other_models:
            request.other_models.add(model=check_name(other.name, "a model"), fallback=other.fallback)
    elif head.route.kind not in (Kind.LOOKUP, Kind.MODEL_LIST):
        if not head.is_listed(settings):
            raise head.unlisted("names no model")
        if head.route.model is not None:
            request.model, request.kind = check_name(head.route.model, "the model"), pb.CALL_KIND_TOKEN_COUNT
    return request


def _agreed(head: Head, in_body: str | None) -> str | None:
    """Some servers let a query parameter override the body, but none can be relied on to."""
    in_path = head.route.model
    model = in_body if in_path is None else in_path
    parameters = parse_qsl(head.query.replace(";", "&")) if head.query else []
    others = [value for key, value in parameters if key.casefold() == "model"]
    # Azure ignores the body's model, and Gemini spells it with a prefix.
    if in_path and in_body not in (None, f"models/{in_path}") and not head.path.startswith("/openai/deployments/"):
        others.append(str(in_body))
    # Deepgram takes the model only in the query.
    if model is None and others and head.path.endswith("/speak"):
        model = others[0]
    for other in others:
        if model is not None and other != model:
            raise Invalid(f"the request names two models, {quoted(model)} and {quoted(other)}")
    return model
