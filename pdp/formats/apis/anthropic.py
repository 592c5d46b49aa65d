"""Anthropic's Messages API."""

from pdp.formats.answers import (
    MOST_USES,
    Answer,
    Json,
    ModelRun,
    RunBy,
    cached_apart,
    count,
    name_in,
    stated_cost,
    text_in,
)
from pdp.formats.apis import ModelApi
from pdp.formats.prompts import Prompt, tier_in
from pdp.formats.text_events import text_event
from pdp.units import Units

_OUTPUT = frozenset(("text", "thinking", "partial_json", "input"))
_RUN_BY = {"fallback_message": RunBy.FALLBACK, "advisor_message": RunBy.TOOL}


class MessagesApi(ModelApi):
    only_text = text_event('{"type":"content_block_delta",<"delta":{"type":"text_delta","text":TEXT}}', "index")

    def prompt(self, fields: Json) -> Prompt:
        return super().prompt(fields)._replace(region=_region(fields))

    def _read(self, event: Json, answer: Answer) -> None:
        delta = event.get("delta") or {}
        if "text" in delta and type(text := delta["text"]) is str:
            return answer.wrote(text)
        answer.wrote(text_in(delta or event.get("content"), _OUTPUT), "thinking" in delta)
        if (block := event.get("content_block")) and block.get("type") in ("server_tool_use", "mcp_tool_use"):
            answer.started_tool("web_searches" if block.get("name") == "web_search" else "")
        elif block and block.get("type") in ("thinking", "redacted_thinking"):
            answer.started_reasoning()
        whole = event.get("message") or event
        # Another maker's model behind this API may reason unannounced.
        answer.announces_reasoning |= "message" in event and "claude" in str(whole.get("model"))
        if usage := whole.get("usage"):
            # A stream's reports are cumulative, but may leave out what has not changed.
            answer.usage_so_far |= {
                key: value for key, value in usage.items() if value or key not in answer.usage_so_far
            }
            usage = answer.usage_so_far
            report_tokens(answer, whole, usage, _tokens(usage), final=event.get("type") != "message_start")


def report_tokens(answer: Answer, whole: Json, usage: Json, tokens: Units, *, final: bool) -> None:
    """With the rest of Anthropic's usage, which gateways keep when they translate it into OpenAI's form."""
    if searches := count(usage.get("server_tool_use") or {}, "web_search_requests", most=MOST_USES):
        answer.tool_uses = answer.tool_uses.replace(web_searches=searches)
    answer.region, answer.stated_usd = _region(usage), stated_cost(usage)
    answer.runs = _runs(usage.get("iterations") or [], tokens)
    answer.report(tokens, final=final, model=whole.get("model"), service_tier=tier_in(usage) or tier_in(whole))


def _region(fields: Json) -> str:
    region = name_in(fields.get("inference_geo"))
    return "" if region == "not_available" else region


def _tokens(usage: Json) -> Units:
    return cached_apart(
        count(usage, "input_tokens", needed=True),
        count(usage, "cache_read_input_tokens"),
        count(usage, "cache_creation_input_tokens"),
        count(usage, "output_tokens"),
        count(usage.get("cache_creation") or {}, "ephemeral_1h_input_tokens"),
    )


def _runs(iterations: list[Json], totals: Units) -> list[ModelRun]:
    kinds = {each.get("type") for each in iterations}
    runs = [
        ModelRun(_RUN_BY.get(each["type"], RunBy.REQUESTED_MODEL), name_in(each.get("model")), _tokens(each))
        for each in iterations
        # An attempt that was declined before it wrote anything is not billed.
        if each["type"] != "message" or each.get("output_tokens") or "fallback_message" not in kinds
    ]
    # The totals cover the runs that wrote the message, but not an advisor's or a compaction's.
    if runs and kinds.isdisjoint(("message", "fallback_message")):
        runs.insert(0, ModelRun(RunBy.REQUESTED_MODEL, "", totals))
    return runs
