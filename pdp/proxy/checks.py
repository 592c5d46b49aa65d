"""What must be true before Envoy is configured or started. Each fault is one sentence."""

import os
import shutil
import sysconfig
from collections.abc import Mapping
from urllib.parse import urlsplit

from pdp.client import pem
from pdp.config import Config
from pdp.config.providers import upstreams
from pdp.core.errors import Invalid
from pdp.core.names import quoted
from pdp.proxy.sockets import is_ip
from pdp.server import addresses
from pdp.settings import check_token


def check_config(config: Config) -> None:
    """It holds wherever Envoy runs."""
    gateway = config.gateway
    if not upstreams(config.providers):
        raise Invalid(
            "the config names no provider: add one, as in `providers: {openai: {keyEnv: OPENAI_API_KEY}}`"
        )
    host = addresses.host_and_port(gateway.listen)[0]
    if not (host == "localhost" or is_ip(host)):
        raise Invalid(f"gateway.listen needs an IP address, such as 127.0.0.1 or 0.0.0.0, not {quoted(host)}")
    insecure = config.insecure or gateway.insecure
    if not (gateway.tls or insecure or addresses.is_local(gateway.listen)):
        raise Invalid(
            f"{gateway.listen} is not on loopback, so keys would cross the network in the clear: "
            "set gateway.tls, or gateway.insecure if something in front of it has TLS"
        )
    jwks = urlsplit(gateway.jwt.jwks_url if gateway.jwt else "")
    if jwks.scheme == "http" and not (config.insecure or addresses.is_local(f"{jwks.hostname}:80")):
        raise Invalid("gateway.jwt.jwksUrl needs https://, or whoever is on the way could sign in as anyone")
    read = gateway.with_claims(config.envoy)
    for kind in ("user", "team", "groups") if gateway.jwt and config.sign_in else ():
        chosen, used, meant = (getattr(each, f"{kind}_claim") for each in (config.envoy, read, config.sign_in))
        if not chosen and used != meant:
            harm = "one person would have two budgets" if kind == "user" else "a token would escape rules"
            raise Invalid(
                f"gateway.jwt reads the {kind} from the claim {quoted(used)} and signIn from {quoted(meant)}, so "
                f"{harm}: set envoy.{kind}Claim to the claim in which tokens have that"
            )
    for name, field in type(config.envoy).model_fields.items():
        if name in ("team_header", "user_header", "groups_header", "provider_header") and getattr(
            config.envoy, name
        ):
            raise Invalid(
                f"envoy.{field.alias} would let the gateway's clients choose it for themselves: remove it"
            )


def check_machine(config: Config, ca_file: str) -> None:
    """The port and the files, where Envoy is about to run. Its own messages for these are hard to read."""
    gateway = config.gateway
    with addresses.binding(gateway.listen, config.socket_mode):
        addresses.check_free(gateway.listen)
    servers = [(each.url, each.ca_file) for each in upstreams(config.providers)]
    servers += [(gateway.jwt.jwks_url, gateway.jwt.ca_file)] if gateway.jwt else []
    try:
        if tls := gateway.tls:
            pem.read_checked(tls.client_ca, tls.key, tls.cert)
        for file in {own or ca_file for url, own in servers if url.startswith("https:")}:
            pem.read_checked(file, None, None)
    except pem.BadTlsFile as error:
        raise Invalid(str(error)) from None
    if gateway.jwt and gateway.jwt.jwks_file and not os.access(gateway.jwt.jwks_file, os.R_OK):
        raise Invalid(f"gateway.jwt.jwksFile names {gateway.jwt.jwks_file}, which cannot be read")


def provider_keys(config: Config, environ: Mapping[str, str]) -> dict[str, str]:
    """By variable, without the line ending that a secret made from a file often has."""
    keys = {}
    for provider in upstreams(config.providers):
        if variable := provider.key_env:
            if not environ.get(variable, "").strip():
                raise Invalid(
                    f"{variable} is not set: put the key of the provider {quoted(provider.name)} in it, "
                    "or take that provider out of the config"
                )
            keys[variable] = check_token(environ[variable], variable)
    return keys


def find_envoy(environ: Mapping[str, str]) -> str:
    """The gateway extra puts one beside `pdp`, in a folder that need not be on the PATH."""
    folders = os.pathsep.join([environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    if found := shutil.which("envoy", path=folders):
        return found
    raise Invalid("envoy is not on the PATH: install it, or the extra that brings it, gateway-pdp[gateway]")


def check_sidecar_address(address: str) -> None:
    if not address.startswith("unix:"):
        host, port = addresses.host_and_port(address)
        if not (port and (host == "localhost" or is_ip(host))):
            raise Invalid(f"Envoy cannot find the sidecar at {address}: give localListen unix:PATH, or IP:PORT")
