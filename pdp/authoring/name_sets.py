"""Sets of teams, users or groups, held as the bits of an integer, and the way in which a diff names them."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Literal, NamedTuple, TypeVar

Item = TypeVar("Item")
Pair = tuple[str, str]
NamesKind = Literal["only", "all_except", "unnamed_and"]

# Up to this many exceptions are easier to read than a description of the rest.
FEW = 8
_BITS_TO_BYTES = bytes.maketrans(b"01", b"\0\1")


class Names(NamedTuple):
    """Teams or users. The unnamed are those that the model rules and suspensions of neither side single out."""

    kind: NamesKind
    names: list[str]


ANY = Names("all_except", [])
NOBODY = Names("only", [])


def bits_of(indexes: Iterable[int]) -> int:
    bits = 0
    for index in indexes:
        bits |= 1 << index
    return bits


def members(bits: int, items: Sequence[Item]) -> list[Item]:
    return list(compress(items, bin(bits)[:1:-1].encode().translate(_BITS_TO_BYTES)))


def names_kind(bits: int, names: Sequence[str]) -> NamesKind:
    """The first of `names` is empty, and stands for all the unnamed and for none."""
    if not bits & 1:
        return "only"
    return "all_except" if len(names) - bits.bit_count() <= max(FEW, bits.bit_count()) else "unnamed_and"


def names_of(bits: int, names: Sequence[str]) -> Names:
    kind = names_kind(bits, names)
    return Names(kind, members(bits ^ ((1 << len(names)) - 1) if kind == "all_except" else bits & ~1, names))
