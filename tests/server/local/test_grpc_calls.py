import gzip
import zlib
from random import Random

import grpc
import pytest

from pdp.core.errors import PdpError
from pdp.server.limits import MAX_REQUEST_BYTES
from pdp.server.local.framing import Deframer, frame, status_message, timeout_seconds
from pdp.v1 import decision_pb2 as pb
from pdp.v1.decision_pb2_grpc import DecisionServiceStub
from tests.support.http2 import Http2

ALLOWS, STREAM = "/pdp.v1.DecisionService/Allows", "/pdp.v1.DecisionService/DecideStream"
ASK = pb.AllowsRequest(caller={"team": "ml"}, model="small")
MESSAGE = ASK.SerializeToString()
QUESTION = frame(pb.DecideStreamRequest(question={"allows": ASK}).SerializeToString())


def compressed(data):
    return b"\1" + frame(data)[1:]


@pytest.fixture
def client(sidecar):
    with Http2(sidecar.local_address) as client:
        yield client
        assert client.call(ALLOWS, frame(MESSAGE))[0] == 0, "the connection must outlive a bad call"


@pytest.mark.parametrize(
    ("chunks", "headers"),
    [
        ([bytes([byte]) for byte in frame(MESSAGE)], {}),
        ([frame(MESSAGE)], {"content_type": "application/grpc+proto", "grpc_timeout": "99999999H"}),
        ([compressed(gzip.compress(MESSAGE))], {"grpc_encoding": "gzip"}),
        ([compressed(zlib.compress(MESSAGE))], {"grpc_encoding": "deflate"}),
        ([frame(MESSAGE)], {"grpc_encoding": "gzip"}),
    ],
)
def test_each_way_to_send_a_message_gets_the_answer(client, chunks, headers):
    code, _, [answer] = client.call(ALLOWS, *chunks, **headers)
    assert code == 0 and pb.AllowsResponse.FromString(answer).allowed


@pytest.mark.parametrize(
    ("body", "headers", "code", "cause"),
    [
        (b"", {}, "UNIMPLEMENTED", "got none"),
        (frame(MESSAGE) * 2, {}, "UNIMPLEMENTED", "got more"),
        (frame(MESSAGE)[:-1], {}, "INTERNAL", "middle of a gRPC message"),
        (frame(MESSAGE) + b"\0", {}, "INTERNAL", "middle of a gRPC message"),
        (b'{"model": "small"}', {}, "INTERNAL", "0 or 1, not 123"),
        (frame(b"\xff\xff"), {}, "INVALID_ARGUMENT", "not a valid protobuf"),
        (b"\0\xff\xff\xff\xff", {}, "RESOURCE_EXHAUSTED", "4194304"),
        (compressed(MESSAGE), {}, "INTERNAL", "no grpc-encoding"),
        (compressed(MESSAGE), {"grpc_encoding": "gzip"}, "INTERNAL", "not valid gzip"),
        (compressed(gzip.compress(MESSAGE)[:-3]), {"grpc_encoding": "gzip"}, "INTERNAL", "not valid gzip"),
        (compressed(MESSAGE), {"grpc_encoding": "snappy"}, "UNIMPLEMENTED", "identity,deflate,gzip"),
        (compressed(gzip.compress(bytes(5_000_000))), {"grpc_encoding": "gzip"}, "RESOURCE_EXHAUSTED", "4194304"),
        (frame(MESSAGE), {"grpc_timeout": "soon"}, "INTERNAL", "grpc-timeout"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_call_gets_a_status_with_the_cause(client, body, headers, code, cause):
    found, message, answers = client.call(ALLOWS, body, **headers)
    assert (found, answers) == (grpc.StatusCode[code].value[0], [])
    assert cause in message


def test_an_unknown_method_is_unimplemented_and_adds_no_metric(client, sidecar):
    code, message, _ = client.call("/pdp.v1.DecisionService/Alows", frame(MESSAGE))
    assert (code, f"did you mean {ALLOWS}?" in message) == (12, True)
    assert client.call("/pdp.v1.AdminService/GetCaps", frame(b""))[0] == 12
    assert "Alows" not in sidecar.http("/metrics")[1]


@pytest.mark.parametrize("path", [ALLOWS, STREAM])
def test_the_server_ends_a_call_at_its_deadline(client, path):
    assert client.outcome(client.open(path, grpc_timeout="20m"))[:2] == (4, "the call's deadline has passed")


def test_a_stream_answers_what_came_before_a_bad_message(client):
    code, message, answers = client.call(STREAM, QUESTION * 30 + frame(b"\xff\xff"))
    assert (code, len(answers), "not a valid protobuf" in message) == (3, 30, True)


def test_the_limit_is_on_each_message_and_not_on_the_stream(sidecar):
    large = pb.DecideStreamRequest(question={"team_limits": {"team": "t" * (MAX_REQUEST_BYTES - 20)}})
    stub = DecisionServiceStub(sidecar.local_channel)
    answers = stub.DecideStream(iter([large] * 3), timeout=60)
    assert [response.answer.error.code for response in answers] == [3] * 3
    assert stub.Allows(ASK, compression=grpc.Compression.Gzip, timeout=60).allowed


def test_headers_have_the_forms_of_the_protocol():
    assert status_message("50% é\n~ x") == b"50%25 %C3%A9%0A~ x"
    assert len(status_message("\U0001f600" * 9999)) < 8000
    seconds = [timeout_seconds(b"2" + unit) for unit in b"H M S m u n".split()]
    assert seconds == [7200, 120, 2, 2e-3, 2e-6, 2e-9]


def test_fuzzed_bytes_give_the_same_messages_or_refusal_wherever_they_are_cut():
    def outcome(chunks):
        deframer, found = Deframer(100, b"gzip"), []
        try:
            for chunk in chunks:
                for message in deframer.feed(chunk):
                    found.append(message)
                assert len(deframer.pending) < 105
            deframer.end()
        except PdpError as error:
            found.append(str(error))
        return found

    random = Random(0)
    for _ in range(5000):
        messages = [random.randbytes(random.choice([0, 1, 30])) for _ in range(3)]
        data = bytearray(frame(messages[0]) + compressed(gzip.compress(messages[1], mtime=0)) + frame(messages[2]))
        if not (changes := random.choice([0, 1, 1, 3])):
            assert outcome([data]) == messages
        for _ in range(changes):
            at = random.randrange(len(data))
            data[at : at + random.randrange(3)] = random.randbytes(random.randrange(3))
        cuts = sorted(random.choices(range(len(data)), k=4))
        assert outcome(data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)) == outcome([data])
