"""Adapters for gateways that users run unchanged."""
