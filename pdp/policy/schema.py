"""The GovernancePolicy document."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from pdp.core.errors import Invalid
from pdp.core.models import MAX_MODELS, check_entry
from pdp.core.rules import DEFAULT_RENEW_SECONDS, INT64_MAX, MAX_MILLI_USD
from pdp.policy.fields import AsWhole, EmptyIfNull, Name, NotNull, Strict, duration_seconds

_GO_LONGEST_SECONDS = INT64_MAX / 1e9


def _renew_interval(value: Any) -> float:
    seconds = duration_seconds(value)
    if not 1 <= seconds <= _GO_LONGEST_SECONDS:
        raise Invalid("must be at least 1s" if seconds < 1 else "is too long")
    return seconds


def _policy_name(name: str) -> str:
    if "/" in name:
        raise Invalid("must not contain /, which separates a policy from its rule")
    return name


Count = Annotated[int, Field(ge=0, le=INT64_MAX), AsWhole]
Duration = Annotated[float, BeforeValidator(_renew_interval), WithJsonSchema({"type": "string"})]
ModelEntry = Annotated[str, AfterValidator(lambda entry: check_entry(entry))]


class Metadata(Strict):
    name: Annotated[Name, AfterValidator(_policy_name)] = Field(description="Unique among all policies.")
    generation: Count | None = Field(None, description="Accepted; decides nothing.")
    namespace: str | None = Field(None, description="Accepted; decides nothing.")
    labels: Annotated[dict[str, Any], EmptyIfNull] = Field({}, description="Accepted; decide nothing.")
    annotations: Annotated[dict[str, Any], EmptyIfNull] = Field({}, description="Accepted; decide nothing.")


class Subject(Strict):
    team: Name = Field("", description="The team that the rules bind.")
    user: Name = Field("", description="The user that the rules bind; with a team, only within that team.")

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not (self.team or self.user):
            raise Invalid("needs a team, a user or both")
        return self


class Lease(Strict):
    grant_milli_usd: Annotated[int, Field(ge=0, le=MAX_MILLI_USD), AsWhole] = Field(
        0, alias="grantMilliUSD", description="How much a sidecar leases at once. 0: 0.1% of the limit."
    )
    renew_interval: Duration = Field(
        DEFAULT_RENEW_SECONDS, description="How often a sidecar reports, such as 10s or 1m30s. At least 1s."
    )


class Budget(Strict):
    limit_milli_usd: Annotated[int, Field(gt=0, le=MAX_MILLI_USD), AsWhole] = Field(
        alias="limitMilliUSD", description="Per UTC month. 1000 is $1."
    )
    hard_cap: bool = Field(False, description="Refuse requests past the limit, not only warn. Needs FailClosed.")
    lease: Lease = Field(default_factory=Lease, description="How sidecars share the budget.")


class Rate(Strict):
    rpm: Count = Field(0, description="Requests a minute. 0 leaves it undeclared.")
    tpm: Count = Field(0, description="Tokens a minute. 0 leaves it undeclared.")

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not (self.rpm or self.tpm):
            raise Invalid("limits nothing: rpm or tpm must be positive")
        return self


class ModelAccess(Strict):
    allow: list[ModelEntry] = Field(
        min_length=1, max_length=MAX_MODELS, description='Models, aliases, prefixes that end in *, or "*".'
    )


class Rule(Strict):
    name: Name = Field(description="Unique in the policy.")
    failure_policy: Literal["FailOpen", "FailClosed"] = Field(
        description="Whether Admit admits or refuses when this limit cannot be checked against the database."
    )
    budget: Annotated[Budget | None, NotNull] = Field(None, description="A monthly budget for a team.")
    rate: Annotated[Rate | None, NotNull] = Field(None, description="Rates for a team.")
    model_access: Annotated[ModelAccess | None, NotNull] = Field(None, description="The models that may be used.")
    routing: Annotated[dict[str, Any] | None, NotNull] = Field(None, description="Refused: nothing enforces it.")

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.budget, self.rate, self.model_access, self.routing).count(None) != 3:
            raise Invalid("needs exactly one of budget, rate, modelAccess and routing")
        if self.budget and self.budget.hard_cap and self.failure_policy != "FailClosed":
            raise Invalid("has hardCap: true, which needs failurePolicy: FailClosed")
        return self


class Spec(Strict):
    subject: Subject = Field(description="Whom the rules bind.")
    rules: list[Rule] = Field(min_length=1, description="Every rule applies; rules only narrow.")


class GovernancePolicy(Strict):
    api_version: Literal["inferplane.dev/v1alpha1"] = Field(description="The version of this format.")
    kind: Literal["GovernancePolicy"] = Field(description="The kind of document.")
    metadata: Metadata = Field(description="The policy's identity.")
    spec: Spec = Field(description="The subject and its rules.")
