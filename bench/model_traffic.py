"""A provider and its clients in one event loop, light enough to leave Envoy most of their core."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from time import perf_counter

from bench import require

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_END = b"\r\n0\r\n\r\n"


def _chunk(**event):
    data = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


_START = _chunk(type="message_start", message={"usage": {"input_tokens": 10, "cache_read_input_tokens": 90_000}})
_TEXT = _chunk(type="content_block_delta", index=0, delta={"type": "text_delta", "text": " a few more words"})
_STOP = _chunk(type="message_delta", usage={"output_tokens": 400}) + _chunk(type="message_stop") + b"0\r\n\r\n"


class Provider:
    """Answers in Anthropic's form, without reading the prompt: `chunks` events, `interval` seconds apart."""

    def __init__(self, listener):
        self.chunks, self.interval = 0, 0
        # While it is clear, streams stay open after their first event.
        self.may_finish = asyncio.Event()
        self.may_finish.set()
        self._listener = listener

    async def start(self):
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server = await asyncio.start_server(self._serve, sock=self._listener, limit=2**20, backlog=2048)

    async def _serve(self, reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
                started = perf_counter()
                writer.write(_HEAD + _START)
                await self.may_finish.wait()
                for number in range(1, self.chunks + 1):
                    await asyncio.sleep(started + number * self.interval - perf_counter())
                    writer.write(_TEXT)
                writer.write(_STOP)
        except (asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            writer.close()


class Client:
    def __init__(self, reader, writer, key):
        self._reader, self._writer, self._key = reader, writer, key

    async def begin(self, body):
        """Returns the seconds until the first event."""
        head = (
            "POST /v1/messages HTTP/1.1\r\nhost: gateway\r\nanthropic-version: 2023-06-01\r\n"
            f"x-api-key: {self._key}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        request, self._started = head.encode() + body, perf_counter()
        self._writer.write(request)
        status = await self._reader.readuntil(b"\r\n\r\n")
        require(status.startswith(b"HTTP/1.1 200"), f"Envoy answered {status}")
        await self._reader.readuntil(b"message_start")
        return perf_counter() - self._started

    async def finish(self, chunks):
        """Returns the seconds since the call began."""
        rest = await self._reader.readuntil(_END)
        require(rest.count(b"text_delta") == chunks and b"message_stop" in rest, "a stream did not arrive whole")
        return perf_counter() - self._started


@asynccontextmanager
async def clients(port, key, count):
    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(count)]
    try:
        yield [Client(reader, writer, key) for reader, writer in connections]
    finally:
        for _, writer in connections:
            writer.close()
