"""A mock model provider on loopback, in OpenAI's and Anthropic's dialects: python -m demo.provider PORT

A model whose name has "broken" fails. The prompt "wait" holds the answer, or the rest of a stream, until
`release` is set, and the prompt "break" then cuts the stream short.
"""

import json
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import NamedTuple
from uuid import uuid4

TEXT = "Hello from the mock provider."
INPUT_TOKENS, OUTPUT_TOKENS = 10, 20


class Call(NamedTuple):
    path: str
    headers: dict
    body: dict


class Provider(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        # POSTs only: LiteLLM lists a provider's models whenever it likes.
        self.calls = []
        self.release = Event()

    def __enter__(self):
        Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()

    @property
    def models(self):
        return [call.body.get("model") for call in self.calls]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._send(200, {"object": "list", "data": [{"id": "llama-3", "object": "model"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.calls.append(Call(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        model, prompt = body.get("model", ""), json.dumps(body.get("messages") or body.get("input"))
        whole, events = _DIALECTS.get(self.path.partition("?")[0].rpartition("/")[2], _chat)(model)
        with suppress(ConnectionError):
            if "broken" in model:
                self._send(500, {"type": "error", "error": {"type": "api_error", "message": "It broke."}})
            elif body.get("stream"):
                self._stream(events, prompt)
            else:
                self._pause(prompt)
                self._send(200, whole)

    def _pause(self, prompt):
        if '"wait"' in prompt or '"break"' in prompt:
            self.server.release.wait(120)

    def _send(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, events, prompt):
        lines = [
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            for event in events
        ] + ([] if "type" in events[0] else ["data: [DONE]\n\n"])
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len("".join(lines))))
        self.end_headers()
        self.wfile.write("".join(lines[:3]).encode())
        self._pause(prompt)
        if '"break"' not in prompt:
            self.wfile.write("".join(lines[3:]).encode())


def _chat(model):
    common = {"id": f"chatcmpl-{uuid4().hex}", "created": 1, "model": model}
    total = INPUT_TOKENS + OUTPUT_TOKENS
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": total}
    choice = {"index": 0, "message": {"role": "assistant", "content": TEXT}, "finish_reason": "stop"}
    chunk = {**common, "object": "chat.completion.chunk"}
    deltas = [{"role": "assistant", "content": ""}, {"content": TEXT[:5]}, {"content": TEXT[5:]}]
    return {**common, "object": "chat.completion", "choices": [choice], "usage": usage}, [
        *({**chunk, "choices": [{"index": 0, "delta": delta}]} for delta in deltas),
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {**chunk, "choices": [], "usage": usage},
    ]


def _message(model):
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    common = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": model}
    stop = {"stop_reason": "end_turn", "stop_sequence": None}
    return {**common, **stop, "content": [{"type": "text", "text": TEXT}], "usage": usage}, [
        {"type": "message_start", "message": {**common, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": TEXT}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def _response(model):
    total = INPUT_TOKENS + OUTPUT_TOKENS
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": total}
    content = [{"type": "output_text", "text": TEXT, "annotations": []}]
    output = [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}]
    common = {"id": f"resp_{uuid4().hex}", "object": "response", "created_at": 1, "model": model}
    whole = {**common, "status": "completed", "output": output, "usage": usage}
    return whole, [{"type": "response.completed", "sequence_number": 0, "response": whole}]


def _embedding(model):
    usage = {"prompt_tokens": INPUT_TOKENS, "total_tokens": INPUT_TOKENS}
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.5]}]
    return {"object": "list", "model": model, "data": data, "usage": usage}, []


_DIALECTS = {"messages": _message, "responses": _response, "embeddings": _embedding}

if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdecimal():
        sys.exit("usage: python -m demo.provider PORT")
    with suppress(KeyboardInterrupt):
        Provider(int(sys.argv[1])).serve_forever()
