"""Decisions as pure functions: no I/O, no locks, no clock."""
