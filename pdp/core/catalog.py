"""The one place where a model's name is looked up: in the config first, then by the hosts' conventions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, product, starmap

from pdp.core.errors import Invalid
from pdp.core.hosts import HOSTS, PUBLIC_LINE, place_of
from pdp.core.names import check_name
from pdp.core.routing import NO_ROUTING, Routing
from pdp.core.spellings import LATEST, REMEMBERED_NAMES, Parts, parts_of, released_as, respelled, undated

MAX_STANDS_FOR = 256
# It begins a stem that begins with the provider. No name has a tab.
_PROVIDED = "\t"


class ResolvedModel(str):
    """A model's name with its alias resolved, and all that rules need to know about it."""

    __slots__ = ("also", "granted_as", "marks", "parts", "stems")

    parts: Parts
    # The entries of an allow-list that cover it: itself, then the names of which it is a dated version.
    granted_as: tuple[str, ...]
    # The `mark_of` each entry that restricts it.
    marks: frozenset[str]
    # A prefix restricts it if one of these begins with one of the prefix's `stems_of`.
    stems: tuple[str, ...]
    # The other names that it is restricted as, by the gateway's word or the config's. One that ends in a slash
    # is its provider.
    also: tuple[str, ...]


class Catalog:
    def __init__(
        self,
        aliases: Mapping[str, str],
        priced_as: Mapping[str, str] | None = None,
        declared: Iterable[str] = (),
        routing: Routing = NO_ROUTING,
    ) -> None:
        self.aliases, self.priced_as, self.routing = aliases, priced_as or {}, routing
        self._rows = _rows_of(declared, aliases)
        # The config's models that another spelling of an alias, or of a name with pricedAs, may mean.
        self._meant: dict[str, list[str]] = {}
        for name, model in (*aliases.items(), *self.priced_as.items()):
            self._meant.setdefault(mark_of(name), []).append(model)
        self.resolve = lru_cache(REMEMBERED_NAMES)(self._resolve)
        self.requested = lru_cache(REMEMBERED_NAMES)(self._requested)

    def unaliased(self, entry: str) -> str:
        return self.aliases.get(entry, entry)

    def row(self, name: str) -> str:
        """The one name under which reports show every spelling of a model."""
        model = self.unaliased(name)
        parts = parts_of(model)
        fits_no_convention = _offer(parts) == model.lower() and not PUBLIC_LINE.match(parts.model)
        if _is_unlisted_host(parts) and self._rows.get(model) == model:
            return model
        return self._rows.get(_offer(parts), model if fits_no_convention else _offer(parts))

    def changed_aliases(self, other: "Catalog") -> list[str]:
        return sorted({alias for alias, _ in self.aliases.items() ^ other.aliases.items()})

    def _requested(
        self, name: str, stands_for: tuple[str, ...] = (), field: str = "model", provider: str = ""
    ) -> ResolvedModel:
        """`resolve`, for names that a request brings, and that may be no names at all."""
        if len(stands_for) > MAX_STANDS_FOR:
            raise Invalid(f"stands_for has {len(stands_for):,} entries; the limit is {MAX_STANDS_FOR}")
        others = tuple(check_name(each, "stands_for") for each in stands_for)
        return self._resolve(check_name(name, field), others, provider)

    def _resolve(self, name: str, stands_for: tuple[str, ...] = (), provider: str = "") -> ResolvedModel:
        """With no `provider`, it is served by the one that `pdp gateway` would send it to."""
        model = ResolvedModel(self.unaliased(name))
        model.parts = parts_of(str(model))
        model.granted_as = (str(model), *undated(str(model)))
        hosts = [each for each in stands_for if each.endswith("/")]
        names = self._restricted_as(
            [str(model), *(self.unaliased(each) for each in stands_for if each not in hosts)]
        )
        if provider := provider or self.routing.provider_for(name, model.granted_as):
            hosts += [f"{host}/" for host in self.routing.hosts_of(provider)]
        # A rule on openai/* binds a plain gpt-5 that OpenAI serves.
        hosted = [(host, each) for host, each in product(hosts, names) if host != f"{parts_of(each).host}/"]
        model.also = (*names[1:], *dict.fromkeys(host for host, _ in hosted))
        model.marks = frozenset(mark for each in (*names, *map("".join, hosted)) for mark in _marks(each))
        model.stems = tuple({*chain(*map(_stems, names), *starmap(_hosted_stems, hosted))})
        return model

    def _restricted_as(self, names: Sequence[str]) -> list[str]:
        found = list(dict.fromkeys(names))
        for name in found:  # It grows while it is read.
            meant = [other for mark in _marks(name) for other in self._meant.get(mark, ())]
            found += [other for other in dict.fromkeys(meant) if other not in found]
        return found


