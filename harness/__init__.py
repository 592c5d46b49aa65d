"""Real sidecars, databases and programs on loopback, for the tests, the benchmark and the drill."""
