"""The callback's settings, from PDP_LITELLM_* variables."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, FilePath, ValidationError

from pdp.client import DEFAULT_ADDRESS, AsyncClient, Tls
from pdp.formats.life import SLICE_TOKENS

_PREFIX = "PDP_LITELLM_"
# What Kubernetes sets for a Service whose name starts with pdp-litellm.
_SERVICE_LINK = re.compile(
    r"\w*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP|SCTP)(_ADDR|_PORT|_PROTO)?)?)"
)

_Commas = BeforeValidator(lambda text: [part.strip() for part in text.split(",")])


class CallbackSettings(BaseModel, extra="forbid", frozen=True):
    address: str = DEFAULT_ADDRESS
    # The address is a local listener's.
    local: bool = False
    timeout: float = Field(2, gt=0, le=600)
    tls_ca: FilePath | None = None
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    # Of the authenticated key. The first that has a value is the team.
    team_fields: Annotated[list[Literal["team_alias", "team_id", "org_id", "key_alias"]], _Commas] = [
        "team_alias",
        "team_id",
    ]
    # The field of the key's metadata that lists the caller's groups.
    groups_field: str = ""
    require_team: bool = True
    fail_open: bool = False
    default_output_tokens: int = Field(SLICE_TOKENS, gt=0)
    passes: Annotated[list[str], _Commas] = Field([], alias="pass")

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Self:
        ours = [name for name in environ if name.startswith(_PREFIX) and not _SERVICE_LINK.fullmatch(name)]
        given = {name: text for name in ours if (text := environ[name].strip())}
        try:
            return cls.model_validate({name.removeprefix(_PREFIX).lower(): text for name, text in given.items()})
        except ValidationError as error:
            faults = [
                f"{_PREFIX}{str(fault['loc'][0]).upper()}: "
                + ("not a known variable" if fault["type"] == "extra_forbidden" else fault["msg"])
                for fault in error.errors()
            ]
            raise SystemExit("pdp: " + "; ".join(faults)) from None

    def client(self) -> AsyncClient:
        files = self.tls_ca, self.tls_cert, self.tls_key
        try:
            tls = Tls(*files) if any(files) else None
            return AsyncClient(self.address, tls=tls, timeout=self.timeout, local=self.local)
        except ValueError as error:
            raise SystemExit(f"pdp: {_PREFIX}*: {error}") from None
