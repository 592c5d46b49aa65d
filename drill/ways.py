"""The ways in to a sidecar. Each has the same methods, so that a client may take any."""

from http.client import HTTPConnection, HTTPException

import grpc
from google.protobuf import json_format, message_factory

from pdp.v1 import decision_pb2, decision_pb2_grpc, meter_pb2, meter_pb2_grpc

_METHODS = {
    method.name: method
    for module in (decision_pb2, meter_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class Grpc(decision_pb2_grpc.DecisionServiceStub, meter_pb2_grpc.MeterServiceStub):
    def __init__(self, channel, name):
        self.name = name
        decision_pb2_grpc.DecisionServiceStub.__init__(self, channel)
        meter_pb2_grpc.MeterServiceStub.__init__(self, channel)


class Json:
    name = "local JSON"

    def __init__(self, address):
        self._address = address

    def __getattr__(self, name):
        method = _METHODS[name]

        def call(request, timeout):
            connection = HTTPConnection(self._address, timeout=timeout)
            try:
                path, body = f"/{method.containing_service.full_name}/{name}", json_format.MessageToJson(request)
                connection.request("POST", path, body, {"content-type": "application/json"})
                response = connection.getresponse()
                text = response.read()
            except (OSError, HTTPException) as error:
                raise grpc.RpcError(repr(error)) from error
            finally:
                connection.close()
            if response.status != 200:
                raise grpc.RpcError(f"{response.status}: {text}")
            return json_format.Parse(text, message_factory.GetMessageClass(method.output_type)())

        return call
