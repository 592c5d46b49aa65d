"""What changes while the sidecar runs."""
