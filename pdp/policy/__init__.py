"""From files on disk to validated policies."""
