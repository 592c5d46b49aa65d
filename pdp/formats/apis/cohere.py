"""Cohere's API. It bills fewer tokens than its models read, and lists those as `billed_units`."""

from pdp.formats.answers import MOST_USES, Answer, Json, count, text_in
from pdp.formats.apis.chat import ChatApi
from pdp.formats.apis.media import EmbeddingApi
from pdp.units import Units

_OUTPUT = frozenset(
    (
        "delta",
        "message",
        "content",
        "text",
        "thinking",
        "tool_plan",
        "tool_calls",
        "function",
        "arguments",
        "generations",
    )
)


class CohereChatApi(ChatApi):
    """Others serve OpenAI's chat on the same path, and report usage unasked as Cohere does."""

    def asking_for_usage(self, body: bytes, fields: Json, provider: str, path: str, model: str) -> bytes | None:
        return None

    def _read(self, event: Json, answer: Answer) -> None:
        if "choices" in event:
            return super()._read(event, answer)
        answer.wrote(text_in(event, _OUTPUT))
        # A stream's last event has it one level down.
        _report_billed(event.get("delta") or event.get("response") or event, answer)


class CohereEmbeddingApi(EmbeddingApi):
    """LiteLLM gives every provider's reranking in this form. Others answer on the same path in OpenAI's."""

    def _read(self, event: Json, answer: Answer) -> None:
        if not _report_billed(event, answer):
            super()._read(event, answer)


def _report_billed(whole: Json, answer: Answer) -> bool:
    if billed := (whole.get("meta") or whole.get("usage") or {}).get("billed_units"):
        pictures = count(billed, "image_tokens")
        units = Units(
            input_tokens=(count(billed, "input_tokens") or count(billed, "total_tokens")) + pictures,
            input_image_tokens=pictures,
            output_tokens=count(billed, "output_tokens"),
            rerank_searches=count(billed, "search_units", most=MOST_USES),
        )
        answer.report(units, final=True)
    return bool(billed)
