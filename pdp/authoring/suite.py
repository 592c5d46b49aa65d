"""The test suite document: questions, and the answers expected."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, WithJsonSchema, model_validator

from pdp.authoring.excerpts import printable
from pdp.authoring.setup import Inputs
from pdp.config import OneOrMany, OnExceeded, Text
from pdp.core.errors import Invalid
from pdp.core.models import MAX_MODELS
from pdp.policy.fields import Name, NotNull, Strict, whole_number
from pdp.policy.problems import Problem, Refused
from pdp.policy.schema import ModelEntry
from pdp.policy.tree import documents, read_bytes
from pdp.policy.validation import faults, located

UNLIMITED = "unlimited"


def _amount(value: Any) -> int | None:
    if value == UNLIMITED:
        return None
    try:
        number = whole_number(value)
    except Invalid as error:
        raise Invalid(f"{error}; for no limit, write {UNLIMITED}") from None
    if number <= 0:
        raise Invalid(f"must be above 0; for no limit, write {UNLIMITED}")
    return number


def _one_model(name: str) -> str:
    if "*" in name:
        raise Invalid("must be one model, not a pattern")
    return name


Amount = Annotated[
    int | None,
    BeforeValidator(_amount),
    WithJsonSchema({"type": ["integer", "string"], "minimum": 1, "pattern": f"^([1-9][0-9_]*|{UNLIMITED})$"}),
]
ModelNames = Annotated[list[Annotated[Name, AfterValidator(_one_model)]], Field(min_length=1), OneOrMany]
Prose = Annotated[str, Field(min_length=1), AfterValidator(lambda text: printable(" ".join(text.split())))]
ReasonName = Literal["policy_allows", "no_policy", "key_denies", "policy_denies", "team_suspended"]


class ExpectedLimits(Strict):
    rpm: Amount = Field(None, description="Requests a minute, or unlimited.")
    tpm: Amount = Field(None, description="Tokens a minute, or unlimited.")
    tokens_per_day: Amount = Field(None, description="Tokens a day, or unlimited.")
    quota_on_exceeded: OnExceeded = Field("block", description="What happens past tokensPerDay.")
    budget_milli_usd: Amount = Field(None, alias="budgetMilliUSD", description="The smallest budget, or unlimited.")
    budget_on_exceeded: OnExceeded = Field("block", description="What happens past that budget.")
    hard_cap_milli_usd: Amount = Field(
        None, alias="hardCapMilliUSD", description="The smallest budget that blocks, or unlimited."
    )
    governed: bool = Field(True, description="Whether the config, a rate or a budget names the team.")

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not self.model_fields_set:
            raise Invalid("must not be empty")
        return self


class Case(Strict):
    name: Prose = Field(description="What the case shows.")
    team: Name = Field("", description="The caller's team.")
    user: Name = Field("", description="The caller's user.")
    key_allow: Annotated[Annotated[list[ModelEntry], Field(max_length=MAX_MODELS)] | None, NotNull] = Field(
        None, description="The allow-list of the caller's API key."
    )
    allows: ModelNames = Field([], description="Models that the caller must be allowed.")
    denies: ModelNames = Field([], description="Models that the caller must be denied.")
    denied_by: Text = Field("", description="The POLICY/RULE that must be named for each of denies.")
    reason: Annotated[ReasonName | None, NotNull] = Field(None, description="The reason for every answer.")
    limits: Annotated[ExpectedLimits | None, NotNull] = Field(
        None, description="The team's limits. Those left out are not checked."
    )

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not (self.team or self.user):
            raise Invalid("needs a team, a user or both")
        if not (self.allows or self.denies or self.limits):
            raise Invalid("expects nothing: it needs allows, denies or limits")
        if self.limits and not self.team:
            raise Invalid("has limits, which need a team")
        if self.denied_by and not self.denies:
            raise Invalid("has deniedBy, which needs denies")
        if self.reason and not (self.allows or self.denies):
            raise Invalid("has reason, which needs allows or denies")
        return self


class Suite(Strict):
    config: Text = Field("", description="The config file to test, relative to this file. --config wins.")
    policies: Annotated[list[Text], OneOrMany] = Field(
        [], description="Policy files or folders, relative to this file. Default: the config's."
    )
    cases: list[Case] = Field(min_length=1, description="Each is one caller, and what must hold for it.")


class LocatedCase(NamedTuple):
    case: Case
    file: str
    line: int
    inputs: Inputs


def read_suite(file: str) -> list[LocatedCase]:
    """Raises Refused."""
    problems: list[Problem] = []
    cases = []
    folder = Path(file).parent
    for document in documents(file, read_bytes(file), problems):
        try:
            suite = Suite.model_validate(document.value)
        except ValidationError as error:
            problems += [located(file, document, path, message) for path, message in faults(Suite, error)]
            continue
        config = str(folder / suite.config) if suite.config else None
        inputs = Inputs(config, tuple(str(folder / path) for path in suite.policies))
        for index, case in enumerate(suite.cases):
            cases.append(LocatedCase(case, file, document.line_of(("cases", index)), inputs))
    if problems or not cases:
        raise Refused(problems or [Problem(file, 0, "holds no case")])
    return cases
