"""Counters, leases and usage records in the database."""
