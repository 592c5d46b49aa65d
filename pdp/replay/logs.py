"""Reading decision logs as one sequence in time, in one pass."""

import gzip
import os
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from heapq import merge
from itertools import chain
from operator import itemgetter
from typing import IO, Required, cast

from pydantic import AwareDatetime, TypeAdapter

from pdp.core.errors import Invalid
from pdp.engine.records import FORMAT, DecisionRecord

MAX_LINE_BYTES = 16 * 1024 * 1024
# A file with no decision among this many first lines is something else.
_PATIENCE = 1000
_JITTER_SECONDS = 2
_GZIP = b"\x1f\x8b"


class Line(DecisionRecord, total=False):
    time: Required[AwareDatetime]
    snapshot: Required[str]
    format: int
    sample_percent: int


_parse = TypeAdapter(Line).validator.validate_json
# The time in seconds, the line, and where it is.
Entry = tuple[float, Line, "Log", int]
_YEAR_9000 = 221_845_392_000


class Log:
    def __init__(self, path: str, files: ExitStack) -> None:
        self.path = path
        self.broken = self.first_broken = 0
        self.cut_short = self.has_long_line = False
        # The first line that is much earlier than the one before it.
        self.goes_back = 0
        try:
            self._raw = files.enter_context(open(path, "rb"))  # noqa: SIM115
        except OSError as error:
            raise Invalid(f"{path} cannot be read: {error.strerror}") from None
        self.size = os.fstat(self._raw.fileno()).st_size

    @property
    def position(self) -> int:
        return self._raw.tell() if self._raw.seekable() else 0

    def skip(self, number: int) -> None:
        self.broken += 1
        self.first_broken = self.first_broken or number

    def __iter__(self) -> Iterator[Entry]:
        found, before = False, 0.0
        for number, text in enumerate(self._texts(), 1):
            try:
                line: Line = _parse(text.removeprefix(BOM_UTF8), strict=True)
                if not 0 <= (wall := line["time"].timestamp()) < _YEAR_9000:
                    raise ValueError
            except ValueError:
                if text.strip():
                    self.skip(number)
                if not found and self.broken >= _PATIENCE:
                    break
                continue
            if line.get("format", 1) > FORMAT:
                raise Invalid(f"{self.path}:{number} was written by a newer pdp, in format {line['format']}")
            if wall < before - _JITTER_SECONDS:
                self.goes_back = self.goes_back or number
            found, before = True, wall
            yield wall, line, self, number
        if not found and (self.broken or self.cut_short):
            raise Invalid(
                f"{self.path} is not a decision log: expected UTF-8 lines of JSON with time, method, allowed, "
                "reason and snapshot, as `pdp serve --decision-log` writes them, plain or in gzip"
            )

    def _texts(self) -> Iterator[bytes]:
        compressed = self._raw.peek(2).startswith(_GZIP)
        file = cast(IO[bytes], gzip.GzipFile(fileobj=self._raw)) if compressed else self._raw
        try:
            pieces = iter(partial(file.readline, MAX_LINE_BYTES), b"")
            for text in pieces:
                if len(text) == MAX_LINE_BYTES and not text.endswith(b"\n"):
                    self.has_long_line = True
                    # The rest belongs to the same broken line.
                    next((piece for piece in pieces if piece.endswith(b"\n")), None)
                yield text
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.cut_short = True


def opened(paths: Sequence[str], files: ExitStack) -> list[Log]:
    """A file that is named twice, as by two patterns, is read once."""
    return [Log(path, files) for path in {os.path.realpath(path): path for path in paths}.values()]


def in_order(logs: Sequence[Log]) -> Iterator[Entry]:
    """Where times are equal the log that began first comes first, as across a rotation."""
    begun = [(first, rest) for rest in map(iter, logs) if (first := next(rest, None))]
    if not begun:
        raise Invalid("the log holds no decision")
    begun.sort(key=lambda pair: pair[0][0])
    return merge(*(chain([first], rest) for first, rest in begun), key=itemgetter(0))
