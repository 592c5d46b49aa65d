"""Envoy's ext_authz service. Its modules need the `envoy` extra, so only `pdp serve --envoy` imports them."""
