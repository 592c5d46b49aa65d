"""An HTTP/2 client that sends exactly what it is told to, and reads only when it is told to."""

import socket
from collections import defaultdict
from types import SimpleNamespace
from urllib.parse import unquote

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from pdp.server.addresses import host_and_port
from pdp.server.local.framing import Deframer


class Http2:
    def __init__(self, address):
        self.socket = socket.create_connection(host_and_port(address), timeout=60)
        self.connection = H2Connection(H2Configuration(header_encoding="ascii"))
        self.connection.initiate_connection()
        self.replies = defaultdict(lambda: SimpleNamespace(headers={}, body=b"", ended=False))
        self.pongs = 0
        # Whether the server is given room for more once its data has been read.
        self.consumes = True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def open(self, path, **headers):
        stream = self.connection.get_next_available_stream_id()
        fields = {":method": "POST", ":scheme": "http", ":authority": "pdp", ":path": path, "te": "trailers"}
        fields |= {"content-type": "application/grpc"} | {key.replace("_", "-"): headers[key] for key in headers}
        self.connection.send_headers(stream, list(fields.items()))
        self.flush()
        return stream

    def send(self, stream, data, end=False):
        """Returns early if the server ends the call."""
        data = memoryview(data)
        while data and not self.replies[stream].ended:
            if room := min(self.room(stream), self.connection.max_outbound_frame_size):
                self.connection.send_data(stream, bytes(data[:room]))
                data = data[room:]
                self.flush()
            else:
                self.read()
        if end and not self.replies[stream].ended:
            self.connection.end_stream(stream)
            self.flush()

    def room(self, stream):
        return self.connection.local_flow_control_window(stream)

    def outcome(self, stream):
        """The gRPC status, its message, and the answers."""
        reply = self.replies[stream]
        while not reply.ended:
            self.read()
        message = unquote(reply.headers.get("grpc-message", ""))
        return int(reply.headers["grpc-status"]), message, list(Deframer(2**32).feed(reply.body))

    def call(self, path, *chunks, **headers):
        stream = self.open(path, **headers)
        for chunk in chunks:
            self.send(stream, chunk)
        self.send(stream, b"", end=True)
        return self.outcome(stream)

    def ping(self):
        """When it returns, the server has read all that was sent before."""
        self.connection.ping(b"12345678")
        self.flush()
        before = self.pongs
        while self.pongs == before:
            self.read()

    def flush(self):
        self.socket.sendall(self.connection.data_to_send())

    def read(self):
        data = self.socket.recv(65536)
        assert data, "the server closed the connection"
        for event in self.connection.receive_data(data):
            match event:
                case events.ResponseReceived() | events.TrailersReceived():
                    self.replies[event.stream_id].headers.update(event.headers)
                case events.DataReceived():
                    self.replies[event.stream_id].body += event.data
                    if self.consumes:
                        self.connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                case events.StreamEnded() | events.StreamReset():
                    self.replies[event.stream_id].ended = True
                case events.PingAckReceived():
                    self.pongs += 1
                case events.ConnectionTerminated():
                    raise AssertionError(f"the server sent {event}")
        self.flush()
