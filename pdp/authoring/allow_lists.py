"""Allow-lists as sets of models.

No entry has a * before its end, so the name "llama-*" is answered exactly as every model is that
starts with "llama-" and that no longer entry names. A pattern can therefore stand in for its models.
"""

from collections.abc import Iterable
from functools import cache, reduce

from pdp.core.models import AllowList
from pdp.core.rules import Subject
from pdp.core.snapshot import Snapshot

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


def subjects_of(team: str, user: str) -> list[tuple[str, str]]:
    """The subjects whose rules bind a caller, the caller's own last."""
    return [(team, ""), ("", user), (team, user)] if team and user else [(team, user)]


class Permitted:
    """What the rules of some subjects allow together. Each subject's own rules are combined once."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._own = cache(
            lambda subject: common(rule.allow or EVERY_MODEL for rule in snapshot.access.get(Subject(*subject), ()))
        )

    def by(self, subjects: Iterable[tuple[str, str]]) -> AllowList:
        return common(map(self._own, subjects))
