"""Asking a decision log's questions again, under other policies, on the log's own clock and with no database."""
