"""Finding a model's entry in one edition of the price list, or that of an older model of its line."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from pdp.core.hosts import PUBLIC_LINE
from pdp.core.providers import provider_of
from pdp.core.spellings import Parts, parts_of
from pdp.price_list.editions import Edition

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo
    from genai_prices.types import Provider as ListedProvider

# These do not claim all of their own names, such as text-embedding-3-small.
_TRIED_LAST = ("openai",)
# In claude-opus-5-5 and gpt-5.4-pro, the words around the number are the line. In llama-3-8b, the 8 is a size.
_NUMBERED = re.compile(r"(\D+)(\d{1,2})(?:[.-](\d{1,2}))?(?![\da-z.])(.*?)(?:-preview|-exp)?")

# What makers add to a model's name, for an offer of it at the same price.
_MAKERS_WORDS = """
    audio beta customtools exp extended generation image instruct latest native preview text thinking vision
"""
_SAME_MODEL = frozenset(_MAKERS_WORDS.split())
_WORD = re.compile(r"(?<![a-z\d])[a-z]{2,}[a-z\d]*")


class Listing(NamedTuple):
    provider: ListedProvider
    model: ModelInfo


class _Place(NamedTuple):
    line: tuple[object, ...]
    number: tuple[int, int]


def sellers_called(edition: Edition, kind: str) -> list[ListedProvider]:
    """For a provider's kind, or a host. A router that passes calls on to others has several."""
    from genai_prices.data_snapshot import find_provider_by_id

    providers = edition.providers
    if "." in kind:
        return [each for each in providers if re.match(each.api_pattern, f"https://{kind}/")][:1]
    if same := [each for each in providers if provider_of(each.id).kind == kind]:
        return same
    if named := find_provider_by_id(providers, kind):
        return [named]
    return [each for each in providers if each.id.startswith(f"{kind}_")]


def makers_of(edition: Edition, parts: Parts) -> list[ListedProvider]:
    """Those that sell a model of this name as their own."""
    makers = [
        each
        for each in edition.providers
        if each.model_match and any(each.model_match.is_match(name) for name in (parts.served, parts.model))
    ]
    return makers + [each for each in edition.providers if each.id in _TRIED_LAST]


def listed(edition: Edition, sellers: Iterable[ListedProvider], name: str) -> Iterator[Listing]:
    """The package's own search remembers every name that it is asked for, and callers choose the names."""
    parts = parts_of(name)
    plain = parts.model + (parts.version and f"-{parts.version}")
    spellings = dict.fromkeys((name.lower(), parts.served, *([] if parts.variant else [plain])))
    for seller in sellers:
        for spelling in spellings:
            model = seller.find_model(spelling, all_providers=edition.providers)
            if model and not _is_older(model, parts):
                yield Listing(seller, model)
                break


def made_by(edition: Edition, makers: Iterable[ListedProvider], name: str) -> Iterator[Listing]:
    """As `listed`, where only the name says who made the model. claude-opus-4-5-acme may be anyone's."""
    parts = parts_of(name)
    added = [] if parts.model.startswith("ft:") else _WORD.findall(PUBLIC_LINE.sub("", parts.model, count=1))
    for listing in listed(edition, makers, name):
        # An entry that would match any other word in its place does not know this one.
        unknown = (word for word in added if word not in _SAME_MODEL and word not in listing.model.id.lower())
        if not any(listing.model.is_match(parts.model.replace(word, "unknown")) for word in unknown):
            yield listing


def namesakes(sellers: Iterable[ListedProvider], name: str) -> Iterator[Listing]:
    """A seller's own entries for this model under another spelling, as Bedrock's two APIs have."""
    own = _offer(parts_of(name))
    for seller in sellers:
        yield from (Listing(seller, model) for model in seller.models if _offer(_parts_of_entry(model.id)) == own)


def siblings(sellers: Iterable[ListedProvider], name: str) -> Iterator[Listing]:
    """At each seller, the newest model of the same line that is not newer than this one."""
    if own := _place(parts_of(name)):
        for seller in sellers:
            places = ((_place_of_entry(model.id), model) for model in seller.models)
            older = [(place, model) for place, model in places if place and place.line == own.line and place <= own]
            if older:
                yield Listing(seller, max(older, key=lambda pair: pair[0].number)[1])


def _is_older(model: ModelInfo, parts: Parts) -> bool:
    """Some entries match by a name's beginning, and so would take claude-opus-5-9 for claude-opus-5."""
    theirs, own = _place_of_entry(model.id), _place(parts)
    if not (theirs and own and theirs.line[:2] == own.line[:2] and theirs.number < own.number):
        return False
    # An entry that also matches a number beyond any real one does not know this one either.
    return model.is_match(
        re.sub(rf"(?<=\d[.-]){own.number[1]}(?![\da-z])", f"{own.number[1]}9", parts.served, count=1)
    )


@lru_cache(4096)
def _parts_of_entry(id: str) -> Parts:
    # The list calls all of Bedrock's regions "regional".
    return parts_of.__wrapped__(re.sub(r"^regional\.", "us.", id))


@lru_cache(4096)
def _place_of_entry(id: str) -> _Place | None:
    return _place(_parts_of_entry(id))


def _offer(parts: Parts) -> tuple[str, str, bool]:
    return parts.model, parts.variant, parts.host == "bedrock" and parts.region == "global"


def _place(parts: Parts) -> _Place | None:
    if not (found := _NUMBERED.fullmatch(parts.model)):
        return None
    before, major, minor, after = found.groups("0")
    return _Place((before, after, *_offer(parts)[1:]), (int(major), int(minor)))
