"""The config file."""

from collections.abc import Iterator, Set
from itertools import islice
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationError

from pdp.config.entries import AlertEntry, Envoy, GroupEntry, ModelEntry, TeamEntry, TlsEntry, TokenSlot
from pdp.config.fields import (
    OFF,
    Address,
    AddressesOrOff,
    AddressOrOff,
    DistinctNames,
    HttpUrl,
    ModelName,
    OneOrMany,
    Seconds,
    SocketMode,
    TcpAddressOrOff,
    Text,
    Timezone,
)
from pdp.config.gateway import GatewayEntry
from pdp.config.price_updates import PriceUpdatesEntry
from pdp.config.prices import price_faults, resolve_prices
from pdp.config.providers import ProviderEntry, provider_faults
from pdp.config.sign_in import ConsoleUrl, SignInEntry
from pdp.config.tags import TagEntry, tag_rules, team_faults
from pdp.core.catalog import Catalog
from pdp.core.errors import Invalid
from pdp.core.groups import Group
from pdp.core.limits import Team
from pdp.core.models import resolve_aliases
from pdp.core.names import quoted
from pdp.core.prices import Price
from pdp.core.routing import NO_ROUTING, Routing
from pdp.core.rules import Dimension
from pdp.core.serving import check_overrides
from pdp.core.tags import MAX_TAGS, TagRules
from pdp.policy import gate
from pdp.policy.fields import AsWhole, EmptyIfNull, Name, NotNull, Strict, TagName
from pdp.policy.problems import FilesRefused, Problem
from pdp.policy.tree import Document, documents, read_bytes
from pdp.policy.validation import FieldPath, faults, located


def _one_way_a_receiver(entries: list[AlertEntry]) -> list[AlertEntry]:
    if len({(each.url_env, each.format, each.secret_env) for each in entries}) > len({e.url_env for e in entries}):
        raise Invalid("names one urlEnv twice, with different formats or secrets")
    return entries


class Config(Strict):
    policies: Annotated[list[Text], OneOrMany] = Field([], description="Policy files, or folders of them.")
    allow_empty: bool = Field(False, description="Serve even if the policy paths hold no policy.")
    listen: Annotated[list[Address], Field(min_length=1), OneOrMany] = Field(
        ["127.0.0.1:50051"], description="Where decisions are served: HOST:PORT or unix:PATH."
    )
    local_listen: AddressesOrOff = Field(
        [], description="Where a gateway in the same pod asks, in gRPC or JSON, without TLS; or off."
    )
    admin_listen: AddressOrOff = Field("127.0.0.1:50052", description="Where the admin API is served, or off.")
    http_listen: TcpAddressOrOff = Field(
        "127.0.0.1:9464", description="Where probes and metrics are served, or off."
    )
    insecure: bool = Field(False, description="Allow listeners off loopback without TLS.")
    socket_mode: SocketMode = Field("0660", description="The file mode of Unix sockets.")
    tls: TlsEntry = Field(default_factory=TlsEntry, description="TLS for listen and adminListen.")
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
    timezone: Timezone = Field(
        "UTC", description="Where days, weeks and months begin: an IANA name such as Europe/Berlin."
    )
    count_cache_reads: bool = Field(True, description="Tokens read from a prompt cache count in tpm and quotas.")
    usage_retention_days: Annotated[int, Field(ge=62, le=36_500), AsWhole] = Field(
        400, description="How long usage records are kept."
    )
    admin_tokens: list[TokenSlot] = Field([], description="Named callers of the admin API.")
    sign_in: Annotated[SignInEntry | None, NotNull] = Field(None, description="Lets people sign in to the console.")
    console_url: ConsoleUrl = Field("", description="Where people open the console. Refusals link to it.")
    gateway_url: HttpUrl = Field("", description="Where people's tools reach the gateway. Default: gateway.listen.")
    alerts: Annotated[list[AlertEntry], AfterValidator(_one_way_a_receiver)] = Field(
        [], max_length=100, description="Who is told when a budget fills up or a lease is forfeited."
    )
    team_metrics: bool = Field(False, description="Add each team's spend and budget to an admin server's metrics.")
    envoy: Envoy = Field(default_factory=Envoy, description="How requests from Envoy are read.")
    gateway: Annotated[GatewayEntry, EmptyIfNull] = Field(
        default_factory=GatewayEntry, description="How pdp gateway meets its clients."
    )
    providers: Annotated[dict[Name, Annotated[ProviderEntry, EmptyIfNull]], DistinctNames, EmptyIfNull] = Field(
        {}, description="The providers that serve the models."
    )
    price_updates: Annotated[PriceUpdatesEntry | None, EmptyIfNull] = Field(
        None, description="Has an admin server fetch the newest price list daily."
    )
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
    tags: Annotated[dict[TagName, Annotated[TagEntry, EmptyIfNull]], EmptyIfNull] = Field(
        {}, max_length=MAX_TAGS, description="Tags by which spend is split and limited. Reloaded while running."
    )

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{self.state_dir}/pdp.db"

    def aliases(self) -> dict[str, str]:
        return resolve_aliases({name: entry.aliases for name, entry in self.models.items()})

    def catalog(self, routing: Routing = NO_ROUTING) -> Catalog:
        priced_as = {name: entry.priced_as for name, entry in self.models.items() if entry.priced_as}
        return Catalog(self.aliases(), priced_as, routing=routing)

    def prices(self) -> dict[str, Price | str]:
        return resolve_prices(self.models, self.aliases())

    def team_records(self) -> dict[str, Team]:
        return {name: entry.record(name) for name, entry in self.teams.items()}

    def tag_rules(self) -> TagRules:
        return tag_rules(self.tags, self.teams)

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
            *provider_faults(config.providers),
            *team_faults(config.tags, config.teams),
            *_gate_faults(config, enforced),
        ]
    except ValidationError as error:
        found = list(faults(Config, error))
    problems += [located(file, document, path, message) for path, message in found]
    if problems:
        raise FilesRefused(problems)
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
