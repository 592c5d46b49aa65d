"""Model names, aliases and allow-lists."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pdp.core.errors import Invalid
from pdp.core.names import check_name, quoted

MAX_MODELS = 10_000
# Asked in place of a model, to learn which rules match the caller and what suspends it.
ANY_MODEL = "*"


@dataclass(frozen=True, slots=True)
class AllowList:
    models: frozenset[str]
    prefixes: tuple[str, ...]

    @classmethod
    def of(cls, entries: Sequence[str], aliases: Mapping[str, str]) -> "AllowList":
        return cls(
            frozenset(aliases.get(entry, entry) for entry in entries if not entry.endswith("*")),
            tuple(entry[:-1] for entry in entries if entry.endswith("*")),
        )

    def covers(self, resolved_model: str) -> bool:
        return resolved_model in self.models or resolved_model.startswith(self.prefixes)


def canonical_entries(entries: Sequence[str], aliases: Mapping[str, str]) -> tuple[str, ...]:
    """One spelling for all lists that cover the same models, since it names a counter. Empty is every model."""
    if not entries or "*" in entries:
        return ()
    listed = AllowList.of(entries, aliases)
    prefixes: list[str] = []
    for prefix in sorted(listed.prefixes):
        if not (prefixes and prefix.startswith(prefixes[-1])):
            prefixes.append(prefix)
    covered = tuple(prefixes)
    models = [model for model in listed.models if not model.startswith(covered)]
    return tuple(sorted([*models, *(f"{prefix}*" for prefix in prefixes)]))


def check_entry(entry: str, field: str = "") -> str:
    entry = check_name(entry, field)
    if "*" in entry[:-1]:
        raise Invalid(f"{field} may have a * only at its end: {quoted(entry)}".lstrip())
    return entry


def check_list_size(size: int, field: str) -> None:
    if size > MAX_MODELS:
        raise Invalid(f"{field} has {size:,} entries; the limit is {MAX_MODELS:,} models in a list")


def names_of(name: str, aliases: Mapping[str, str]) -> frozenset[str]:
    """The model that this name stands for, and all its aliases."""
    model = aliases.get(name, name)
    return frozenset({model, *(alias for alias, target in aliases.items() if target == model)})


def resolve_aliases(models: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Map each alias to its model."""
    return {alias: model for model, aliases in models.items() for alias in aliases if alias != model}
