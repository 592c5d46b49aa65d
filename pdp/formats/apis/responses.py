"""OpenAI's Responses API."""

from collections.abc import Iterable

from pdp.formats.answers import MOST_USES, Answer, Json, ModelRun, RunBy, count, name_in, text_in
from pdp.formats.apis import ModelApi
from pdp.formats.apis.chat import report_usage, tokens_in
from pdp.formats.apis.media import picture_tokens
from pdp.formats.prompts import DEFAULT_IMAGE_MODEL, Prompt
from pdp.formats.text_events import text_event
from pdp.units import Units

# An event that repeats earlier output, such as response.output_text.done, has it under other keys.
_OUTPUT = frozenset(("delta", "content", "text", "refusal", "arguments", "input"))
# The tools that the provider runs by itself, with the unit of the fee for each use.
_TOOL_FEES = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "",
    "mcp_call": "",
}
# For an answer that does not count its pictures' tokens: those of a square one on gpt-image-1, by quality.
_PICTURE_TOKENS = {"low": 272, "medium": 1056, "high": 4160}


class ResponsesApi(ModelApi):
    only_text = text_event(
        '{"type":"response.output_text.delta",<"delta":TEXT>}',
        "sequence_number item_id output_index content_index logprobs obfuscation",
    )

    def prompt(self, fields: Json) -> Prompt:
        given = [item for key in ("input", "tools") if isinstance(fields.get(key), list) for item in fields[key]]
        prompt, containers = super().prompt(fields), frozenset(filter(None, map(_container_of, given)))
        return prompt._replace(containers=containers, background=fields.get("background") is True)

    def _read(self, event: Json, answer: Answer) -> None:
        if "delta" in event:
            return answer.wrote(text_in(event["delta"], _OUTPUT), "reasoning" in event.get("type", ""))
        if event.get("type") == "response.output_item.added":
            if (kind := event["item"].get("type")) in _TOOL_FEES:
                answer.started_tool(_TOOL_FEES[kind])
            elif kind == "reasoning":
                answer.started_reasoning()
        if "item" in event:
            _count_picture(event["item"], count(event, "output_index"), answer)
        if event.get("type") == "response.output_item.done":
            answer.tool_uses += _fees_for([event.get("item")], answer)
        answer.wrote(text_in(event.get("output"), _OUTPUT))
        whole = event.get("response") or event
        answer.failed |= bool(whole.get("error"))
        answer.image_model = _image_model(whole.get("tools") or ()) or answer.image_model
        for place, item in enumerate(whole.get("output") or ()):
            _count_picture(item, place, answer)
        if whole.get("background") is True:
            answer.background_id = str(whole.get("id") or "")
        if usage := whole.get("usage"):
            answer.id = str(whole.get("id") or "")
            _count_tools(whole, answer)
            pictures = (whole.get("tool_usage") or {}).get("image_gen") or {}
            drawn = picture_tokens(pictures) if count(pictures, "output_tokens") else None
            report_usage(answer, whole, usage, final=whole.get("status") not in ("queued", "in_progress"))
            if drawn:
                own = ModelRun(RunBy.REQUESTED_MODEL, answer.model, tokens_in(usage))
                answer.runs, answer.pictures = [own, ModelRun(RunBy.TOOL, answer.image_model, drawn)], {}


def _image_model(tools: Iterable[object]) -> str:
    """Empty if there is no image tool."""
    painters = (tool for tool in tools if isinstance(tool, dict) and tool.get("type") == "image_generation")
    return next((name_in(tool.get("model")) or DEFAULT_IMAGE_MODEL for tool in painters), "")


def _count_picture(item: object, place: int, answer: Answer) -> None:
    """It counts from its start, since a stream shows drafts. An oblong one has half as many tokens again."""
    if isinstance(item, dict) and item.get("type") == "image_generation_call":
        tokens = _PICTURE_TOKENS.get(str(item.get("quality")), _PICTURE_TOKENS["high"])
        tokens += 0 if item.get("size") in (None, "auto", "1024x1024") else tokens // 2
        answer.pictures[place] = 0 if item.get("status") == "failed" else tokens


def _count_tools(whole: Json, answer: Answer) -> None:
    """The last event of a stream may or may not list the output again."""
    listed = _fees_for(whole.get("output") or (), answer)
    uses = Units({unit: max(listed[unit], answer.tool_uses[unit]) for unit in {*listed, *answer.tool_uses}})
    if "num_requests" in (searches := (whole.get("tool_usage") or {}).get("web_search") or {}):
        uses["web_searches"] = count(searches, "num_requests", most=MOST_USES)
    if any(str(tool.get("type")).startswith("web_search_preview") for tool in whole.get("tools") or ()):
        uses["preview_web_searches"] = uses["web_searches"]
    answer.tool_uses = uses


def _fees_for(items: Iterable[object], answer: Answer) -> Units:
    """Opening a page that a search found is free. A container is paid for once, however often it is used."""
    fees = Units()
    for item in items:
        match item:
            case {"type": "web_search_call", "action": {"type": action}} if action != "search":
                pass
            case {"type": "web_search_call", "status": "completed"}:
                fees["web_searches"] += 1
            case {"type": "file_search_call", "status": "completed"}:
                fees["storage_searches"] += 1
            case _ if container := _container_of(item):
                answer.containers.add(container)
    return fees


def _container_of(item: object) -> str:
    match item:
        case {"container_id": str(name)} | {"container": str(name)} | {"environment": {"container_id": str(name)}}:
            return name
    return ""
