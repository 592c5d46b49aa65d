"""What the last start made of the policy files, so that a restart need not parse the same bytes again.

An entry is found by a digest of a file's name and bytes, the enforced dimensions and this program's own source,
so it is never stale. If it cannot be read or written, the files are parsed.
"""

import io
import pickle
import zlib
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import Any

from pdp.core.counters import Unit, Window
from pdp.core.rules import AccessRule, Dimension, LimitRule, Per, Policy
from pdp.policy.parse import parse
from pdp.policy.problems import Problem

_CLASSES = {each.__name__: each for each in (Policy, AccessRule, LimitRule, Per, Unit, Window)}
# Pickle holds a copy of every tuple until it is done, and Python would not give that memory back.
_PIECE = 200


def parse_remembering(
    memory: Path, files: Iterable[tuple[str, bytes]], enforced: Set[Dimension]
) -> Iterator[Policy | Problem]:
    known, kept, parser = _read(memory), {}, _parser_digest(enforced)
    for file, data in files:
        key = blake2b(b"\0".join([parser, repr(file).encode(), data])).digest()
        items: list[Policy | Problem] = []
        for item in known.get(key) or parse(file, data, enforced):
            items.append(item)
            yield item
        if items and not any(isinstance(item, Problem) for item in items):
            kept[key] = items
    if kept.keys() != known.keys():
        with suppress(OSError):
            memory.parent.mkdir(parents=True, exist_ok=True)
            memory.write_bytes(zlib.compress(b"".join(_pieces(kept)), 1))


def _parser_digest(enforced: Set[Dimension]) -> bytes:
    root = Path(__file__).parents[1]
    sources = sorted(path for folder in ("core", "policy") for path in (root / folder).glob("*.py"))
    return blake2b(b"\0".join([repr(sorted(enforced)).encode(), *map(Path.read_bytes, sources)])).digest()


def _pieces(kept: dict[bytes, list[Policy | Problem]]) -> Iterator[bytes]:
    """The last is empty."""
    keyed = ((key, item) for key, items in kept.items() for item in items)
    while piece := list(islice(keyed, _PIECE)):
        yield pickle.dumps(piece)
    yield pickle.dumps([])


def _read(memory: Path) -> dict[bytes, list[Policy | Problem]]:
    """zlib's checksum finds a file that was cut short or damaged. Another release's may fail in any way."""
    with suppress(Exception):
        stream = io.BytesIO(zlib.decompress(memory.read_bytes()))
        known: dict[bytes, list[Policy | Problem]] = {}
        while piece := _PoliciesOnly(stream).load():
            for key, item in piece:
                known.setdefault(key, []).append(item)
        return known
    return {}


class _PoliciesOnly(pickle.Unpickler):
    """So that the file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        return _CLASSES[name]
