"""Protobuf's JSON mapping, quickly.

json_format takes several times as long as a decision. So values of the usual types are converted here, and a
request that holds anything else, or any mistake, goes to json_format, which has the last word.
"""

import json
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, cast

from google.protobuf import json_format
from google.protobuf.message import Message
from pydantic_core import to_json

from pdp.core.errors import Exhausted, Invalid
from pdp.v1.decision_pb2 import AllowsRequest, AllowsResponse

# A body is parsed in one step, during which no other call runs.
MAX_VALUES = 200_000
# Written even when false, since a reader could take their absence for "no objection".
_VERDICTS = ("allowed", "blocked")
_LONGEST_CAUSE = 400
_LONGEST_SHARED_BYTES = 256
_MOST_REMEMBERED = 2048

Convert = Callable[[Any], Any]

# An object becomes a tuple of pairs, which keeps a repeated key in sight.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple)
# By their JSON, recent questions of Allows. Calls share them, and nothing may change them.
_questions: dict[bytes, Message] = {}


class _Unusual(Exception):
    """The shortcut does not cover this."""


def read(kind: type[Message], body: bytes) -> Message:
    if kind is not AllowsRequest or len(body) > _LONGEST_SHARED_BYTES:
        return _read(kind, body)
    if (known := _questions.get(body)) is not None:
        return known
    request = cast(AllowsRequest, _read(kind, body))
    # A key or a team's id is replaced in the message itself. A key is also a secret, which must not be kept.
    if not (request.caller.key or request.caller.team_id):
        if len(_questions) >= _MOST_REMEMBERED:
            _questions.clear()
        _questions[body] = request
    return request


def _read(kind: type[Message], body: bytes) -> Message:
    if len(body) > MAX_VALUES and sum(map(body.count, b",[{")) > MAX_VALUES:
        raise Exhausted(f"the request has more than the limit of {MAX_VALUES:,} commas and opening brackets")
    try:
        text = body.decode().removeprefix("\ufeff")
        # `decode` takes twice as long, to allow spaces around the object.
        tree, end = _DECODER.raw_decode(text) if text[:1] == "{" else (None, -1)
        if end != len(text):
            tree = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the request is not valid JSON in UTF-8: {error}") from None
    if type(tree) is not tuple:
        raise Invalid("the request must be a JSON object")
    try:
        return kind(**_reader(kind.DESCRIPTOR)(tree))
    except (_Unusual, KeyError, ValueError):
        pass
    try:
        return json_format.Parse(text, kind())
    except json_format.ParseError as error:
        raise Invalid(" ".join(str(error)[:_LONGEST_CAUSE].split())) from None


def write(message: Message) -> bytes:
    if type(message) is AllowsResponse and len(encoded := message.SerializeToString()) <= _LONGEST_SHARED_BYTES:
        return _write_allows(encoded)
    return to_json(_writer(message.DESCRIPTOR)(message))


@lru_cache(maxsize=1024)
def _write_allows(encoded: bytes) -> bytes:
    """Cached: most answers are the same whoever asked, and writing one costs half as much as deciding it."""
    return to_json(_writer(AllowsResponse.DESCRIPTOR)(AllowsResponse.FromString(encoded)))


@cache
def _reader(descriptor: Any) -> Convert:
    """From a parsed object to the arguments of the message's constructor."""
    fields = {
        key: (field.name, *_field_reader(field))
        for field in descriptor.fields
        for key in (field.name, field.json_name)
    }
    choices = [{field.name for field in oneof.fields} for oneof in descriptor.oneofs if len(oneof.fields) > 1]

    def read_object(pairs: Any) -> dict[str, Any]:
        arguments = {}
        for key, value in pairs:
            name, kind, convert = fields[key]
            if type(value) is not kind:
                raise _Unusual
            arguments[name] = convert(value) if convert else value
        if len(arguments) < len(pairs) or (choices and any(len(names & arguments.keys()) > 1 for names in choices)):
            raise _Unusual
        return arguments

    return read_object


def _field_reader(field: Any) -> tuple[type | None, Convert | None]:
    """The one JSON type that the shortcut takes for this field, and what converts it, if anything must."""
    kind: type | None
    convert: Convert | None
    if item := _map_item(field):
        item_kind, convert = _field_reader(item)

        def read_map(pairs: Any) -> dict[str, Any]:
            found = {key: convert(value) if convert else value for key, value in pairs if type(value) is item_kind}
            if len(found) < len(pairs):
                raise _Unusual
            return found

        return tuple, read_map
    if field.message_type and _is_plain(field.message_type):
        kind, convert = tuple, _reader(field.message_type)
    elif field.enum_type:
        kind, convert = str, {value.name: value.number for value in field.enum_type.values}.__getitem__
    else:
        types = {field.TYPE_STRING: str, field.TYPE_BOOL: bool, field.TYPE_INT32: int, field.TYPE_INT64: int}
        kind, convert = types.get(field.type), None

    def read_list(values: list[Any]) -> list[Any]:
        if any(type(value) is not kind for value in values):
            raise _Unusual
        return list(map(convert, values)) if convert else values

    return (list, read_list) if field.is_repeated else (kind, convert)


@cache
def _writer(descriptor: Any) -> Convert:
    if not _is_plain(descriptor):
        return json_format.MessageToDict
    fields = {field: (field.json_name, _field_writer(field)) for field in descriptor.fields}
    verdicts = {name: False for name in _VERDICTS if name in descriptor.fields_by_name}

    def write_object(message: Message) -> dict[str, Any]:
        written = verdicts.copy()
        for field, value in message.ListFields():
            key, convert = fields[field]
            written[key] = convert(value)
        return written

    return write_object


def _field_writer(field: Any) -> Convert:
    convert: Convert
    if item := _map_item(field):
        convert = _field_writer(item)
        return lambda items: {key: convert(value) for key, value in items.items()}
    if field.message_type:
        convert = _writer(field.message_type)
    elif field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        convert = lambda number: names.get(number, number)  # noqa: E731
    else:
        # A field of any other type raises KeyError, so the property test fails until its type is added.
        convert = {
            field.TYPE_STRING: str,
            field.TYPE_BOOL: bool,
            field.TYPE_INT32: int,
            field.TYPE_INT64: str,
            field.TYPE_DOUBLE: float,
        }[field.type]
    return (lambda values: list(map(convert, values))) if field.is_repeated else convert


def _map_item(field: Any) -> Any:
    """The field of a map's values, or None if it is no map. Every map's keys are text."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def _is_plain(descriptor: Any) -> bool:
    """Times and durations have forms of their own."""
    return not descriptor.full_name.startswith("google.protobuf.")
