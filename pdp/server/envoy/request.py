"""Who is asking for which model. Whatever a provider might read differently than this does is refused."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from pdp.config import Envoy
from pdp.core.errors import Invalid
from pdp.core.names import check_name, quoted

_JWT_FILTER = "envoy.filters.http.jwt_authn"
_JSON = re.compile(r'application/json( *; *charset="?utf-?8"?)?', re.IGNORECASE)
_MODEL_PATHS = [
    re.compile(pattern)
    for pattern in (
        # Bedrock
        r"/model/([^/]+)/[a-z-]+",
        # Gemini, and Vertex AI
        r"/v1(?:alpha|beta)?/models/([^/]+):[A-Za-z]+",
        r"/v1(?:beta1)?/projects/[^/]+/locations/[^/]+/publishers/[^/]+/models/([^/]+):[A-Za-z]+",
        # Azure OpenAI, which ignores the body's model
        r"/openai/deployments/([^/]+)(?:/[a-z]+)+",
    )
]
_MAY_NAME_A_MODEL = re.compile(r"/(models?|tunedmodels|deployments|engines|endpoints)/.", re.IGNORECASE)
# What servers normalise, each in its own way.
_AMBIGUOUS_PATH = re.compile(r"//|/\.\.?(/|$)|[\\%;?#]")
# A provider that knows one of these keys may answer with a model that was never checked.
_FALLBACK_KEYS = {"models", "fallbacks", "context_window_fallbacks", "content_policy_fallbacks"}


class Question(NamedTuple):
    team: str
    user: str
    # None for a request that is configured to pass without one.
    model: str | None


def read(check: Any, settings: Envoy) -> Question:
    """From a CheckRequest. Raises Invalid, with the reason to deny it."""
    attributes = check.attributes
    http = attributes.request.http
    headers = headers_of(http)
    team = _identity("team", attributes, headers, settings.team_claim, settings.team_header)
    user = _identity("user", attributes, headers, settings.user_claim, settings.user_header)
    if not team and (settings.require_team or not user):
        raise Invalid("the caller has no team")
    path, _, query = http.path.partition("?")
    in_body = _body_model(http.raw_body or http.body.encode(), headers)
    model = _agreed(_path_model(path) if http.method == "POST" else None, in_body, query)
    # Only a POST runs a model. Elsewhere a model in the body would be a decoy that opens any path.
    if model is not None and http.method == "POST":
        return Question(team, user, check_name(model, "the model"))
    if (route := f"{http.method} {path}") not in settings.passes:
        raise Invalid(f"{quoted(route)} names no model, and is not in the envoy.pass setting")
    return Question(team, user, None)


def headers_of(http: Any) -> Mapping[str, str]:
    """With encode_raw_headers Envoy sends a list, and leaves the joining of repeats to us."""
    headers = dict(http.headers)
    for header in http.header_map.headers:
        name, value = header.key.lower(), header.value or header.raw_value.decode(errors="surrogateescape")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def _identity(kind: str, attributes: Any, headers: Mapping[str, str], claim: str, header: str) -> str:
    name: str = attributes.context_extensions.get(kind, "")
    if not name and claim:
        name = _claimed(attributes, claim)
    if not name and header:
        name = headers.get(header.lower(), "")
        if "," in name:
            raise Invalid(f"the {header} header is repeated, or has a comma")
    return name and check_name(name, f"the {kind}")


def _claimed(attributes: Any, claim: str) -> str:
    """Each verified token's payload is under a key that Envoy's configuration chooses."""
    verified = attributes.metadata_context.filter_metadata.get(_JWT_FILTER)
    payloads = [value.struct_value.fields for value in verified.fields.values()] if verified else []
    values = [payload[claim] for payload in payloads if claim in payload]
    names: set[str] = {value.string_value for value in values}
    if len(names) > 1 or any(value.WhichOneof("kind") != "string_value" for value in values):
        raise Invalid(f"the token's {claim} claim must be one string")
    return names.pop() if names else ""


def _path_model(path: str) -> str | None:
    decoded = unquote(path, errors="surrogateescape")
    if _AMBIGUOUS_PATH.search(decoded):
        raise Invalid(f"the path {quoted(path)} is not in its plain form")
    for pattern in _MODEL_PATHS:
        if match := pattern.fullmatch(path):
            return unquote(match[1], errors="surrogateescape")
    if _MAY_NAME_A_MODEL.search(decoded):
        raise Invalid(f"the path {quoted(path)} seems to name a model, in a form that is not known")
    return None


def _body_model(body: bytes, headers: Mapping[str, str]) -> str | None:
    if headers.get("x-envoy-auth-partial-body", "false") != "false":
        raise Invalid("the body is larger than the gateway can check")
    if not body:
        if headers.get("content-length", "0") != "0":
            raise Invalid("the gateway did not pass the body on: its ext_authz filter needs with_request_body")
        return None
    # One body can be both JSON and a form, with another model in each reading.
    if not _JSON.fullmatch(headers.get("content-type", "application/json")):
        raise Invalid("the body's content-type must be application/json")
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Invalid("the body must not be compressed")
    try:
        # As pairs, because a dict would hide a repeated key.
        members = json.loads(body.decode("utf-8-sig"), object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        members = None
    if not isinstance(members, tuple):
        raise Invalid("the body is not a JSON object in UTF-8")
    for key, value in members:
        if (value and key.casefold() in _FALLBACK_KEYS) or (key.casefold() == "tools" and _has_own_model(value)):
            raise Invalid(f"the body names other models in {quoted(key)}, and only one can be checked")
    match [(key, value) for key, value in members if key.casefold() == "model"]:
        case []:
            return None
        case [("model", str(model))]:
            return model
    raise Invalid('the body must have "model" once, in lower case, as a string')


def _has_own_model(tools: Any) -> bool:
    """Some tools that the provider runs, such as an advisor or an image generator, call a model of their own."""
    objects = [tool for tool in tools if isinstance(tool, tuple)] if isinstance(tools, list) else []
    return any(key.casefold() == "model" for tool in objects for key, _ in tool)


def _agreed(in_path: str | None, in_body: str | None, query: str) -> str | None:
    """Some servers let a query parameter override the body, but none can be relied on to."""
    model = in_body if in_path is None else in_path
    others = [value for key, value in parse_qsl(query.replace(";", "&")) if key.casefold() == "model"]
    if in_path is not None and in_body is not None and in_body != f"models/{in_path}":  # Gemini's spelling
        others.append(in_body)
    for other in others:
        if model is not None and other != model:
            raise Invalid(f"the request names two models, {quoted(model)} and {quoted(other)}")
    return model
