"""The parts of the config file that have fields of their own."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, PlainSerializer, model_validator

from pdp.config.fields import MilliUsd, ModelName, OneOrMany, OnExceeded, Percent, Positive, Route, Text, Variable
from pdp.config.prices import Priced
from pdp.core.errors import Invalid
from pdp.core.limits import Team
from pdp.core.models import MAX_MODELS
from pdp.core.roles import Principal
from pdp.core.spreadsheet import usd_cell
from pdp.policy.fields import AsWhole, DollarsOrZero, Name, NotNull, Strict, TagName, UserName


class ModelEntry(Priced):
    aliases: list[ModelName] = Field([], max_length=MAX_MODELS, description="Other names for this model.")


class TeamEntry(Strict):
    rpm: Annotated[Positive | None, NotNull] = Field(None, description="Requests a minute.")
    tpm: Annotated[Positive | None, NotNull] = Field(None, description="Tokens a minute.")
    tokens_per_day: Annotated[Positive | None, NotNull] = Field(None, description="Tokens a day.")
    quota_on_exceeded: OnExceeded = Field("block", description="What happens past tokensPerDay.")
    budget_milli_usd: Annotated[MilliUsd | None, NotNull] = Field(
        None, alias="budgetMilliUSD", description="A month. 1000 is $1."
    )
    budget_on_exceeded: OnExceeded = Field("block", description="What happens past the budget.")
    suspended: bool = Field(False, description="Denies the team every model.")
    ids: list[Name] = Field([], description="Its ids on LiteLLM, where anyone who manages a team can rename it.")
    tags: dict[TagName, Name] = Field(
        {}, description="For its calls, where neither a key nor a claim gives a value."
    )
    leads: Annotated[list[UserName], OneOrMany] = Field([], description="Who looks after the team in the console.")
    # Dumped as dollars, because a flag or a variable has the whole config read again.
    leads_may_grant_micro_usd: Annotated[DollarsOrZero, PlainSerializer(usd_cell)] = Field(
        0, alias="leadsMayGrantUSD", description="Dollars that leads may add to one person's budgets in a month."
    )

    def record(self, name: str) -> Team:
        return Team(
            name,
            self.rpm,
            self.tpm,
            self.tokens_per_day,
            self.quota_on_exceeded == "block",
            self.budget_milli_usd,
            self.budget_on_exceeded == "block",
            self.suspended,
            leads=tuple(self.leads),
            leads_may_grant_micro_usd=self.leads_may_grant_micro_usd,
        )


class GroupEntry(Strict):
    users: list[UserName] = Field([], description="Members, in whichever team they call from.")
    teams: list[Name] = Field([], description="Teams whose every caller is a member.")


class TlsEntry(Strict):
    cert: Text = Field("", description="The server's certificate chain, in PEM.")
    key: Text = Field("", description="Its private key, in PEM, not encrypted.")
    client_ca: Text = Field("", description="If set, clients need a certificate that this CA signed.")


class TokenSlot(Strict):
    subject: Annotated[str, AfterValidator(lambda text: str(Principal.parse(text)))] = Field(
        description="Who the token's holder is, such as user:kim."
    )
    env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] = Field(
        "", description="The variable that holds the token."
    )
    file: Text = Field("", description="The file that holds the token.")
    super_admin: bool = Field(False, description="May do everything, not only what its project roles allow.")
    viewer: bool = Field(False, description="May read usage, limits and the fleet, and change nothing.")
    teams: list[Name] = Field([], min_length=1, description="The only teams that a viewer sees. Default: all.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.env) == bool(self.file):
            raise Invalid("needs exactly one of env and file")
        if self.viewer and self.super_admin:
            raise Invalid("cannot be both a viewer and a superAdmin")
        if self.teams and not self.viewer:
            raise Invalid("has teams, which needs viewer: true")
        return self


class AlertEntry(Strict):
    url_env: Variable = Field(description="The variable that holds the receiver's URL.")
    format: Literal["slack", "json"] = Field(description="A Slack message, or a JSON event.")
    at: list[Annotated[int, Field(ge=1, le=1000), AsWhole, Percent]] = Field(
        [80, 100], min_length=1, max_length=20, description="Percentages of a budget or quota."
    )
    teams: list[Name] = Field([], min_length=1, description="Only limits within these teams. Default: all.")
    secret_env: Variable = Field("", description="The variable that holds the secret that signs JSON.")

    @model_validator(mode="after")
    def _signs_only_json(self) -> Self:
        if self.secret_env and self.format != "json":
            raise Invalid("has secretEnv, which needs format: json")
        return self


class Envoy(Strict):
    # Where a token may have the address by which the rules know its user, although another claim is read.
    address_claims: ClassVar[tuple[str, ...]] = ()

    team_claim: Text = Field("", description="The verified JWT claim that holds the team.")
    user_claim: Text = Field("", description="The verified JWT claim that holds the user.")
    groups_claim: Text = Field("", description="The verified JWT claim that lists the caller's groups.")
    team_header: Text = Field("", description="A trusted header that holds the team.")
    user_header: Text = Field("", description="A trusted header that holds the user.")
    groups_header: Text = Field("", description="A trusted header that lists the groups, with commas.")
    provider_header: Text = Field("", description="A trusted header that names the provider, by name or host.")
    require_team: bool = Field(True, description="Deny callers that have no team.")
    passes: list[Route] = Field(
        ["GET /v1/models"], alias="pass", description="Calls let through unmetered, as METHOD PATH. May end in *."
    )
    credential: Annotated[Name | None, NotNull] = Field(
        None, description="The name of the provider's credential, for usage caps. Never the secret."
    )
    default_output_tokens: Annotated[int, Field(gt=0, le=1_000_000), AsWhole] = Field(
        8192, description="The output that is reserved at a time for a stream, or a call with no limit."
    )
