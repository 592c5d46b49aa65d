"""Allow-lists as sets of models.

No entry has a * before its end, so the name "llama-*" is answered exactly as every model is that
starts with "llama-" and that no longer entry names. A pattern can therefore stand in for its models.
"""

from collections.abc import Iterable
from functools import reduce

from pdp.core.index import ModelRule
from pdp.core.models import AllowList

EVERY_MODEL = AllowList(frozenset(), ("",))


def entries(allow: AllowList) -> list[str]:
    return [*allow.models, *(prefix + "*" for prefix in allow.prefixes)]


def includes(wide: AllowList, narrow: AllowList) -> bool:
    return all(map(wide.covers, entries(narrow)))


def intersection(first: AllowList, second: AllowList) -> AllowList:
    if first is EVERY_MODEL or second is EVERY_MODEL:
        return second if first is EVERY_MODEL else first
    models, prefixes = set(first.models & second.models), set[str]()
    for one, other in ((first, second), (second, first)):
        if other.prefixes:
            models.update(model for model in one.models if model.startswith(other.prefixes))
            prefixes.update(prefix for prefix in one.prefixes if prefix.startswith(other.prefixes))
    return AllowList(frozenset(models), tuple(sorted(prefixes)))


def common(lists: Iterable[AllowList]) -> AllowList:
    return reduce(intersection, lists, EVERY_MODEL)


def usable(rules: Iterable[ModelRule], within: AllowList = EVERY_MODEL) -> tuple[list[str], list[str]]:
    """The models and patterns that all of these rules let through, and those under them that a rule denies."""
    rules = list(rules)
    allowed = common([within, *(rule.allow for rule in rules if rule.allow)])
    denied = AllowList.of([entry for rule in rules if rule.deny for entry in entries(rule.deny)], {})
    left = sorted(entry for entry in entries(allowed) if not denied.covers(entry))
    return left, sorted(set(filter(AllowList.of(left, {}).covers, entries(denied))))
