"""Timing JSON calls that each ask something else. h2load can only repeat one body."""

import json
import socket
from time import perf_counter

from bench import require
from bench.h2load import OPENING_CALLS
from bench.servers.base import HOST

_HEAD = "POST {} HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n"


def latencies(server, questions, answers):
    """Microseconds for each call. Only a send and a receive are timed; both servers end a reply with a newline."""
    durations = []
    with socket.create_connection((HOST, server.port), timeout=60) as connection:
        for question, answer in zip(questions, answers, strict=True):
            path, request, verdict = server.json_question(*question)
            body = json.dumps(request)
            sent, reply = (_HEAD.format(path, len(body)) + body).encode(), b""
            started = perf_counter()
            connection.sendall(sent)
            while not reply.endswith(b"}\n"):
                reply += (piece := connection.recv(4096))
                require(piece, "the server closed the connection")
            durations.append((perf_counter() - started) * 1e6)
            found = json.loads(reply.partition(b"\r\n\r\n")[2])[verdict]
            require(found is answer, f"{server.name} gave the wrong answer for {question}")
    return durations[OPENING_CALLS:]
