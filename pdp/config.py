"""The config file."""

import re
from collections.abc import Iterator, Set
from functools import cache
from itertools import islice
from typing import Annotated, Any, Literal, Self
from unicodedata import normalize
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, WithJsonSchema, model_validator

from pdp.core.errors import Invalid
from pdp.core.groups import Group
from pdp.core.limits import Team, check_limit
from pdp.core.models import MAX_MODELS, resolve_aliases
from pdp.core.names import quoted, suggestion
from pdp.core.prices import Price
from pdp.core.roles import Subject
from pdp.core.rules import MAX_MILLI_USD, Dimension
from pdp.core.serving import check_overrides
from pdp.policy import gate
from pdp.policy.fields import AsWhole, EmptyIfNull, Name, NotNull, Printable, Strict
from pdp.policy.problems import Problem, Refused
from pdp.policy.tree import Document, documents, read_bytes
from pdp.policy.validation import FieldPath, faults, located
from pdp.price_entries import Priced, price_faults, resolve_prices

OFF = "off"


def _address(text: str) -> str:
    tcp = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[A-Za-z0-9._-]+):([0-9]{1,5})", text)
    if (re.fullmatch("unix:.+", text) and text.isprintable()) or (tcp and int(tcp[2]) < 65536):
        return text
    raise Invalid(f"must be HOST:PORT or unix:PATH, not {quoted(text)}")


def _address_or_off(text: str) -> str:
    return OFF if text.lower() == OFF else _address(text)


def _addresses_or_off(texts: list[str]) -> list[str]:
    if OFF in texts and len(texts) > 1:
        raise Invalid("cannot be both off and an address")
    return [] if texts == [OFF] else texts


def _tcp_address_or_off(text: str) -> str:
    if text.startswith("unix:"):
        raise Invalid("must be HOST:PORT or off")
    return _address_or_off(text)


def _socket_mode(text: str) -> str:
    if not re.fullmatch(r"(0o?)?[0-7]{3}", text):
        raise Invalid("must be an octal file mode such as 0660")
    return text


def _model_name(name: str) -> str:
    if "*" in name:
        raise Invalid("must not contain *")
    return name


def _route(text: str) -> str:
    if not re.fullmatch(r"[A-Z]+ /\S*", text):
        raise Invalid(f'must be a method and a path, such as "GET /v1/models", not {quoted(text)}')
    return text


@cache  # Listing the zones reads hundreds of files.
def _timezone(name: str) -> str:
    # "localtime" would begin the day at another hour on each machine.
    if name != "UTC" and name not in (known := available_timezones() - {"localtime"}):
        cities = [zone for zone in sorted(known) if zone.lower().endswith("/" + name.lower().replace(" ", "_"))]
        nearest = suggestion(next(iter(cities), name), known)
        raise Invalid(f"must be an IANA timezone such as Europe/Berlin or UTC, not {quoted(name)}{nearest}")
    return name


def _variable(text: str) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", text) or text.startswith("whsec_"):
        raise Invalid("must be the name of an environment variable, with no $, and not its value")
    return text


def _distinct_names(mapping: Any) -> Any:
    if isinstance(mapping, dict) and len({normalize("NFC", name) for name in mapping}) < len(mapping):
        raise Invalid("has one name twice, with its accents encoded in two ways")
    return mapping


OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
DistinctNames = BeforeValidator(_distinct_names)
Text = Annotated[str, Field(min_length=1), Printable]
Positive = Annotated[int, AfterValidator(lambda value: check_limit(value)), AsWhole]
MilliUsd = Annotated[int, AfterValidator(lambda value: check_limit(value, MAX_MILLI_USD)), AsWhole]
Seconds = Annotated[float, Field(allow_inf_nan=False, le=86_400)]
ModelName = Annotated[Name, AfterValidator(_model_name)]
Variable = Annotated[str, AfterValidator(_variable)]
Percent = BeforeValidator(lambda value: value.removesuffix("%").strip() if isinstance(value, str) else value)
OnExceeded = Literal["block", "warn"]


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
        )


