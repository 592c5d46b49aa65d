import gzip
import json
import socket

import pytest

from pdp.server.addresses import host_and_port
from tests.support.ways import post

ALLOWS = "/pdp.v1.DecisionService/Allows"
ASK = b'{"caller": {"team": "ml"}, "model": "small"}'


def test_a_verdict_is_written_even_when_it_is_false(sidecar):
    questions = [{"allows": {"caller": {"team": "ml"}, "model": "large"}}, {"usageCap": {}}]
    body = json.dumps({"questions": questions}).encode()
    status, headers, reply = post(sidecar.local_address, "/pdp.v1.DecisionService/Decide", body)
    denial, cap = reply["answers"]
    assert (status, headers["content-type"]) == (200, "application/json")
    assert denial["allows"] == {
        "allowed": False,
        "reason": "REASON_POLICY_DENIES",
        "model": "large",
        "deniedBy": "ml/r0",
        "snapshot": sidecar.client.status().snapshot,
    }
    assert cap["usageCap"]["blocked"] is False


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (ASK, {"content_type": "Application/JSON; charset=utf-8", "connect_timeout_ms": "60000"}),
        (b"\xef\xbb\xbf" + ASK + b"\r\n", {}),
        (gzip.compress(ASK), {"content_encoding": "gzip"}),
        (iter([ASK[:9], ASK[9:]]), {}),
        (b" " * 100_000 + ASK, {}),
        (b'{"caller": {"team": "ml", "user": null, "key_allow": {"models": ["s*"]}}, "model": "small"}', {}),
    ],
    ids=["headers", "byte-order mark", "gzip", "chunked", "long", "null and snake case"],
)
def test_each_way_to_send_a_request_gets_the_answer(sidecar, body, headers):
    assert post(sidecar.local_address, ALLOWS, body, **headers)[2]["allowed"] is True


@pytest.mark.parametrize(
    ("request_", "status", "code", "cause"),
    [
        ({"body": b'{"caller": {"taem": "ml"}}'}, 400, "invalid_argument", 'no field named "taem"'),
        ({"body": b'{"model": "a", "model": "b"}'}, 400, "invalid_argument", "duplicate key model"),
        ({"body": b'{"model": 4}'}, 400, "invalid_argument", "model"),
        ({"body": b"{'model': 'a'}"}, 400, "invalid_argument", "line 1 column 2"),
        ({"body": b"[]"}, 400, "invalid_argument", "JSON object"),
        ({"body": b"[" * 100_000}, 400, "invalid_argument", "not valid JSON"),
        ({"body": '{"model": "é"}'.encode("latin-1")}, 400, "invalid_argument", "UTF-8"),
        ({"body": b""}, 400, "invalid_argument", "caller needs a team"),
        ({"body": b" " * (4 * 1024 * 1024 + 1)}, 429, "resource_exhausted", "4194304"),
        ({"body": b"[" + b"1," * 200_000}, 429, "resource_exhausted", "200,000"),
        ({"body": gzip.compress(bytes(5_000_000)), "content_encoding": "gzip"}, 429, "resource_exhausted", "4194"),
        ({"content_encoding": "gzip"}, 400, "invalid_argument", "not valid gzip"),
        ({"content_encoding": "br"}, 501, "unimplemented", "gzip"),
        ({"connect_timeout_ms": "1s"}, 400, "invalid_argument", "connect-timeout-ms"),
        ({"content_length": "9999", "connect_timeout_ms": "20"}, 504, "deadline_exceeded", "deadline"),
        ({"path": "/"}, 501, "unimplemented", ALLOWS),
        ({"path": "/pdp.v1.DecisionService/DecideStream"}, 501, "unimplemented", "needs gRPC"),
        ({"method": "GET"}, 405, "unimplemented", "POST"),
        ({"content_type": "application/grpc"}, 415, "invalid_argument", "HTTP/2"),
        # What a web page can send.
        ({"content_type": "text/plain"}, 415, "invalid_argument", "application/json"),
        ({"content_type": "application/x-www-form-urlencoded"}, 415, "invalid_argument", "application/json"),
        ({"content_type": ""}, 415, "invalid_argument", "application/json"),
        ({"origin": "null"}, 403, "permission_denied", "Origin"),
        ({"method": "OPTIONS", "origin": "https://a.example"}, 403, "permission_denied", "Origin"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_connects_error_with_the_cause(sidecar, request_, status, code, cause):
    found, headers, reply = post(sidecar.local_address, **{"path": ALLOWS, "body": ASK, **request_})
    assert (found, reply.keys(), reply["code"]) == (status, {"code", "message"}, code)
    assert cause in reply["message"]
    assert not [name for name in headers if name.lower().startswith("access-control")]


@pytest.mark.parametrize(
    "data",
    [
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 40,
        b"GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
        b"POST /pdp.v1.DecisionService/Allows HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
        b"Content-Length: 99\r\n\r\n{",
    ],
    ids=["TLS", "bad frame", "WebSocket", "cut short"],
)
def test_what_is_no_call_ends_only_its_own_connection(sidecar, data):
    with socket.create_connection(host_and_port(sidecar.local_address), 60) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        assert not connection.makefile("rb").read().startswith((b"HTTP/1.1 1", b"HTTP/1.1 2"))
    assert post(sidecar.local_address, ALLOWS, ASK)[2]["allowed"]
