"""What is done with a provider's answer on its way to the client."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pdp.formats.answers import Answer
from pdp.formats.apis import ModelApi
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

    def __init__(self, reader: ModelApi, answer: Answer, hides_usage: bool = False) -> None:
        self.answer = answer
        self.splitter = Splitter()
        # Whether all that the client has got is whole events.
        self.between_events = True
        self._reader, self._hides_usage = reader, hides_usage
        self._only_text = reader.only_text and reader.only_text.fullmatch
        self._headers: Mapping[str, str] = {}

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._headers, self.answer.begun = headers, True
        if headers.get("content-encoding", "identity") == "identity":
            # Codex's backend only streams, and gives no type.
            self.splitter = splitter_for(headers.get("content-type", "text/event-stream"))

    def forward(self, chunk: bytes, last: bool) -> bytes:
        if self.splitter.awaits_event and self._only_text and not last and (text := self._only_text(chunk)):
            self.answer.wrote(text[1].decode(errors="replace"))
            return chunk
        pieces, kept = self.splitter.feed(chunk), []
        if last:
            pieces += self.splitter.end()
        for raw, event, ends_event in pieces:
            if event is not None:
                self._reader.read(event, self.answer)
                if self._hides_usage and self._reader.is_only_usage(event):
                    continue
            kept.append(raw)
            self.between_events = ends_event
        if last:
            self._reader.read_headers(self._headers, self.answer)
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
