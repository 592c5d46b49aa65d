"""A receiver of alerts."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import NamedTuple

SECRET = "whsec_bmV2ZXItc2hvd24tc2lnbmluZy1zZWNyZXQtMzJieXQ="


class Post(NamedTuple):
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """It gives the `answers` in turn, then 200. An answer is a status, "drop" or "hang".

    With `listening` false it holds its port and refuses connections, until `listen`.
    """

    def __init__(self, *answers, listening=True):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}/hook-never-shown"
        self.answers, self.posts, self.taken = list(answers), [], []
        self.released = Event()
        self._thread = Thread(target=self.serve_forever, args=[0.01])
        if listening:
            self.listen()

    def listen(self):
        self.server_activate()
        self._thread.start()

    def __exit__(self, *_):
        self.released.set()
        if self._thread.is_alive():
            self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        post = Post(headers, self.rfile.read(int(headers["content-length"])))
        answer = self.server.answers.pop(0) if self.server.answers else 200
        if answer == 200:
            self.server.taken.append(post)
        self.server.posts.append(post)
        if answer == "hang":
            self.server.released.wait()
        if isinstance(answer, int):
            self.send_response(answer)
            self.send_header("retry-after", "15")
            self.send_header("location", self.server.url)
            self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass
