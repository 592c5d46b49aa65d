"""Where a counter is kept, and under which name.

A team's month of money, day of tokens, rpm and tpm are shared with 0.1.0, in its tables. All others are apart.
"""

import json
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy import Column, Row, Table

from pdp.core.counters import Counter, Scope, Unit, Window
from pdp.core.metering.calls import Key
from pdp.store import tables

# PostgreSQL cannot index a row of more than about 2,700 bytes.
_LONGEST_NAME_BYTES = 1000
_TEAM_DIMENSIONS = {
    (Unit.MICRO_USD, Window.MONTH): "budget",
    (Unit.TOKENS, Window.DAY): "tokensPerDay",
    (Unit.REQUESTS, Window.MINUTE): "rpm",
    (Unit.TOKENS, Window.MINUTE): "tpm",
}
_DIMENSIONS = {f"{unit}/{window}": (unit, window) for unit in Unit for window in Window}
_DIMENSIONS |= {name: kind for kind, name in _TEAM_DIMENSIONS.items()}

# The scope, the dimension and, except for a bucket, the period.
Name = tuple[str, ...]


class Shelf(NamedTuple):
    totals: Table
    leases: Table
    buckets: Table


TEAMS = Shelf(tables.usage_totals, tables.usage_leases, tables.rate_buckets)
OTHERS = Shelf(tables.counter_totals, tables.counter_leases, tables.counter_buckets)


def name_columns(table: Table) -> list[Column[Any]]:
    return [each for each in table.primary_key if each.name != "boot_id"]


def shelved(keys: Iterable[Key]) -> list[tuple[Shelf, dict[Name, Key]]]:
    """In the order in which every sidecar locks them, so that none can deadlock."""
    found: dict[Shelf, dict[Name, Key]] = {TEAMS: {}, OTHERS: {}}
    for key in keys:
        shelf, name = _place(key)
        found[shelf][name] = key
    return [(shelf, dict(sorted(named.items()))) for shelf, named in found.items() if named]


def definition(key: Key, name: Name) -> str:
    """What a total must keep beside a name that is only a digest."""
    return _scope_text(key.counter.scope) if name[0].startswith("#") else ""


def key_of(shelf: Shelf, row: Row[*tuple[Any, ...]]) -> Key:
    """From a row that has a total's columns."""
    if shelf is TEAMS:
        scope = Scope(row.team)
    else:
        team, user, group, models = json.loads(row.definition or row.scope)
        scope = Scope(team, user, group, tuple(models))
    return Key(Counter(scope, *_DIMENSIONS[row.dimension]), row.period)


@lru_cache(maxsize=16_384)
def _place(key: Key) -> tuple[Shelf, Name]:
    (scope, unit, window), period = key
    tail = () if window is Window.MINUTE else (period,)
    if scope.team and scope == Scope(scope.team) and (unit, window) in _TEAM_DIMENSIONS:
        return TEAMS, (scope.team, _TEAM_DIMENSIONS[unit, window], *tail)
    text = _scope_text(scope)
    if len(text.encode()) > _LONGEST_NAME_BYTES:
        text = "#" + sha256(text.encode()).hexdigest()
    return OTHERS, (text, f"{unit}/{window}", *tail)


def _scope_text(scope: Scope) -> str:
    return json.dumps(scope, ensure_ascii=False, separators=(",", ":"))
