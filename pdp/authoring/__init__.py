"""Offline analysis for people who write and review policies."""
