"""The table from a method and a path to the kind of call, and the module that reads it."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from pdp.formats.answers import Json
from pdp.formats.apis import ModelApi, anthropic, bedrock, chat, cohere, gemini, interactions, media, ocr, responses


class Api(Enum):
    """Whose form of error a client expects."""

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
    reader: ModelApi
    # Where the path names it, the path decides.
    model: str | None = None
    region: str = ""


# A gateway may serve an API below any prefix, such as /v1 or /backend-api/codex.
_PREFIX = r"(?:/[\w.-]+)*"
_MODEL = r"(?P<model>[^/]+)"
_AZURE = f"/openai/deployments/{_MODEL}"
_OPENAI = f"(?:{_AZURE}|{_PREFIX})"
_LOCATION = r"/projects/[^/]+/locations/(?P<region>[a-z0-9-]{1,64})"
_GOOGLE = rf"/v1(?:alpha|beta1?)?(?:(?:{_LOCATION})?/publishers/[^/]+)?/models"
_VERTEX_CLAUDE = rf"/v1(?:beta1)?{_LOCATION}/publishers/anthropic/models"
_INTERACTIONS = rf"/v1(?:alpha|beta[12]?)?(?:{_LOCATION})?/interactions"

_CHAT = Api.CHAT, chat.ChatApi()
_EMBEDDINGS = Api.CHAT, media.EmbeddingApi()
_RESPONSES = Api.RESPONSES, responses.ResponsesApi()
_MESSAGES = Api.ANTHROPIC, anthropic.MessagesApi()
_GEMINI = Api.GEMINI, gemini.GeminiApi()
_GEMINI_EMBEDDINGS = Api.GEMINI, gemini.GeminiEmbeddingApi()
_INTERACTION = Api.GEMINI, interactions.InteractionsApi()
_COHERE_EMBEDDINGS = Api.CHAT, cohere.CohereEmbeddingApi()
_CONVERSE = Api.BEDROCK, bedrock.ConverseApi()

# The first row that matches decides.
_ROUTES = [
    (method, re.compile(pattern), Route(kind, *api))
    for method, pattern, kind, api in (
        ("POST", f"{_PREFIX}/responses(?:/compact)?", Kind.GENERATION, _RESPONSES),
        ("POST", f"{_PREFIX}/responses/input_tokens", Kind.TOKEN_COUNT, _RESPONSES),
        ("POST", f"{_PREFIX}/responses/[^/]+/cancel", Kind.LOOKUP, _RESPONSES),
        ("POST", f"{_PREFIX}/threads/[^/]+/messages", Kind.OTHER, _CHAT),
        ("POST", f"{_PREFIX}/messages", Kind.GENERATION, _MESSAGES),
        ("POST", f"{_PREFIX}/messages/count_tokens", Kind.TOKEN_COUNT, _MESSAGES),
        ("POST", f"{_OPENAI}(?:/chat)?/completions", Kind.GENERATION, _CHAT),
        ("POST", f"{_PREFIX}/v[12]/(?:chat|generate)", Kind.GENERATION, (Api.CHAT, cohere.CohereChatApi())),
        ("POST", f"{_PREFIX}/v[12]/(?:tokenize|detokenize|tokenize-text)", Kind.TOKEN_COUNT, _CHAT),
        ("POST", f"{_OPENAI}/(?:multimodal|contextualized)?embeddings", Kind.EMBEDDING, _EMBEDDINGS),
        ("POST", f"{_OPENAI}/(?:embed|rerank)", Kind.EMBEDDING, _COHERE_EMBEDDINGS),
        ("POST", f"{_PREFIX}/ocr", Kind.MEDIA, (Api.CHAT, ocr.OcrApi())),
        ("POST", _INTERACTIONS, Kind.GENERATION, _INTERACTION),
        ("POST", f"{_INTERACTIONS}/[^/]+/cancel", Kind.LOOKUP, _INTERACTION),
        ("POST", f"{_OPENAI}/moderations", Kind.MEDIA, _EMBEDDINGS),
        ("POST", f"{_OPENAI}/images(?:/generations|/edits|/variations)?", Kind.MEDIA, (Api.CHAT, media.ImageApi())),
        ("POST", f"{_OPENAI}/(?:audio/speech|speak|tts)", Kind.MEDIA, (Api.CHAT, media.SpeechApi())),
        ("POST", f"{_OPENAI}/audio/trans(?:crip|la)tions", Kind.MEDIA, (Api.CHAT, media.TranscriptionApi())),
        ("POST", f"{_AZURE}(?:/[a-z]+)+", Kind.OTHER, _CHAT),
        ("POST", f"{_VERTEX_CLAUDE}/count-tokens:rawPredict", Kind.TOKEN_COUNT, _MESSAGES),
        ("POST", f"{_VERTEX_CLAUDE}/{_MODEL}:(?:streamR|r)awPredict", Kind.GENERATION, _MESSAGES),
        ("POST", f"{_GOOGLE}/{_MODEL}:(?:streamR|r)awPredict", Kind.GENERATION, _CHAT),
        ("POST", f"{_GOOGLE}/{_MODEL}:(?:streamG|g)enerateContent", Kind.GENERATION, _GEMINI),
        ("POST", f"{_GOOGLE}/{_MODEL}:(?:embedContent|batchEmbedContents)", Kind.EMBEDDING, _GEMINI_EMBEDDINGS),
        ("POST", f"{_GOOGLE}/(?P<model>[^/]*embedding[^/]*):predict", Kind.EMBEDDING, _GEMINI_EMBEDDINGS),
        ("POST", f"{_GOOGLE}/{_MODEL}:predict", Kind.MEDIA, (Api.GEMINI, gemini.ImagenApi())),
        ("POST", f"{_GOOGLE}/{_MODEL}:predictLongRunning", Kind.MEDIA, (Api.GEMINI, gemini.VeoApi())),
        ("POST", f"{_GOOGLE}/{_MODEL}:fetchPredictOperation", Kind.LOOKUP, _GEMINI),
        ("POST", f"{_GOOGLE}/{_MODEL}:(?:count|compute)Tokens", Kind.TOKEN_COUNT, _GEMINI),
        ("POST", f"{_GOOGLE}/{_MODEL}:[A-Za-z]+", Kind.OTHER, _GEMINI),
        ("POST", f"/model/{_MODEL}/converse(?:-stream)?", Kind.GENERATION, _CONVERSE),
        (
            "POST",
            f"/model/{_MODEL}/invoke(?:-with-response-stream)?",
            Kind.GENERATION,
            (Api.BEDROCK, bedrock.InvokeApi()),
        ),
        ("POST", f"/model/{_MODEL}/count-tokens", Kind.TOKEN_COUNT, _CONVERSE),
        ("POST", f"/model/{_MODEL}/[a-z-]+", Kind.OTHER, _CONVERSE),
        ("GET", f"{_PREFIX}/responses/[^/]+(?:/input_items)?", Kind.LOOKUP, _RESPONSES),
        ("DELETE", f"{_PREFIX}/responses/[^/]+", Kind.LOOKUP, _RESPONSES),
        ("GET", f"{_INTERACTIONS}/[^/]+", Kind.LOOKUP, _INTERACTION),
        ("DELETE", f"{_INTERACTIONS}/[^/]+", Kind.LOOKUP, _INTERACTION),
        ("GET", "/v1(?:alpha|beta)/models", Kind.MODEL_LIST, _GEMINI),
        ("GET", "/v1(?:alpha|beta)/models/[^/:]+(?:/operations/[^/:]+)?", Kind.LOOKUP, _GEMINI),
        ("GET", f"{_PREFIX}/models", Kind.MODEL_LIST, _CHAT),
        ("GET", f"{_PREFIX}/models/[^/]+", Kind.LOOKUP, _CHAT),
    )
]


@lru_cache(64)
def route_of(method: str, path: str) -> Route:
    """The path is as it was sent, without its query."""
    for its_method, pattern, route in _ROUTES:
        if its_method == method and (match := pattern.fullmatch(path)):
            named = {
                key: unquote(text, errors="surrogateescape") for key, text in match.groupdict().items() if text
            }
            return route._replace(model=named.get("model"), region=named.get("region", "")) if named else route
    return Route(Kind.OTHER, *(_MESSAGES if path.startswith("/v1/messages") else _CHAT))


def is_streamed(target: str, fields: Json) -> bool:
    """Whether the answer will come as events. `target` is the request's path and query."""
    path, _, query = target.partition("?")
    if path.endswith("enerateContent"):
        # Without `alt=sse` it is one JSON array, which cannot be read until it is whole.
        return path.endswith(":streamGenerateContent") and "alt=sse" in query
    return path.endswith("-stream") if path.startswith("/model/") else fields.get("stream") is True


def reader_of(event: Json) -> ModelApi:
    """For a gateway that translates between APIs, so that only its fields show which one an event is in."""
    if not isinstance(kind := event.get("type") or event.get("object"), str):
        kind = ""
    if kind.startswith("response"):
        return _RESPONSES[1]
    if kind == "interaction" or "event_type" in event:
        return _INTERACTION[1]
    if kind.startswith(("message", "content_block")):
        return _MESSAGES[1]
    return _GEMINI[1] if "candidates" in event or "usageMetadata" in event else _CHAT[1]
