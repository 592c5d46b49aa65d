"""What LiteLLM has shown of a call's answer. Its hooks each show a part, in no fixed order."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

import httpx
from pydantic import BaseModel

from pdp.formats.life import ModelCall
from pdp.formats.routes import Kind, Route, reader_of
from pdp.formats.streams import ServerSentEvents

# Timed out, or given up by the client: the provider may have done the work.
_CUT_OFF = (408, 499)
# The connection broke after the request was sent.
_RESET = (httpx.ReadError, httpx.RemoteProtocolError)
# Unless the request was never sent, or the provider itself answered with that status.
_NOT_BILLED = (httpx.ConnectTimeout, httpx.PoolTimeout, httpx.HTTPStatusError)


class Outcome:
    def __init__(self, life: ModelCall, route: Route) -> None:
        self.life, self.answer, self._route = life, life.answer, route
        # The deployment of the latest attempt.
        self.deployment = ""
        self.credential = ""
        self.readings_sent = False
        self.speaks_gemini = False
        # The id of the call that LiteLLM has translated this one into.
        self.translated_id = ""
        self.failure: BaseException | None = None
        # LiteLLM's record of a call that succeeded, which it writes in the background.
        self.record: Mapping[str, Any] = {}
        self.recorded = asyncio.Event()
        self._attempt_answered = False
        self._stream: Any = None
        self.ended_at: float | None = None
        self._stream_finished = False
        self._choice_finished = False
        self._usage_hidden = False
        self._events = ServerSentEvents()

    def attempt(self, deployment: str, credential: str, *, speaks_gemini: bool) -> None:
        self.deployment, self.credential, self.speaks_gemini = deployment, credential, speaks_gemini
        self.readings_sent = self._attempt_answered = False
        self.life.sent(time.monotonic())

    def add_whole(self, response: Any) -> None:
        """Where LiteLLM translates between APIs, the provider's own answer comes first."""
        if not self._attempt_answered:
            self.answer.begun = self._attempt_answered = True
            heard = (getattr(response, "_hidden_params", None) or {}).get("audio_transcription_duration")
            self._read({"duration": heard, **fields_of(response, without="data")})

    def start_stream(self, stream: Any) -> None:
        self.answer.begun, self._stream = True, stream

    def add_chunk(self, chunk: Any) -> None:
        self.answer.begun = True
        if isinstance(chunk, bytes | str):
            for piece in self._events.feed(chunk.encode(errors="replace") if isinstance(chunk, str) else chunk):
                self._read(piece.event or {})
        else:
            for choice in getattr(chunk, "choices", None) or ():
                self._choice_finished |= bool(getattr(choice, "finish_reason", None))
            self._read(fields_of(chunk, without="usage"))

    def end_stream(self, finished: bool) -> None:
        self.end()
        self._stream_finished = finished
        # In a chat stream LiteLLM makes up usage where the provider gave none, and hides what came early.
        chunks = getattr(self._stream, "chunks", None) or ()
        self._usage_hidden = self._choice_finished and finished and not chunks
        for chunk in reversed(chunks):
            if getattr(getattr(chunk, "usage", None), "prompt_tokens", 0):
                tiers = (getattr(each, "service_tier", None) for each in reversed(chunks))
                self._read({"usage": fields_of(chunk.usage), "service_tier": next(filter(None, tiers), None)})
                self.answer.final &= finished or self._choice_finished
                break

    def end(self) -> None:
        self.ended_at = self.ended_at or time.monotonic()

    def add_record(self, record: Mapping[str, Any]) -> None:
        self.record = record
        self.recorded.set()

    def complete_from_record(self) -> None:
        """Some routes show the usage nowhere else, and a translated stream leaves out what was cached."""
        hidden = (self._stream is None or self._usage_hidden) and not self.answer.final
        if hidden or (self.translated_id and self._stream is not None and self.answer.units):
            self._read({"usage": (self.record.get("metadata") or {}).get("usage_object")})

    def awaits_record(self) -> bool:
        """Whether LiteLLM's record will tell more. That of a call with no usage has only LiteLLM's own count."""
        if self.life.sent_at is None or self.failure:
            return False
        if self._stream is not None:
            return self._stream_finished or self.answer.final
        return self.answer.final or not (self.answer.begun and self._route.kind is Kind.GENERATION)

    @property
    def error_type(self) -> str:
        if self.failure is None:
            return self.answer.error_type
        return str(getattr(self.failure, "status_code", None) or type(self.failure).__name__)

    @property
    def is_free(self) -> bool:
        """It came from LiteLLM's cache, or the provider never began an answer."""
        if self.life.sent_at is None or self.record.get("cache_hit"):
            return True
        if self.failure is None or _was_cut_off(self.failure):
            return False
        return not (self.answer.shown_bytes or self.answer.units or (self.answer.begun and self._stream is None))

    def _read(self, event: Mapping[str, Any]) -> None:
        reader = reader_of(event) if self._route.kind is Kind.GENERATION else self._route.reader
        reader.read(event, self.answer)


def _was_cut_off(failure: BaseException) -> bool:
    chain = [failure]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    unbilled = any(isinstance(cause, _NOT_BILLED) for cause in chain)
    reset = any(isinstance(cause, _RESET) for cause in chain)
    return (reset or getattr(failure, "status_code", None) in _CUT_OFF) and not unbilled


def fields_of(value: Any, without: str = "") -> Mapping[str, Any]:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude={without}, warnings=False)
    return value if isinstance(value, dict) else {}
