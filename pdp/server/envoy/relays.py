"""What is done with a provider's answer on its way to the client."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pdp.formats.answers import Answer
from pdp.formats.headers import usage_in
from pdp.formats.streams import Splitter, splitter_for

MAX_LIST_BYTES = 8 * 1024 * 1024


class Relay:
    """Passes an answer on, and does nothing else."""

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        pass

    def forward(self, chunk: bytes, last: bool) -> bytes:
        """What the client gets in the chunk's place."""
        return chunk


class UsageRelay(Relay):
    """Reads usage as it passes."""

    def __init__(self, hides_usage: bool = False) -> None:
        self.answer = Answer()
        self.splitter = Splitter()
        # Whether all that the client has got is whole events.
        self.between_events = True
        self._hides_usage = hides_usage
        self._usage_in_headers: Mapping[str, int] = {}

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._usage_in_headers = usage_in(headers)
        if headers.get("content-encoding", "identity") == "identity":
            # Codex's backend only streams, and gives no type.
            self.splitter = splitter_for(headers.get("content-type", "text/event-stream"))

    def forward(self, chunk: bytes, last: bool) -> bytes:
        pieces, kept = self.splitter.feed(chunk), []
        if last:
            pieces += self.splitter.end()
        for raw, event, ends_event in pieces:
            if event is not None:
                self.answer.add(event)
                if self._hides_usage and event.get("usage") and event.get("choices") == []:
                    continue
            kept.append(raw)
            self.between_events = ends_event
        if last and self._usage_in_headers and self.answer.tokens is None:
            self.answer.add({"usage": self._usage_in_headers})
        return b"".join(kept)


class ListRelay(Relay):
    """Holds a list of models until it is whole, and removes those that the caller may not use."""

    def __init__(self, allowed: Callable[[Sequence[str]], set[str]]) -> None:
        self._allowed = allowed
        self._held: bytearray | None = None

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._held = bytearray() if status == 200 else None

    def forward(self, chunk: bytes, last: bool) -> bytes:
        if self._held is None:
            return chunk
        self._held += chunk
        if not last and len(self._held) <= MAX_LIST_BYTES:
            return b""
        body, self._held = bytes(self._held), None
        # A list that cannot be read is passed on: it only names models, and each call is still checked.
        with suppress(ValueError, RecursionError, TypeError, KeyError, AttributeError):
            listing = json.loads(body)
            for key in listing.keys() & {"data", "models"}:
                allowed = self._allowed([_name(entry) for entry in listing[key]])
                listing[key] = [entry for entry in listing[key] if _name(entry) in allowed]
            return json.dumps(listing).encode()
        return body


def _name(entry: Mapping[str, Any]) -> str:
    """As OpenAI and Anthropic, Codex, or Gemini give it."""
    return str(entry.get("id") or entry.get("slug") or entry["name"].removeprefix("models/"))


def asking_for_usage(body: bytes, fields: Mapping[str, Any]) -> bytes | None:
    """The request for an OpenAI chat stream, changed to ask for usage. None if it needs no change."""
    options = fields.get("stream_options") or {}
    if fields.get("stream") is not True or not isinstance(options, dict) or options.get("include_usage") is True:
        return None
    if "stream_options" in fields:
        return json.dumps({**fields, "stream_options": {**options, "include_usage": True}}).encode()
    # Much faster than writing a long prompt out again.
    return b"".join((memoryview(body)[: body.rindex(b"}")], b',"stream_options":{"include_usage":true}}'))
