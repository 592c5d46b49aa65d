"""The local listener: gRPC and JSON on one address, from one event loop, for a gateway in the same pod."""
