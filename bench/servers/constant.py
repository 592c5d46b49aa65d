"""The floor's program. It parses nothing, counts nothing, and returns bytes that it made at start."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

from pdp.v1.decision_pb2 import AllowsResponse

if __name__ == "__main__":
    reply = AllowsResponse(allowed=True).SerializeToString()
    handlers = {"Allows": grpc.unary_unary_rpc_method_handler(lambda request, context: reply)}
    server = grpc.server(ThreadPoolExecutor(16))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("pdp.v1.DecisionService", handlers)])
    server.add_insecure_port(sys.argv[1])
    server.start()
    server.wait_for_termination()
