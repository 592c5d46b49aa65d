"""Lists of models. What grants matches narrowly, and what restricts matches every spelling."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pdp.core.catalog import NO_ALIASES, Catalog, ResolvedModel, mark_of, stems_of
from pdp.core.errors import Invalid
from pdp.core.hosts import PUBLIC_LINE
from pdp.core.names import check_name, quoted
from pdp.core.spellings import REMEMBERED_NAMES, Parts, parts_of

MAX_MODELS = 10_000
# Asked in place of a model, to learn which rules match the caller and what suspends it.
ANY_MODEL = "*"
# A key brings its list with each call, and a refusal must stay quick.
_MOST_COMPARED = 1000


@dataclass(frozen=True)
class AllowList:
    """An entry covers the name as it is written, and that name's dated versions."""

    models: frozenset[str]
    prefixes: tuple[str, ...]

    @classmethod
    def of(cls, entries: Sequence[str], catalog: Catalog = NO_ALIASES) -> "AllowList":
        return cls(
            frozenset(catalog.unaliased(entry) for entry in entries if not entry.endswith("*")),
            tuple(entry[:-1] for entry in entries if entry.endswith("*")),
        )

    @property
    def entries(self) -> list[str]:
        return [*self.models, *(prefix + "*" for prefix in self.prefixes)]

    def covers(self, model: ResolvedModel) -> bool:
        return not self.models.isdisjoint(model.granted_as) or model.startswith(self.prefixes)

    def near_miss(self, model: ResolvedModel) -> str:
        """An entry that names this model, but in another spelling, version or place. Empty if there is none."""
        name = model.parts.model
        if self.prefixes and name.startswith(self.prefixes):
            return next(prefix for prefix in self.prefixes if name.startswith(prefix)) + "*"
        return self._by_model.get(name, "")

    @cached_property
    def _by_model(self) -> dict[str, str]:
        return {parts_of(entry).model: entry for entry in sorted(self.models)[:_MOST_COMPARED][::-1]}


@dataclass(frozen=True, slots=True)
class Restriction:
    """The models of a `deny` or a limit. An entry covers every name that agrees with the parts that it gives."""

    # With aliases resolved.
    entries: tuple[str, ...]
    marks: frozenset[str]
    stems: tuple[str, ...]

    @classmethod
    def of(cls, entries: Sequence[str], catalog: Catalog = NO_ALIASES) -> "Restriction":
        resolved = tuple(map(catalog.unaliased, entries))
        return cls(
            resolved,
            frozenset(mark_of(entry) for entry in resolved if not entry.endswith("*")),
            tuple(stem for entry in resolved if entry.endswith("*") for stem in stems_of(entry[:-1])),
        )

    @property
    def models(self) -> list[str]:
        return [entry for entry in self.entries if not entry.endswith("*")]

    def covers(self, model: ResolvedModel) -> bool:
        if prefixes := self.stems:
            for stem in model.stems:
                if stem.startswith(prefixes):
                    return True
        return not self.marks.isdisjoint(model.marks)


@lru_cache(REMEMBERED_NAMES)
def restriction_of(canonical: tuple[str, ...]) -> Restriction:
    return Restriction.of(canonical)


def canonical_entries(entries: Sequence[str], catalog: Catalog) -> tuple[str, ...]:
    """One spelling for all lists that restrict the same models, since it names a counter. Empty is every model."""
    if not entries or "*" in entries:
        return ()
    listed = AllowList.of(entries, catalog)
    prefixes: list[str] = []
    # mistral* does not cover all that mistral/* does, since only a slash names a provider.
    for prefix in sorted(listed.prefixes, key=lambda each: ("/" in each, each)):
        if not (prefixes and prefix.startswith(prefixes[-1]) and ("/" in prefix) == ("/" in prefixes[-1])):
            prefixes.append(prefix)
    patterns = Restriction.of([f"{prefix}*" for prefix in prefixes])
    by_mark = {mark_of(model): _plainly(model, catalog) for model in sorted(listed.models, reverse=True)}
    models = [
        model
        for mark, model in by_mark.items()
        if not (patterns.covers(resolved := NO_ALIASES.resolve(model)) and patterns.covers(_as_served(model)))
        if not any(wider != mark and wider in by_mark for wider in resolved.marks)
    ]
    return tuple(sorted([*models, *patterns.entries]))


def _as_served(entry: str) -> ResolvedModel:
    """openai/gpt-5 also covers a plain gpt-5 that OpenAI serves, which o* does not."""
    host, _, rest = entry.partition("/")
    return NO_ALIASES.resolve(rest, (f"{host}/",)) if rest else NO_ALIASES.resolve(entry)


def _plainly(entry: str, catalog: Catalog) -> str:
    """Claude-Opus-4.5 as claude-opus-4-5. An entry that says more than a public model stays as it is written."""
    parts = parts_of(entry)
    plain = parts._replace(served="") == Parts(parts.model) and PUBLIC_LINE.match(parts.model)
    return parts.model if plain and parts.model not in catalog.aliases else entry


def check_entry(entry: str, field: str = "") -> str:
    entry = check_name(entry, field)
    if "*" in entry[:-1]:
        raise Invalid(f"{field} may have a * only at its end: {quoted(entry)}".lstrip())
    return entry


def check_list_size(size: int, field: str) -> None:
    if size > MAX_MODELS:
        raise Invalid(f"{field} has {size:,} entries; the limit is {MAX_MODELS:,} models in a list")


def spellings_among(names: Iterable[str], asked: str, catalog: Catalog) -> frozenset[str]:
    """The names in the asked model's row of a report, less those that differ in a host or version that it gives."""
    row, given = catalog.row(asked), Restriction.of([asked], catalog)
    whole_row = catalog.unaliased(asked) == row
    in_row = (name for name in names if catalog.row(name) == row)
    return frozenset(name for name in in_row if whole_row or given.covers(catalog.resolve(name)))


def resolve_aliases(models: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Map each alias to its model."""
    return {alias: model for model, aliases in models.items() for alias in aliases if alias != model}
