"""Three sidecars and PostgreSQL under load and faults, with every answer checked. See docs/reliability.md."""
