"""The `pdp` command, one module per command group."""
