"""OpenAI's answers, and rerank, which its imitators serve."""

from itertools import count
from uuid import uuid4

from demo.provider.wire import Stream, Whole, sse


def chat(asked):
    delta = {"role": "assistant", "content": ""}
    message = {"message": {"role": "assistant", "content": asked.script.text}}
    deltas = [{"delta": delta}, *({"delta": {"content": piece}} for piece in asked.script.pieces), {"delta": {}}]
    return _choices(asked, "chat.completion", message, "chat.completion.chunk", deltas)


def completion(asked):
    deltas = [{"text": piece} for piece in ("", *asked.script.pieces, "")]
    return _choices(asked, "text_completion", {"text": asked.script.text}, "text_completion", deltas)


def _choices(asked, kind, whole, chunk_kind, deltas):
    used = asked.script.usage
    common = {"id": f"chatcmpl-{uuid4().hex}", "created": 1, "model": asked.model, **_tier(asked)}
    usage = asked.usage(
        {
            "prompt_tokens": used.prompt,
            "completion_tokens": used.output,
            "total_tokens": used.total,
            "prompt_tokens_details": _cached(used),
        }
    )
    if not asked.body.get("stream"):
        return Whole(
            {**common, "object": kind, "choices": [{"index": 0, **whole, "finish_reason": "stop"}], **usage}
        )
    wanted = (asked.body.get("stream_options") or {}).get("include_usage")
    chunk = {**common, "object": chunk_kind, **({"usage": None} if wanted else {})}
    ends = [None] * (len(deltas) - 1) + ["stop"]
    first, *pieces, last = (
        sse({**chunk, "choices": [{"index": 0, **delta, "finish_reason": end}]})
        for delta, end in zip(deltas, ends, strict=True)
    )
    report = [sse({**chunk, "choices": [], **usage})] if wanted and usage else []
    return Stream([first], pieces, [last, *report, b"data: [DONE]\n\n"])


def finished_response(asked):
    content = [{"type": "output_text", "text": asked.script.text, "annotations": []}]
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    common = {"id": f"resp_{uuid4().hex}", "object": "response", "created_at": 1, "model": asked.model}
    common |= {"background": bool(asked.body.get("background")), **_tier(asked)}
    search = {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "pdp"}}
    searches = [{**search, "id": f"ws_{number}"} for number in range(asked.script.usage.web_searches)]
    for used in asked.script.advisors.values():
        counts = {"input_tokens": used.prompt, "output_tokens": used.output, "total_tokens": used.total}
        common["tool_usage"] = {"image_gen": counts, "web_search": {"num_requests": len(searches)}}
    return {**common, "status": "completed", "output": [*searches, message], **_response_usage(asked)}


def response(asked, finished):
    unfinished = {**finished, "status": "queued" if finished["background"] else "in_progress"}
    unfinished |= {"output": [], "usage": None}
    if not asked.body.get("stream"):
        return Whole(unfinished if finished["background"] else finished)
    message, numbers = finished["output"][-1], count()
    [part], place = message["content"], {"item_id": message["id"], "output_index": 0, "content_index": 0}

    def event(kind, **members):
        return sse({"type": f"response.{kind}", "sequence_number": next(numbers), **members})

    return Stream(
        [
            event("created", response=unfinished),
            event("output_item.added", output_index=0, item={**message, "status": "in_progress", "content": []}),
            event("content_part.added", **place, part={**part, "text": ""}),
        ],
        [event("output_text.delta", **place, delta=piece, logprobs=[]) for piece in asked.script.pieces],
        [
            event("output_text.done", **place, text=part["text"], logprobs=[]),
            event("content_part.done", **place, part=part),
            event("output_item.done", output_index=0, item=message),
            event("completed", response=finished),
        ],
    )


def compaction(asked):
    output = [{"type": "compaction", "id": "cmp_1", "encrypted_content": "c3VtbWFyeQ=="}]
    common = {"id": f"resp_{uuid4().hex}", "object": "response.compaction", "created_at": 1}
    return Whole({**common, "output": output, **_response_usage(asked)})


def input_tokens(asked):
    return Whole({"object": "response.input_tokens", "input_tokens": asked.script.usage.prompt}, billed=False)


def embedding(asked):
    tokens, data = asked.script.usage.prompt, [{"object": "embedding", "index": 0, "embedding": [0.5, 0.5]}]
    usage = asked.usage({"prompt_tokens": tokens, "total_tokens": tokens})
    return Whole({"object": "list", "model": asked.model, "data": data, **usage})


def rerank(asked):
    usage = asked.usage({"total_tokens": asked.script.usage.prompt})
    return Whole({"id": uuid4().hex, "results": [{"index": 0, "relevance_score": 0.5}], **usage})


def image(asked):
    usage = _media_usage(asked, input_tokens_details={"text_tokens": asked.script.usage.prompt, "image_tokens": 0})
    return Whole({"created": 1, "data": [{"b64_json": "aW1hZ2U="}], **usage})


def speech(_):
    return Whole(b"ID3 not really sound", "audio/mpeg")


def transcription(asked):
    details = {"text_tokens": asked.script.usage.prompt, "audio_tokens": 0}
    return Whole({"text": asked.script.text, **_media_usage(asked, type="tokens", input_token_details=details)})


def moderation(asked):
    result = {"flagged": False, "categories": {}, "category_scores": {}, "category_applied_input_types": {}}
    return Whole({"id": f"modr-{uuid4().hex}", "model": asked.model, "results": [result]})


def _media_usage(asked, **more):
    used = asked.script.usage
    return asked.usage(
        {"input_tokens": used.prompt, "output_tokens": used.output, "total_tokens": used.total, **more}
    )


def _response_usage(asked):
    used = asked.script.usage
    reasoning = {"reasoning_tokens": used.output // 4}
    return _media_usage(asked, input_tokens_details=_cached(used), output_tokens_details=reasoning)


def _cached(used):
    details = {"cached_tokens": used.cache_read, "cache_write_tokens": used.written}
    if used.cache_write_1h:  # As a gateway that translates Anthropic's answers gives it.
        details["cache_creation_token_details"] = {"ephemeral_1h_input_tokens": used.cache_write_1h}
    return details


def _tier(asked):
    return {"service_tier": asked.tier or "default"}
