"""The shortcuts agree with json_format, on every message of the decision listener."""

import json
from random import Random

import pytest
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from pdp.core.errors import Invalid
from pdp.server.local import json_mapping
from pdp.v1 import decision_pb2, meter_pb2, project_pb2
from tests.fuzz.mutations import mutated

RPCS = [
    rpc
    for module in (decision_pb2, meter_pb2, project_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for rpc in service.methods
]
each_rpc = pytest.mark.parametrize("rpc", RPCS, ids=lambda rpc: rpc.name)
ODD_VALUES = [None, True, 0, 1, -1, 1.0, 1.5, 2**31, 2**63, "", "1", "true", "\ud800", [], [None], [[]], {}, [{}]]


def filled(message, random):
    def value(field):
        if field.enum_type:
            return random.choice([99, *field.enum_type.values_by_number])
        choices = {
            field.TYPE_STRING: ["", "ml", 'é"\\\n\U0001f600'],
            field.TYPE_BOOL: [False, True],
            field.TYPE_INT32: [0, 7, -(2**31)],
            field.TYPE_INT64: [0, 7, 2**63 - 1],
            field.TYPE_DOUBLE: [0.0, 0.85, 80.0, 1e-300],
        }
        return random.choice(choices[field.type])

    if message.DESCRIPTOR.full_name.startswith("google.protobuf."):
        message.seconds, message.nanos = random.randrange(2**31), random.choice([0, 5_000_000, 1])
        return message
    for field in message.DESCRIPTOR.fields:
        for _ in range(random.randrange(3)):
            held = getattr(message, field.name)
            if field.message_type and field.message_type.GetOptions().map_entry:
                key, item = field.message_type.fields
                if item.message_type:
                    filled(held[value(key)], random)
                else:
                    held[value(key)] = value(item)
            elif field.message_type:
                filled(held.add() if field.is_repeated else held, random).SetInParent()
            elif field.is_repeated:
                held.append(value(field))
            else:
                setattr(message, field.name, value(field))
    return message


def as_typed(tree, random, oddness):
    """With numbers as people write them and, now and then, a value of the wrong kind."""
    if random.random() < oddness:
        return random.choice(ODD_VALUES)
    if isinstance(tree, dict):
        return {key: as_typed(value, random, oddness) for key, value in tree.items()}
    if isinstance(tree, list):
        return [as_typed(value, random, oddness) for value in tree]
    return int(tree) if isinstance(tree, str) and tree.isdigit() else tree


def as_bytes(message):
    return message.SerializeToString(deterministic=True)


def check_reading(kind, body):
    try:
        text = body.decode().removeprefix("\ufeff")
        expected = json_format.Parse(text, kind()) if text.lstrip().startswith("{") else None
    except (json_format.ParseError, UnicodeError):
        expected = None
    try:
        found = json_mapping.read(kind, body)
    except Invalid as error:
        assert expected is None and len(str(error)) < 500, body
        return False
    assert expected is not None and as_bytes(found) == as_bytes(expected), body
    return True


@each_rpc
@pytest.mark.filterwarnings("ignore:Bool value")
def test_reading_agrees_on_good_odd_and_fuzzed_requests(rpc):
    random, kind, outcomes = Random(0), GetMessageClass(rpc.input_type), set()
    for _ in range(150):
        message = filled(kind(), random)
        tree = json_format.MessageToDict(message, preserving_proto_field_name=random.random() < 0.5)
        body = json.dumps(as_typed(tree, random, 0), ensure_ascii=False).encode()
        assert json_mapping.read(kind, body) == message
        outcomes.add(check_reading(kind, json.dumps(as_typed(tree, random, 0.1)).encode()))
        outcomes.add(check_reading(kind, mutated(body, random)))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "question",
    ['{"allows": {}, "teamLimits": {}}', '{"usageCap": {"dryRun": true, "dry_run": false}}', '{"allows": []}'],
)
def test_reading_agrees_on_fields_that_clash(question):
    check_reading(decision_pb2.Question, question.encode())


def test_the_hot_calls_take_the_shortcut(monkeypatch):
    monkeypatch.delattr(json_format, "Parse")
    body = b'{"caller": {"team": "ml", "groups": ["a"]}, "estimate": {"inputTokens": 5}, "kind": "CALL_KIND_MEDIA"}'
    assert json_mapping.read(meter_pb2.AdmitRequest, body).estimate.input_tokens == 5


@pytest.mark.parametrize(("field", "is_kept"), [("team", True), ("key", False), ("teamId", False)])
def test_a_question_is_kept_unless_its_caller_is_to_be_replaced(field, is_kept):
    body = json.dumps({"caller": {field: "x"}, "model": "m"}).encode()
    first, second = (json_mapping.read(decision_pb2.AllowsRequest, body) for _ in range(2))
    assert first == second == json_format.Parse(body, decision_pb2.AllowsRequest())
    assert (first is second) == is_kept


@each_rpc
def test_writing_agrees_but_for_false_verdicts(rpc):
    def without_false_verdicts(pairs):
        return {key: value for key, value in pairs if not (key in ("allowed", "blocked") and value is False)}

    random = Random(0)
    for _ in range(100):
        message = filled(GetMessageClass(rpc.output_type)(), random)
        written = json.loads(json_mapping.write(message), object_pairs_hook=without_false_verdicts)
        assert json.dumps(written) == json.dumps(json_format.MessageToDict(message))
