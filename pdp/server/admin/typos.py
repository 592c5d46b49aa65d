"""Warnings about names that nothing knows. A change for a misspelled name is accepted, and binds nobody."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal

from pdp.core.advice import named_in_files
from pdp.core.counters import Scope
from pdp.core.errors import Unavailable
from pdp.core.names import quoted, suggestion
from pdp.core.snapshot import Snapshot
from pdp.store.database import Database
from pdp.store.seen import has_usage

# Finding the nearest name compares it with every known one.
_MAX_COMPARISONS = 5000


def likely_typos(snapshot: Snapshot, database: Database, scope: Scope) -> Iterator[str]:
    teams, users = named_in_files(snapshot)
    rules = (rule for rules in snapshot.access.values() for rule in rules)
    models = set(snapshot.aliases.values())
    if scope.models:
        models = models.union(*(rule.allow.models for rule in rules if rule.allow))
    given: list[tuple[Literal["team", "user", "model"], str | None, Collection[str]]] = [
        ("team", scope.team, teams),
        ("user", scope.user, users),
    ]
    given += [("model", model, models) for model in scope.models if not model.endswith("*")]
    # The change is made by now, and must be reported even if this cannot be looked up.
    with suppress(Unavailable):
        for kind, name, known in given:
            if name and name not in known and not database.read(partial(has_usage, kind=kind, name=name)):
                nearest = suggestion(name, sorted(known)) if len(known) <= _MAX_COMPARISONS else ""
                yield f"no policy, config entry or recent usage knows {kind} {quoted(name)}{nearest}"
