"""The config's `gateway`: how `pdp gateway` meets its clients."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from pdp.config.entries import Envoy, TlsEntry
from pdp.config.fields import Address, HttpUrl, Seconds, Text
from pdp.core.errors import Invalid
from pdp.policy.fields import NotNull, Strict


def _tcp_address(address: str) -> str:
    if address.startswith("unix:"):
        raise Invalid("must be HOST:PORT")
    return address


class JwtEntry(Strict):
    issuer: Text = Field(description="The tokens' iss claim.")
    audience: Text = Field(description="The tokens' aud claim.")
    jwks_url: HttpUrl = Field("", description="Where the issuer publishes its keys.")
    jwks_file: Text = Field("", description="A file that holds those keys, in place of jwksUrl.")
    ca_file: Text = Field("", description="The CA that signed jwksUrl's certificate. Default: the system's.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.jwks_url) == bool(self.jwks_file):
            raise Invalid("needs exactly one of jwksUrl and jwksFile")
        return self


class _WithNoChosenUserClaim(Envoy):
    address_claims = ("email", "upn", "preferred_username")


class GatewayEntry(Strict):
    listen: Annotated[Address, AfterValidator(_tcp_address)] = Field(
        "127.0.0.1:10000", description="Where clients call: HOST:PORT."
    )
    tls: Annotated[TlsEntry | None, NotNull] = Field(None, description="Serve TLS. Needed off loopback.")
    jwt: Annotated[JwtEntry | None, NotNull] = Field(None, description="Accept the company's tokens beside keys.")
    stop_seconds: Annotated[Seconds, Field(ge=0)] = Field(
        600, description="After SIGTERM, the longest wait for open calls to end."
    )
    insecure: bool = Field(False, description="Allow this listener alone off loopback without TLS.")

    @model_validator(mode="after")
    def _has_a_whole_certificate(self) -> Self:
        if self.tls and not (self.tls.cert and self.tls.key):
            raise Invalid("has tls, which needs both cert and key")
        return self

    def with_claims(self, settings: Envoy) -> Envoy:
        """With `jwt`, the usual claims name the caller, unless the `envoy` settings choose others."""
        usual = {"team_claim": "team", "user_claim": "sub", "groups_claim": "groups"} if self.jwt else {}
        claims: dict[str, Any] = {name: getattr(settings, name) or usual[name] for name in usual}
        kind = _WithNoChosenUserClaim if self.jwt and not settings.user_claim else Envoy
        return kind.model_construct(settings.model_fields_set, **vars(settings) | claims)
