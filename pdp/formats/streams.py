"""Cutting an answer's bytes into events. The result is the same wherever the chunks were split."""

import json
import re
import struct
from base64 import b64decode
from contextlib import suppress
from typing import Any, NamedTuple
from zlib import crc32

# Of a larger event or plain answer only the end is kept, which is where providers put the usage.
MAX_EVENT_BYTES = 1024 * 1024
_TAIL_BYTES = 64 * 1024
_USAGE = re.compile(r'"(usage|usageMetadata|tool_usage|usage_info|meta)"\s*:\s*(?=\{)')
_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_ONE_OBJECT = re.compile(rb"(?:event:.*\n)?data: ?(\{.*)\n\n")
_PRELUDE = struct.Struct(">III")
_decode = json.JSONDecoder().raw_decode


class Piece(NamedTuple):
    """In order, the pieces' `raw` are exactly the bytes that were fed."""

    raw: bytes
    event: dict[str, Any] | None = None
    # Another event may be put after it.
    ends_event: bool = False


class Splitter:
    """For an answer that cannot be read: its bytes only pass."""

    streams = False
    # The next byte begins a server-sent event.
    awaits_event = False

    def feed(self, chunk: bytes) -> list[Piece]:
        return [Piece(chunk)]

    def end(self) -> list[Piece]:
        return []


class _End:
    """All of some bytes if they are within the limit, and otherwise their end."""

    def __init__(self) -> None:
        self.kept = bytearray()
        self.size = 0

    def add(self, data: bytes | bytearray) -> None:
        self.kept += data
        self.size += len(data)
        if self.size > MAX_EVENT_BYTES:
            del self.kept[:-_TAIL_BYTES]

    def usage(self) -> dict[str, Any] | None:
        text = self.kept.decode(errors="replace")
        last_at = {match[1]: match.end() for match in _USAGE.finditer(text)}
        with suppress(ValueError, RecursionError):
            return {key: _decode(text, start)[0] for key, start in last_at.items()} or None
        return None


class PlainJson(Splitter):
    """Holds nothing back. Gemini streams a JSON array unless it is asked for events."""

    def __init__(self) -> None:
        self._body = _End()

    def feed(self, chunk: bytes) -> list[Piece]:
        self._body.add(chunk)
        return [Piece(chunk)]

    def end(self) -> list[Piece]:
        body, self._body = self._body, _End()
        value = body.usage() if body.size > MAX_EVENT_BYTES else _parsed(body.kept)
        events = value if isinstance(value, list) else [value]
        return [Piece(b"", event) for event in events if isinstance(event, dict)]


class ServerSentEvents(Splitter):
    """Holds back an unfinished event, unless it passes the limit."""

    streams = True

    def __init__(self) -> None:
        self._held = bytearray()
        # What has been let go of an event that is over the limit.
        self._large: _End | None = None
        self.awaits_event = True

    def feed(self, chunk: bytes) -> list[Piece]:
        held = self._held
        # Nearly every chunk is one whole event.
        if self.awaits_event and chunk.find(b"\n\n") == len(chunk) - 2 >= 0 and b"\r" not in chunk:
            return [self._only_data_line(chunk) or self._piece(chunk)]
        pieces = []
        # A blank line may straddle two chunks.
        searched, start = max(0, len(held) - 2), 0
        held += chunk
        while match := _BLANK_LINE.search(held, searched):
            searched = match.end()
            pieces.append(self._piece(bytes(held[start:searched])))
            start = searched
        del held[:start]
        if len(held) > (2 if self._large else MAX_EVENT_BYTES):
            self._large = self._large or _End()
            self._large.add(held[:-2])
            pieces.append(Piece(bytes(held[:-2])))
            del held[:-2]
        self.awaits_event = not held and not self._large
        return pieces

    def end(self) -> list[Piece]:
        rest, self._held = bytes(self._held), bytearray()
        return [self._piece(rest)] if rest else []

    def _only_data_line(self, raw: bytes) -> Piece | None:
        """The quick way to read the usual event."""
        if len(raw) > MAX_EVENT_BYTES or not (match := _ONE_OBJECT.match(raw)):
            return None
        try:
            return Piece(raw, _decode(match[1].decode())[0], True)
        except (ValueError, RecursionError):
            return None

    def _piece(self, raw: bytes) -> Piece:
        if self._large or len(raw) > MAX_EVENT_BYTES:
            large, self._large = self._large or _End(), None
            large.add(raw)
            return Piece(raw, large.usage(), True)
        event = _parsed(b"\n".join([line[5:] for line in raw.splitlines() if line[:5] == b"data:"]))
        return Piece(raw, event if isinstance(event, dict) else None, True)


class JsonLines(PlainJson):
    """An event on each line, as Cohere's first API streams them."""

    def feed(self, chunk: bytes) -> list[Piece]:
        *ended, rest = chunk.split(b"\n")
        events = []
        for line in ended:
            self._body.add(line)
            events += self.end()
        self._body.add(rest)
        return [Piece(chunk), *events]


class AwsEvents(Splitter):
    """Bedrock's binary frames: two lengths and their checksum, headers, a payload, and a checksum."""

    streams = True

    def __init__(self) -> None:
        self._held = bytearray()
        # Bytes to let go unread: the rest of a frame that is over the limit, or all that follow a broken one.
        self._skip = 0

    def feed(self, chunk: bytes) -> list[Piece]:
        held, pieces = self._held, []
        held += chunk
        while held:
            if self._skip:
                size = min(self._skip, len(held))
                self._skip -= size
                pieces.append(Piece(bytes(held[:size]), None, not self._skip))
            elif len(held) < _PRELUDE.size:
                break
            else:
                size, headers, checksum = _PRELUDE.unpack_from(held)
                broken = checksum != crc32(held[:8]) or size < _PRELUDE.size + headers + 4
                if broken or size > MAX_EVENT_BYTES:
                    self._skip = 2**63 if broken else size
                    continue
                if len(held) < size:
                    break
                frame = bytes(held[:size])
                pieces.append(Piece(frame, _aws_event(frame, _PRELUDE.size + headers), True))
            del held[:size]
        return pieces

    def end(self) -> list[Piece]:
        rest, self._held = bytes(self._held), bytearray()
        return [Piece(rest)]


def splitter_for(content_type: str) -> Splitter:
    match content_type.partition(";")[0].strip().lower():
        case "text/event-stream":
            return ServerSentEvents()
        case "application/vnd.amazon.eventstream":
            return AwsEvents()
        case "application/stream+json" | "application/x-ndjson":
            return JsonLines()
        case "application/json":
            return PlainJson()
    return Splitter()


def aws_frame(headers: dict[str, str], payload: bytes) -> bytes:
    encoded = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", _PRELUDE.size + len(encoded) + len(payload) + 4, len(encoded))
    frame = lengths + struct.pack(">I", crc32(lengths)) + encoded + payload
    return frame + struct.pack(">I", crc32(frame))


def _aws_event(frame: bytes, payload_at: int) -> dict[str, Any] | None:
    if b":exception-type" in frame[:payload_at]:
        return {"type": "error"}
    event = _parsed(frame[payload_at:-4])
    # InvokeModel wraps the model's own events.
    if isinstance(event, dict) and isinstance(wrapped := event.get("bytes"), str):
        with suppress(ValueError):
            event = _parsed(b64decode(wrapped))
    return event if isinstance(event, dict) else None


def _parsed(data: bytes | bytearray) -> Any:
    try:
        return _decode(data.decode(errors="replace").lstrip())[0]
    except (ValueError, RecursionError):
        return None
