"""What kind of call a method and a path make, and in which API."""

import re
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import unquote


class Api(Enum):
    # With OpenAI's other calls, and servers that imitate it.
    CHAT = auto()
    RESPONSES = auto()
    ANTHROPIC = auto()
    GEMINI = auto()
    BEDROCK = auto()


class Kind(Enum):
    GENERATION = auto()
    # And reranking: there is input, but no output.
    EMBEDDING = auto()
    # Images, audio and moderation.
    MEDIA = auto()
    TOKEN_COUNT = auto()
    # Fetching, cancelling or deleting a stored response, or fetching a model.
    LOOKUP = auto()
    MODEL_LIST = auto()
    # Batches, fine-tuning, realtime and whatever else cannot be metered.
    OTHER = auto()


class Route(NamedTuple):
    kind: Kind
    api: Api
    # Where the path names it, the path decides.
    model: str | None = None


# A gateway may serve an API below any prefix, such as /v1 or /backend-api/codex.
_PREFIX = r"(?:/[\w.-]+)*"
_MODEL = r"(?P<model>[^/]+)"
_AZURE = f"/openai/deployments/{_MODEL}"
_OPENAI = f"(?:{_AZURE}|{_PREFIX})"
_GOOGLE = r"/v1(?:alpha|beta1?)?(?:(?:/projects/[^/]+/locations/[^/]+)?/publishers/[^/]+)?/models"
_VERTEX_CLAUDE = r"/v1(?:beta1)?/projects/[^/]+/locations/[^/]+/publishers/anthropic/models"

# The first row that matches decides.
_ROUTES = [
    (method, re.compile(pattern), kind, api)
    for method, pattern, kind, api in (
        ("POST", f"{_PREFIX}/responses(?:/compact)?", Kind.GENERATION, Api.RESPONSES),
        ("POST", f"{_PREFIX}/responses/input_tokens", Kind.TOKEN_COUNT, Api.RESPONSES),
        ("POST", f"{_PREFIX}/responses/[^/]+/cancel", Kind.LOOKUP, Api.RESPONSES),
        ("POST", f"{_PREFIX}/threads/[^/]+/messages", Kind.OTHER, Api.CHAT),
        ("POST", f"{_PREFIX}/messages", Kind.GENERATION, Api.ANTHROPIC),
        ("POST", f"{_PREFIX}/messages/count_tokens", Kind.TOKEN_COUNT, Api.ANTHROPIC),
        ("POST", f"{_OPENAI}(?:/chat)?/completions", Kind.GENERATION, Api.CHAT),
        ("POST", f"{_OPENAI}/(?:embeddings|rerank)", Kind.EMBEDDING, Api.CHAT),
        ("POST", f"{_OPENAI}/(?:moderations|images/(?:generations|edits|variations))", Kind.MEDIA, Api.CHAT),
        ("POST", f"{_OPENAI}/audio/(?:speech|transcriptions|translations)", Kind.MEDIA, Api.CHAT),
        ("POST", f"{_AZURE}(?:/[a-z]+)+", Kind.OTHER, Api.CHAT),
        ("POST", f"{_VERTEX_CLAUDE}/count-tokens:rawPredict", Kind.TOKEN_COUNT, Api.ANTHROPIC),
        ("POST", f"{_VERTEX_CLAUDE}/{_MODEL}:(?:streamR|r)awPredict", Kind.GENERATION, Api.ANTHROPIC),
        ("POST", f"{_GOOGLE}/{_MODEL}:(?:streamR|r)awPredict", Kind.GENERATION, Api.CHAT),
        ("POST", f"{_GOOGLE}/{_MODEL}:(?:streamG|g)enerateContent", Kind.GENERATION, Api.GEMINI),
        ("POST", f"{_GOOGLE}/{_MODEL}:(?:embedContent|batchEmbedContents)", Kind.EMBEDDING, Api.GEMINI),
        ("POST", f"{_GOOGLE}/(?P<model>[^/]*embedding[^/]*):predict", Kind.EMBEDDING, Api.GEMINI),
        ("POST", f"{_GOOGLE}/{_MODEL}:predict", Kind.MEDIA, Api.GEMINI),
        ("POST", f"{_GOOGLE}/{_MODEL}:(?:count|compute)Tokens", Kind.TOKEN_COUNT, Api.GEMINI),
        ("POST", f"{_GOOGLE}/{_MODEL}:[A-Za-z]+", Kind.OTHER, Api.GEMINI),
        ("POST", f"/model/{_MODEL}/converse(?:-stream)?", Kind.GENERATION, Api.BEDROCK),
        ("POST", f"/model/{_MODEL}/invoke(?:-with-response-stream)?", Kind.GENERATION, Api.BEDROCK),
        ("POST", f"/model/{_MODEL}/count-tokens", Kind.TOKEN_COUNT, Api.BEDROCK),
        ("POST", f"/model/{_MODEL}/[a-z-]+", Kind.OTHER, Api.BEDROCK),
        ("GET", f"{_PREFIX}/responses/[^/]+(?:/input_items)?", Kind.LOOKUP, Api.RESPONSES),
        ("DELETE", f"{_PREFIX}/responses/[^/]+", Kind.LOOKUP, Api.RESPONSES),
        ("GET", "/v1(?:alpha|beta)/models", Kind.MODEL_LIST, Api.GEMINI),
        ("GET", "/v1(?:alpha|beta)/models/[^/:]+", Kind.LOOKUP, Api.GEMINI),
        ("GET", f"{_PREFIX}/models", Kind.MODEL_LIST, Api.CHAT),
        ("GET", f"{_PREFIX}/models/[^/]+", Kind.LOOKUP, Api.CHAT),
    )
]


def route_of(method: str, path: str) -> Route:
    """The path is as it was sent, without its query."""
    for its_method, pattern, kind, api in _ROUTES:
        if its_method == method and (match := pattern.fullmatch(path)):
            model = match.groupdict().get("model")
            return Route(kind, api, model and unquote(model, errors="surrogateescape"))
    return Route(Kind.OTHER, Api.ANTHROPIC if path.startswith("/v1/messages") else Api.CHAT)
