"""What a request tells of its OpenTelemetry span."""

from collections.abc import Mapping
from typing import NamedTuple

from pdp.formats.routes import Kind

# W3C Trace Context lets a longer header be dropped.
_LONGEST_HEADER = 512


class Trace(NamedTuple):
    parent: str = ""
    state: str = ""
    operation: str = ""


def trace_of(headers: Mapping[str, str], kind: Kind) -> Trace:
    """A malformed header is left out, since tracing must never fail a call."""
    parent = _plain(headers.get("traceparent", ""))
    return Trace(
        parent, parent and _plain(headers.get("tracestate", "")), "embeddings" if kind is Kind.EMBEDDING else ""
    )


def _plain(header: str) -> str:
    return header if header.isascii() and len(header) <= _LONGEST_HEADER else ""
