"""Envoy's ext_proc and ext_authz services. They need the `envoy` extra, so only their flags import them."""
