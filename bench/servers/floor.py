"""The least that a threaded grpcio server can cost."""

import sys
from pathlib import Path

from bench import require, workload
from bench.servers.base import Server
from bench.servers.sidecar import allows_request
from pdp.v1.decision_pb2 import AllowsResponse


class Floor(Server):
    def __init__(self, lab):
        super().__init__(lab)
        self.command = [sys.executable, "-P", Path(__file__).with_name("constant.py"), self.address]

    def allows_call(self, round_number):
        request = allows_request(*workload.question(round_number))
        reply, call = self.grpc_call("/pdp.v1.DecisionService/Allows", request, AllowsResponse)
        require(reply.allowed, "the floor did not return its constant")
        return call
