"""A fleet of sidecars under load and faults, with every answer checked. See docs/reliability.md."""
