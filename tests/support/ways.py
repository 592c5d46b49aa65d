"""One sidecar, asked through the engine or through any of its three ways in. Each looks like a gRPC stub."""

import json
from http.client import HTTPConnection

import grpc
from google.protobuf import json_format

from pdp.core.errors import PdpError
from pdp.engine.methods import awaited
from pdp.engine.statuses import status_of

WAYS = ["engine", "grpcio", "local gRPC", "local JSON"]


class Refusal(grpc.RpcError):
    def __init__(self, code, message):
        self.code, self.details = lambda: grpc.StatusCode[code.upper()], lambda: message


def post(address, path, body=b"{}", method="POST", **headers):
    """Over HTTP/1.1. Returns the status, the headers and the parsed body."""
    headers = {"content_type": "application/json", **headers}
    connection = HTTPConnection(address, timeout=60)
    try:
        connection.request(
            method, path, body, {key.replace("_", "-"): text for key, text in headers.items() if text}
        )
        response = connection.getresponse()
        return response.status, response.headers, json.loads(response.read())
    finally:
        connection.close()


class Way:
    def __init__(self, sidecar, name):
        self._sidecar, self._name = sidecar, name
        self._methods = {method.name: method for method in sidecar.app.engine.methods}

    def __getattr__(self, name):
        """A stream takes and gives a list. JSON has no streams."""
        method = self._methods[name]
        ask = {"engine": self._engine, "local JSON": self._json}.get(self._name, self._grpc)
        return lambda request=None, **fields: ask(method, method.request(**fields) if request is None else request)

    def _engine(self, method, request):
        try:
            return list(map(method.call, request)) if method.streams else awaited(method.call(request))
        except PdpError as error:
            code, message = status_of(error)
            raise Refusal(code.name, message) from None

    def _grpc(self, method, request):
        channel = self._sidecar.channel if self._name == "grpcio" else self._sidecar.local_channel
        codec = method.path, method.request.SerializeToString, method.response.FromString
        if method.streams:
            return list(channel.stream_stream(*codec)(iter(request), timeout=60))
        return channel.unary_unary(*codec)(request, timeout=60)

    def _json(self, method, request):
        status, _, body = post(
            self._sidecar.local_address, method.path, json_format.MessageToJson(request).encode()
        )
        if status != 200:
            raise Refusal(body["code"], body["message"])
        return json_format.ParseDict(body, method.response())
