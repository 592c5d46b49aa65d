"""The contenders, each a real process on loopback."""