class GroupEntry(Strict):
    users: list[Name] = Field([], description="Members, in whichever team they call from.")
    teams: list[Name] = Field([], description="Teams whose every caller is a member.")


class Tls(Strict):
    cert: Text = Field("", description="The server's certificate chain, in PEM.")
    key: Text = Field("", description="Its private key, in PEM, not encrypted.")
    client_ca: Text = Field("", description="If set, clients need a certificate that this CA signed.")


class TokenSlot(Strict):
    subject: Annotated[str, AfterValidator(lambda text: str(Subject.parse(text)))] = Field(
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


def _one_way_a_receiver(entries: list[AlertEntry]) -> list[AlertEntry]:
    if len({(each.url_env, each.format, each.secret_env) for each in entries}) > len({e.url_env for e in entries}):
        raise Invalid("names one urlEnv twice, with different formats or secrets")
    return entries


class Envoy(Strict):
    team_claim: Text = Field("", description="The verified JWT claim that holds the team.")
    user_claim: Text = Field("", description="The verified JWT claim that holds the user.")
    groups_claim: Text = Field("", description="The verified JWT claim that lists the caller's groups.")
    team_header: Text = Field("", description="A trusted header that holds the team.")
    user_header: Text = Field("", description="A trusted header that holds the user.")
    groups_header: Text = Field("", description="A trusted header that lists the groups, with commas.")
    require_team: bool = Field(True, description="Deny callers that have no team.")
    passes: list[Annotated[str, AfterValidator(_route)]] = Field(
        ["GET /v1/models"], alias="pass", description="Calls let through unmetered, as METHOD PATH. May end in *."
    )
    credential: Annotated[Name | None, NotNull] = Field(
        None, description="The name of the provider's credential, for usage caps. Never the secret."
    )
    default_output_tokens: Annotated[int, Field(gt=0, le=1_000_000), AsWhole] = Field(
        4096, description="The output that is reserved for a call that sets no limit of its own."
    )


class Config(Strict):
    policies: Annotated[list[Text], OneOrMany] = Field([], description="Policy files, or folders of them.")
    allow_empty: bool = Field(False, description="Serve even if the policy paths hold no policy.")
    listen: Annotated[list[Annotated[str, AfterValidator(_address)]], Field(min_length=1), OneOrMany] = Field(
        ["127.0.0.1:50051"], description="Where decisions are served: HOST:PORT or unix:PATH."
    )
    local_listen: Annotated[
        list[Annotated[str, AfterValidator(_address_or_off)]], AfterValidator(_addresses_or_off), OneOrMany
    ] = Field([], description="Where a gateway in the same pod asks, in gRPC or JSON, without TLS; or off.")
    admin_listen: Annotated[str, AfterValidator(_address_or_off)] = Field(
        "127.0.0.1:50052", description="Where the admin API is served, or off."
    )
    http_listen: Annotated[str, AfterValidator(_tcp_address_or_off)] = Field(
        "127.0.0.1:9464", description="Where probes and metrics are served, or off."
    )
    insecure: bool = Field(False, description="Allow listeners off loopback without TLS.")
    socket_mode: Annotated[str, AfterValidator(_socket_mode), WithJsonSchema({"type": ["string", "integer"]})] = (
        Field("0660", description="The file mode of Unix sockets.")
    )
    tls: Tls = Field(default_factory=Tls, description="TLS for listen and adminListen.")
    state_dir: Text = Field(".pdp", description="Holds the SQLite database and the generated admin token.")
    database: Text = Field("", repr=False, description="A sqlite:/// or postgresql:// URL.")
    require_database: bool = Field(False, description="Stay not ready until the database has been read.")
    allow_privileged_role: bool = Field(False, description="Accept a database role with excess privileges.")
    ttl: Annotated[Seconds, Field(ge=0.1)] = Field(30, description="Seconds until a database change is in force.")
    drain_seconds: Annotated[Seconds, Field(ge=0)] = Field(
        0, description="Seconds to keep answering after SIGTERM."
    )
    decision_log: Text = Field(OFF, description="A file for the decision log, - for standard output, or off.")
    ungoverned: Literal["allow", "deny"] = Field(
        "allow", description="The answer when no modelAccess rule matches."
    )
    enforces: list[Dimension] = Field(list(Dimension), description="What the attached gateway really enforces.")
    enforced_elsewhere: list[Dimension] = Field([], description="What another gateway on the path enforces.")
    timezone: Annotated[str, AfterValidator(_timezone)] = Field(
        "UTC", description="Where days, weeks and months begin: an IANA name such as Europe/Berlin."
    )
    count_cache_reads: bool = Field(True, description="Tokens read from a prompt cache count in tpm and quotas.")
    usage_retention_days: Annotated[int, Field(ge=62, le=36_500), AsWhole] = Field(
        400, description="How long usage records are kept."
    )
    admin_tokens: list[TokenSlot] = Field([], description="Named callers of the admin API.")
    alerts: Annotated[list[AlertEntry], AfterValidator(_one_way_a_receiver)] = Field(
        [], max_length=100, description="Who is told when a budget fills up or a lease is forfeited."
    )
    team_metrics: bool = Field(False, description="Add each team's spend and budget to an admin server's metrics.")
    envoy: Envoy = Field(default_factory=Envoy, description="How requests from Envoy are read.")
    serving: Annotated[dict[str, Annotated[int, AsWhole]], AfterValidator(check_overrides), EmptyIfNull] = Field(
        {}, description="This deployment's values of the serving settings."
    )
    models: Annotated[dict[ModelName, Annotated[ModelEntry, EmptyIfNull]], DistinctNames, EmptyIfNull] = Field(
        {}, description="Models, with their aliases and prices. Reloaded while running."
    )
    teams: Annotated[dict[Name, TeamEntry], DistinctNames, EmptyIfNull] = Field(
        {}, description="Teams' base limits. Reloaded while running."
    )
    groups: Annotated[dict[Name, Annotated[GroupEntry, EmptyIfNull]], DistinctNames, EmptyIfNull] = Field(
        {}, description="Groups that policies may name, and their members. Reloaded while running."
    )

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{self.state_dir}/pdp.db"

    def aliases(self) -> dict[str, str]:
        return resolve_aliases({name: entry.aliases for name, entry in self.models.items()})

    def prices(self) -> dict[str, Price | str]:
        return resolve_prices(self.models, self.aliases())

    def team_records(self) -> dict[str, Team]:
        return {name: entry.record(name) for name, entry in self.teams.items()}

    def group_records(self) -> dict[str, Group]:
        return {name: Group(frozenset(entry.users), frozenset(entry.teams)) for name, entry in self.groups.items()}


def read_config(file: str, enforced: Set[Dimension] = frozenset(Dimension)) -> Config:
    problems: list[Problem] = []
    document, *others = list(islice(documents(file, read_bytes(file), problems), 2)) or [Document({}, 0)]
    problems += [Problem(file, other.line, "a config file holds only one document") for other in others]
    try:
        config = Config.model_validate(document.value)
        found = [
            *_alias_faults(config),
            *price_faults(config.models, config.aliases()),
            *_gate_faults(config, enforced),
        ]
    except ValidationError as error:
        found = list(faults(Config, error))
    problems += [located(file, document, path, message) for path, message in found]
    if problems:
        raise Refused(problems)
    return config


def _alias_faults(config: Config) -> Iterator[tuple[FieldPath, str]]:
    owners = {model: model for model in config.models}
    for model, entry in config.models.items():
        for index, alias in enumerate(entry.aliases):
            if (owner := owners.setdefault(alias, model)) != model:
                clash = "another model" if owner == alias else f"already an alias of {quoted(owner)}"
                yield ("models", model, "aliases", index), f"{quoted(alias)} is {clash}"


def _gate_faults(config: Config, enforced: Set[Dimension]) -> Iterator[tuple[FieldPath, str]]:
    for name, team in config.team_records().items():
        for objection in gate.unenforced(team.declares(), enforced):
            yield ("teams", name), objection
