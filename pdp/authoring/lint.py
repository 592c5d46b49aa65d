"""Warnings: what loads, but probably does not do what its author meant."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple
from unicodedata import normalize

from pdp.authoring.allow_lists import EVERY_MODEL, Permitted, entries, includes, intersection, subjects_of
from pdp.authoring.setup import Setup, read_documents
from pdp.core.counters import Unit
from pdp.core.index import ModelRule
from pdp.core.limits import Limit, Limits, base_candidates, layer, lost_hard_cap
from pdp.core.measures import TEAM_BUDGET, TEAM_RPM, TEAM_TPM, Measure
from pdp.core.names import quoted, suggestion
from pdp.core.rules import Dimension, amount, location
from pdp.policy.fields import whole_number
from pdp.policy.parse import policy_documents
from pdp.policy.problems import Problem
from pdp.policy.tree import Document, read_bytes
from pdp.policy.validation import FieldPath

# Finding the nearest name compares it with every known one, so a flood of unknown names is cut off.
_MAX_COMPARISONS = 20_000
_FIELDS: dict[Dimension, FieldPath] = {
    Dimension.RPM: ("rate", "rpm"),
    Dimension.TPM: ("rate", "tpm"),
    Dimension.BUDGET: ("budget", "limitMilliUSD"),
}


class _Finding(NamedTuple):
    policy: str
    # Empty when the path starts at the document, not at a rule.
    rule: str
    path: FieldPath
    message: str


def warnings(setup: Setup) -> list[Problem]:
    found = [*setup.warnings]
    findings: dict[str, list[_Finding]] = defaultdict(list)
    for check in (
        _unknown_models,
        _case_clashes,
        _starred_names,
        _idle_access_rules,
        _idle_limits,
        _loosened_limits,
    ):
        for item in check(setup):
            found.append(item) if isinstance(item, Problem) else findings[item.policy].append(item)
    # Loading keeps neither the lines of fields nor a rate of 0, so the files concerned are read again.
    files = {
        policy.file
        for policy in setup.policies
        if policy.name in findings or any(rule.unit is not Unit.MICRO_USD for rule in policy.limits)
    }
    for file in files:
        for document in policy_documents(file, read_bytes(file), []):
            name = normalize("NFC", document.value["metadata"]["name"])
            found += _located(file, document, [*findings.get(name, ()), *_zero_rates(name, document)])
    return sorted(found)


def _located(file: str, document: Document, findings: list[_Finding]) -> Iterator[Problem]:
    if not findings:
        return
    indexes = {normalize("NFC", rule["name"]): index for index, rule in enumerate(document.value["spec"]["rules"])}
    for policy, rule, path, message in findings:
        if rule:
            path, message = ("spec", "rules", indexes[rule], *path), f"rule {quoted(rule)} {message}"
        yield Problem(file, document.line_of(path), f"policy {quoted(policy)}: {message}")


def _zero_rates(policy: str, document: Document) -> Iterator[_Finding]:
    for rule in document.value["spec"]["rules"]:
        for field, value in rule.get("rate", {}).items():
            if field != "unlimited" and whole_number(value) == 0:
                message = (
                    f"has {field}: 0, which sets no limit and stops nothing; leave it out, or suspend the team"
                )
                yield _Finding(policy, normalize("NFC", rule["name"]), ("rate", field), message)


def _entries(setup: Setup) -> Iterator[tuple[str, _Finding]]:
    """Every entry of every allow-list, with its place."""
    for policy in setup.policies:
        for rule in policy.access:
            for index, entry in enumerate(rule.allow):
                yield entry, _Finding(policy.name, rule.name, ("modelAccess", "allow", index), "")


def _unknown_models(setup: Setup) -> Iterator[_Finding]:
    models, aliases = setup.settings.config.models, setup.snapshot.aliases
    known, comparisons = {*models, *aliases}, 0

    @cache
    def objection(entry: str) -> str:
        nonlocal comparisons
        if entry.endswith("*"):
            alias = next((name for name in aliases if name.startswith(entry[:-1])), None)
            if not alias or any(model.startswith(entry[:-1]) for model in models):
                return ""
            return f"which matches no model: a prefix is not matched against an alias such as {quoted(alias)}"
        if entry in known:
            return ""
        nearest = suggestion(entry, sorted(known)) if comparisons < _MAX_COMPARISONS else ""
        comparisons += len(known)
        return f"which is not in the config's models{nearest}"

    for entry, place in _entries(setup) if models else ():
        if message := objection(entry):
            yield place._replace(message=f"allows {quoted(entry)}, {message}")


def _case_clashes(setup: Setup) -> Iterator[_Finding | Problem]:
    config, config_file = setup.settings.config, setup.settings.config_file or ""
    config_document = cache(lambda: read_documents(config_file)[0])
    spellings: dict[tuple[str, str], str] = {}

    def clash(kind: str, name: str) -> str:
        first = spellings.setdefault((kind, name.casefold()), name)
        return "" if first == name else f"{kind} {quoted(name)}, which differs only in case from {quoted(first)}"

    for section, kind, names in (("teams", "team", config.teams), ("models", "model", config.models)):
        for name in names:
            if message := clash(kind, name):
                yield Problem(config_file, config_document().line_of((section, name)), f"{section} has {message}")
    for alias, model in setup.snapshot.aliases.items():
        # An alias is the way to make two spellings one model.
        first = spellings.setdefault(("model", alias.casefold()), alias)
        if setup.snapshot.aliases.get(first, first) != model:
            line = config_document().line_of(("models", model, "aliases"))
            yield Problem(config_file, line, f"models has {clash('model', alias)}")
    for policy in setup.policies:
        for kind, name, path in (
            ("policy", policy.name, ("metadata", "name")),
            ("team", policy.team, ("spec", "subject", "team")),
            ("user", policy.user, ("spec", "subject", "user")),
        ):
            if message := clash(kind, name):
                yield _Finding(policy.name, "", path, f"names {message}")
    # With `models`, a wrong spelling is already reported as missing from it.
    for entry, place in () if config.models else _entries(setup):
        if message := clash("model", entry):
            yield place._replace(message=f"names {message}")


def _starred_names(setup: Setup) -> Iterator[_Finding | Problem]:
    hint = "in which * is not a wildcard: only models have patterns"
    config_file = setup.settings.config_file or ""
    if starred := [team for team in setup.files.teams if "*" in team]:
        document = read_documents(config_file)[0]
        for team in starred:
            yield Problem(config_file, document.line_of(("teams", team)), f"teams has {quoted(team)}, {hint}")
    for policy in setup.policies:
        for kind, name in (("team", policy.team), ("user", policy.user)):
            if "*" in name:
                yield _Finding(policy.name, "", ("spec", "subject", kind), f"names {kind} {quoted(name)}, {hint}")


def _idle_access_rules(setup: Setup) -> Iterator[_Finding]:
    """A team's and a user's rules are compared only where a policy says that the user is in the team."""
    access = {
        (team, user): rules
        for (team, user, _), rules in setup.snapshot.access.items()
        if (team or user) and all(rule.allow and not rule.deny and not rule.default for rule in rules)
    }
    permitted = Permitted(setup.snapshot)
    for subject, rules in access.items():
        *wider, _ = subjects = subjects_of(*subject)
        if len(rules) == 1 and not any(other in access for other in wider):
            continue
        # One more than is shown, so that a subject with very many rules costs no more.
        nearby = [rule for other in subjects for rule in access.get(other, ())[:5]]
        if not entries(permitted.by(subjects)):
            if all(entries(permitted.by([other])) for other in wider):
                message = f"allows no model together with {_others(nearby, rules[-1])}"
                yield _Finding(rules[-1].policy, rules[-1].name, ("modelAccess",), message)
            continue
        earlier = list(
            accumulate((rule.allow or EVERY_MODEL for rule in rules), intersection, initial=permitted.by(wider))
        )
        later = EVERY_MODEL
        for rule, before in zip(reversed(rules), reversed(earlier[:-1]), strict=True):
            others = intersection(before, later)
            if others is not EVERY_MODEL and includes(rule.allow or EVERY_MODEL, others):
                message = (
                    f"can never bind: rules only narrow, and it allows all that is left by {_others(nearby, rule)}"
                )
                yield _Finding(rule.policy, rule.name, ("modelAccess",), message)
            else:
                later = intersection(later, rule.allow or EVERY_MODEL)


def _others(rules: list[ModelRule], this: ModelRule) -> str:
    named = [f"{quoted(rule.id)} ({location(rule.file, rule.line)})" for rule in rules if rule is not this]
    return ", ".join(named[:3]) + (" and others" if len(named) > 3 else "")


def _binding(limits: Limits, dimension: Dimension, blocks: bool) -> Limit | None:
    if dimension is Dimension.BUDGET:
        return limits.hard_cap if blocks else limits.budget
    return limits.rpm if dimension is Dimension.RPM else limits.tpm


def _idle_limits(setup: Setup) -> Iterator[_Finding]:
    for policy in setup.policies:
        for rule in policy.limits:
            measure = Measure.of_rule(policy.subject, rule, {})
            if not (policy.team and rule.value) or measure not in (TEAM_BUDGET, TEAM_RPM, TEAM_TPM):
                continue
            binding = _binding(setup.snapshot.limits[policy.team], measure.dimension, rule.blocks)
            if binding and binding.source != f"policy:{policy.name}/{rule.name}":
                message = (
                    f"sets {measure.dimension} {amount(measure.dimension, rule.value)}, which can never bind: "
                    f"{quoted(binding.source.removeprefix('policy:'))} sets {rule.unit.show(binding.value)}"
                )
                yield _Finding(policy.name, rule.name, _FIELDS[measure.dimension], message)


def _loosened_limits(setup: Setup) -> Iterator[_Finding]:
    def finding(limit: Limit, dimension: Dimension, message: str) -> _Finding:
        policy, rule = limit.source.removeprefix("policy:").split("/", 1)
        return _Finding(policy, rule, _FIELDS[dimension], message)

    for name, team in setup.files.teams.items():
        base, limits = layer(base_candidates(team, "config"), team), setup.snapshot.limits[name]
        for dimension in _FIELDS:
            before = _binding(base, dimension, team.budget_blocks)
            after = _binding(limits, dimension, team.budget_blocks) or _binding(limits, dimension, False)
            if before and after and after.value > before.value:
                change = f"from {amount(dimension, before.value)} to {amount(dimension, after.value)}"
                yield finding(after, dimension, f"loosens the base {dimension} of team {quoted(name)} {change}")
        if limits.budget and lost_hard_cap(team, limits):
            message = f"turns the base budget of team {quoted(name)} from block into warn; add hardCap: true"
            yield finding(limits.budget, Dimension.BUDGET, message)
