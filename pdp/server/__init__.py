"""The gRPC services and HTTP probes."""
