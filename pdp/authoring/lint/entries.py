"""Entries of lists of models that match nothing, or less than was meant."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pdp.authoring.lint.finding import Finding
from pdp.authoring.setup import Setup
from pdp.core.models import Restriction
from pdp.core.names import quoted, suggestion
from pdp.core.spellings import LATEST, parts_of

# Finding the nearest name compares it with every known one, so a flood of unknown names is cut off.
_MAX_COMPARISONS = 20_000
# Their own APIs take a model's name with no host before it.
_MAKERS = ("anthropic", "openai", "gemini", "xai", "mistral", "deepseek", "cohere")


class WrittenEntry(NamedTuple):
    name: str
    # Its message is what the rule does with the entry.
    place: Finding
    # The whole list, if it is one that restricts.
    restricts: tuple[str, ...]

    def objection(self, message: str) -> Finding:
        return self.place._replace(message=f"{self.place.message} {quoted(self.name)}, {message}")


def written_entries(setup: Setup) -> Iterator[WrittenEntry]:
    for policy in setup.policies:
        for rule in policy.access:
            for field, verb, listed in (("allow", "allows", rule.allow), ("deny", "denies", rule.deny)):
                for index, entry in enumerate(listed):
                    place = Finding(policy.name, rule.name, ("modelAccess", field, index), verb)
                    yield WrittenEntry(entry, place, listed if field == "deny" else ())
        for name, listed in {limit.name: limit.models for limit in policy.limits}.items():
            for index, entry in enumerate(listed):
                yield WrittenEntry(entry, Finding(policy.name, name, ("models", index), "limits"), listed)


def unknown_models(setup: Setup) -> Iterator[Finding]:
    models, catalog = setup.settings.config.models, setup.snapshot.catalog
    known, comparisons = {*models, *catalog.aliases}, 0
    restrictable = {mark for model in models for mark in catalog.resolve(model).marks}

    @cache
    def objection(entry: str, restricts: bool) -> str:
        nonlocal comparisons
        if entry.endswith("*"):
            alias = next((name for name in catalog.aliases if name.startswith(entry[:-1])), None)
            if not alias or any(model.startswith(entry[:-1]) for model in models):
                return ""
            if restricts and any(map(Restriction.of([entry]).covers, map(catalog.resolve, models))):
                return ""
            return f"which matches no model: a prefix is not matched against an alias such as {quoted(alias)}"
        if entry in known or (restricts and Restriction.of([entry]).marks <= restrictable):
            return ""
        nearest = suggestion(entry, sorted(known)) if comparisons < _MAX_COMPARISONS else ""
        comparisons += len(known)
        return f"which is not in the config's models{nearest}"

    for entry in written_entries(setup) if models else ():
        if message := objection(entry.name, bool(entry.restricts)):
            yield entry.objection(message)


def names_left_open(setup: Setup) -> Iterator[Finding]:
    """A restriction on one version, or on a host that callers leave out, misses the name that most of them use."""
    catalog = setup.snapshot.catalog
    restriction = cache(lambda listed: Restriction.of(listed, catalog))
    for entry in written_entries(setup):
        if not entry.restricts or entry.name.endswith("*"):
            continue
        model, version, host, *_ = parts_of(catalog.unaliased(entry.name))
        one_version, unsaid = version not in ("", LATEST), host in _MAKERS
        if (one_version or unsaid) and not restriction(entry.restricts).covers(catalog.resolve(model)):
            only = "that version" if one_version else f"names that say {host}/"
            yield entry.objection(f"which covers only {only}: the name {quoted(model)} is left open")
