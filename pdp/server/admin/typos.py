"""Names that nothing knows. A change for a misspelled name is accepted with a warning, and binds nobody."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal

from sqlalchemy import Connection

from pdp.core.advice import named_in_files
from pdp.core.counters import Scope
from pdp.core.errors import Unavailable
from pdp.core.names import quoted, suggestion
from pdp.core.people import KnownNames
from pdp.core.snapshot import Snapshot
from pdp.store import seen
from pdp.store.database import Database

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
            if name and name not in known and not database.read(partial(seen.has_usage, kind=kind, name=name)):
                others = {*known, *database.read(partial(_used_lately, kind=kind, team=scope.team))}
                nearest = suggestion(name, sorted(others)) if len(others) <= _MAX_COMPARISONS else ""
                yield f"no policy, config entry or recent usage knows {kind} {quoted(name)}{nearest}"


def as_known(snapshot: Snapshot, database: Database, scope: Scope) -> Scope:
    """With its team and user in the letter case that the rules, or else recent calls, give them."""

    def spelling(kind: Literal["team", "user"], name: str | None, known: KnownNames) -> str | None:
        if not name or name in known or (kind == "user" and "@" in name):
            return name
        if (ruled := known.spelling(name)) != name:
            return ruled
        return database.read(partial(seen.in_another_case, kind=kind, name=name)) or name

    team, user = (
        spelling("team", scope.team, snapshot.team_names),
        spelling("user", scope.user, snapshot.user_names),
    )
    return scope._replace(team=team, user=user)


def _used_lately(connection: Connection, kind: str, team: str | None) -> list[str]:
    if kind == "user":
        return seen.users_of(connection, team, _MAX_COMPARISONS)
    return seen.teams(connection, _MAX_COMPARISONS) if kind == "team" else []
