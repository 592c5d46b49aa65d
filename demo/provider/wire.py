"""What every API's module is given and returns, and the framing of streams."""

import json
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple
from zlib import crc32

from demo.provider.script import MISSING, Script


class Asked(NamedTuple):
    model: str
    body: dict
    script: Script
    tier: str

    def usage(self, block, key="usage"):
        """The member that reports usage, as the script has it."""
        report = self.script.report
        return {} if report is MISSING else {key: block if report is None else report}


class Stream(NamedTuple):
    opening: Sequence[bytes]
    pieces: Sequence[bytes]
    closing: Sequence[bytes]
    content_type: str = "text/event-stream"


class Whole(NamedTuple):
    # JSON, unless it is bytes.
    body: Any
    content_type: str = "application/json"
    billed: bool = True


def sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def aws_event(kind, payload):
    """One message of Amazon's binary event stream."""
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in named.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    message = prelude + struct.pack(">I", crc32(prelude)) + headers + data
    return message + struct.pack(">I", crc32(message))
