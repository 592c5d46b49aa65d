"""The config's providers: where each is, and which APIs and models it serves."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from pdp.config.fields import HttpUrl, OneOrMany, Text, Variable
from pdp.core.errors import Invalid
from pdp.core.models import MAX_MODELS, check_entry
from pdp.core.names import quoted, suggestion
from pdp.core.providers import Contract
from pdp.core.routing import Routing
from pdp.policy.fields import Name, Strict
from pdp.policy.validation import FieldPath

ApiName = Literal["openai", "anthropic", "google", "azure", "bedrock"]

_OPENAI_MODELS = (
    "gpt-* chatgpt-* codex-* o1* o3* o4* ft:* computer-use-* "
    "text-embedding-* dall-e-* whisper-* tts-* omni-moderation-*"
)
_MISTRAL_MODELS = "mistral-* ministral-* magistral-* codestral-* devstral-* pixtral-* voxtral-* open-mistral-*"
# Each one's address, API and models.
WELL_KNOWN: dict[str, tuple[str, ApiName, str]] = {
    "anthropic": ("https://api.anthropic.com", "anthropic", "claude-*"),
    "openai": ("https://api.openai.com", "openai", _OPENAI_MODELS),
    "google": ("https://generativelanguage.googleapis.com", "google", "gemini-* gemma-* imagen-* models/*"),
    "mistral": ("https://api.mistral.ai", "openai", _MISTRAL_MODELS),
    "xai": ("https://api.x.ai", "openai", "grok-*"),
    "deepseek": ("https://api.deepseek.com", "openai", "deepseek-*"),
    "groq": ("https://api.groq.com/openai", "openai", "*"),
    "openrouter": ("https://openrouter.ai/api", "openai", "*"),
}


def _not_a_key(variable: str) -> str:
    """Some providers' keys would pass for a variable's name, and then be printed as one."""
    if len(variable) > 30 and not variable.isupper():
        raise Invalid("must be the name of an environment variable, and not its value")
    return variable


def _percent(value: Any) -> float:
    if not (number := re.fullmatch(r"(\d{1,2}(?:\.\d{1,6})?) ?%?", str(value))):
        raise Invalid(f"must be a percentage from 0 to under 100, such as 15, not {quoted(str(value))}")
    if 0 < (percent := float(number[1])) < 1 and "%" not in str(value):
        raise Invalid(f'looks like a fraction: write {percent * 100:g} for that much off, or "{percent:g}%"')
    return percent


class ProviderEntry(Strict):
    key_env: Annotated[Variable, AfterValidator(_not_a_key)] = Field(
        "", description="The variable that holds the provider's key, for pdp gateway."
    )
    admin_key_env: Annotated[Variable, AfterValidator(_not_a_key)] = Field(
        "", description="The variable that holds a key that may read the bill, for pdp admin reconcile."
    )
    url: HttpUrl = Field("", description="Its address. A well-known provider has one already.")
    api: Annotated[list[ApiName], Field(min_length=1), OneOrMany] = Field(
        [], description="The API that it serves, or a list of them."
    )
    models: Annotated[list[Annotated[Name, AfterValidator(lambda entry: check_entry(entry))]], OneOrMany] = Field(
        [], min_length=1, max_length=MAX_MODELS, description="The models that go to it. A name may end in *."
    )
    ca_file: Text = Field("", description="The CA that signed its certificate, in PEM. Default: the system's.")
    discount_percent: Annotated[
        float,
        BeforeValidator(_percent),
        WithJsonSchema({"type": ["number", "string"], "minimum": 0, "exclusiveMaximum": 100}),
    ] = Field(0, description="A negotiated rate: this much comes off each of its list prices.")

    def contract(self) -> Contract:
        return Contract(self.discount_percent, urlsplit(self.url).hostname or "")

    @property
    def is_routed(self) -> bool:
        """An entry that says nothing about reaching the provider only describes its prices."""
        return not self.model_fields_set or any((self.key_env, self.url, self.api, self.models, self.ca_file))


class Upstream(NamedTuple):
    """A provider that the gateway sends calls to, with a well-known one's defaults filled in."""

    name: str
    url: str
    apis: tuple[ApiName, ...]
    models: tuple[str, ...]
    key_env: str
    ca_file: str


def upstreams(providers: Mapping[str, ProviderEntry]) -> list[Upstream]:
    """A model that an entry lists is taken out of every well-known provider's defaults."""
    listed = {model for entry in providers.values() for model in entry.models}
    return [upstream_of(name, entry, listed) for name, entry in providers.items() if entry.is_routed]


def routing_to(providers: Sequence[Upstream]) -> Routing:
    return Routing(
        {entry: each.name for each in providers for entry in each.models},
        {each.name: urlsplit(each.url).hostname or "" for each in providers},
    )


def upstream_of(name: str, entry: ProviderEntry, taken: Collection[str] = ()) -> Upstream:
    url, api, defaults = WELL_KNOWN.get(name, ("", "openai", ""))
    models = entry.models or [model for model in defaults.split() if model not in taken]
    apis = tuple(dict.fromkeys(entry.api or [api]))
    return Upstream(name, entry.url or url, apis, tuple(models), entry.key_env, entry.ca_file)


def provider_faults(providers: Mapping[str, ProviderEntry]) -> Iterator[tuple[FieldPath, str]]:
    owners: dict[str, str] = {}
    for upstream in upstreams(providers):
        name, entry = upstream.name, providers[upstream.name]
        place = ("providers", name)
        if name not in WELL_KNOWN:
            if lacking := [field for field in ("url", "api", "models") if not getattr(entry, field)]:
                hint = suggestion(name, WELL_KNOWN)
                yield place, f"is not a well-known provider, so it needs {' and '.join(lacking)}{hint}"
        elif not (entry.key_env or entry.url):
            yield place, "needs keyEnv, the variable that holds its key"
        if "?" in entry.url or "#" in entry.url:
            yield (*place, "url"), "must have no ? or #"
        if entry.ca_file and upstream.url.startswith("http:"):
            yield place, "has a caFile, which needs an https:// url"
        for model in upstream.models:
            if (owner := owners.setdefault(model, name)) != name:
                yield place, f"serves {quoted(model)}, and so does {quoted(owner)}: give each its own models"