def mark_of(entry: str) -> str:
    """The parts that an entry gives. Two spellings of one entry have the same mark."""
    model, version, host, region, variant, _ = parts_of(entry)
    return _mark(host, region, model, version, variant)


def stems_of(prefix: str) -> tuple[str, ...]:
    """The prefix as it is tried on a whole name, on a name's parts, and on a name behind its provider's."""
    host, region, _, rest, _ = place_of(prefix := prefix.lower())
    # A prefix such as google/ or anthropic. names a maker, and must not come to mean every model.
    says_nothing = not rest and prefix.rstrip("/").count("/") + prefix.count(".") + (not host)
    on_parts = prefix if says_nothing else _stem(host, region, respelled(rest))
    return (prefix, on_parts, _PROVIDED + prefix) if "/" in prefix else (prefix, on_parts)


def _rows_of(declared: Iterable[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """The config's own names for models. With `opus: {aliases: [claude-opus-4-5]}`, every spelling is opus."""
    rows = {
        _offer(parts_of(alias)): model
        for alias, model in sorted(aliases.items())
        if PUBLIC_LINE.match(parts_of(alias).model) and not PUBLIC_LINE.match(parts_of(model).model)
    }
    for model in sorted(declared):
        parts = parts_of(model)
        if _is_unlisted_host(parts):  # acme/gpt-5 is acme's own.
            rows[model] = model
        elif not (parts.version or parts.host):
            rows[_offer(parts)] = model
    return rows


def _offer(parts: Parts) -> str:
    return f"{parts.model}:{parts.variant}" if parts.variant else parts.model


def _is_unlisted_host(parts: Parts) -> bool:
    return bool(parts.host) and parts.host not in HOSTS


def _mark(host: str, region: str, model: str, version: str, variant: str) -> str:
    return "\n".join((host, region, model, "" if version == LATEST else version.replace("-", ""), variant))


def _stem(host: str, region: str, text: str) -> str:
    """No name has a line break, so this is never taken for a whole name."""
    return f"\n{host}\n{region}\n{text}"


def _marks(name: str) -> Iterator[str]:
    model, version, host, region, variant, _ = parts = parts_of(name)
    # On a known host, acme/wizard is the model wizard, whoever acme is.
    models = {model, released_as(parts), model.rpartition("/")[2] if host else model}
    for given in product({host, ""}, {region, ""}, models, {version, ""}, {variant, ""}):
        yield _mark(*given)


def _stems(name: str) -> Iterable[str]:
    model, version, host, region, variant, served = parts_of(name)
    text = model + (version and f"-{version}") + (variant and f":{variant}")
    texts = {text, text.rpartition("/")[2]} if host else {text}
    # Bedrock's ids begin with their maker, which anthropic.* names.
    ids = [served, served.removeprefix(f"{region}.")] if host == "bedrock" else []
    ids += [f"bedrock/{each}" for each in ids]
    return [name.lower(), *ids, *(_stem(*given) for given in product({host, ""}, {region, ""}, texts))]


def _hosted_stems(host: str, name: str) -> Iterator[str]:
    """Only a prefix with a slash names a provider: llama* must not bind all that llamacpp serves."""
    for stem in _stems(host + name):
        yield _PROVIDED + whole if (whole := stem.lstrip("\n")).startswith(host) else stem


NO_ALIASES = Catalog({})
