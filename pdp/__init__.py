"""A policy decision point for LLM gateways."""

__version__ = "0.2.0"
