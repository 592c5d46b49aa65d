"""Judging writes, the audit and resources. Each function yields its violations."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum
from statistics import median
from typing import NamedTuple

# For the allocator's free lists, pools that start threads on demand, and connections that come and go.
ALLOWED_GROWTH = {"memory in MiB": 16, "threads": 8, "descriptors": 4}


class Outcome(Enum):
    ACKNOWLEDGED = "acknowledged"
    REFUSED = "refused"
    # The sidecar or the database went away, so it may or may not have committed.
    IN_DOUBT = "in doubt"


@dataclass
class Write:
    action: str
    team: str
    # A number in the written value that no other write has. Zero stands for no record.
    stamp: int
    round: int
    outcome: Outcome = Outcome.IN_DOUBT
    # The stamp that the same sidecar served right after it acknowledged a team's record.
    then_served: int | None = None


class Entry(NamedTuple):
    action: str
    team: str
    before: int
    after: int


class Tables(NamedTuple):
    """In stamps."""

    teams: dict[str, int]
    grants: list[int]
    revisions: list[int]
    audit: list[Entry]


def lost_writes(writes, audit):
    """With `unaudited_changes`, which ties the audit to the tables, this shows that the tables lost nothing."""
    entries = Counter((entry.action, entry.team, entry.after) for entry in audit)
    acknowledged, possible = (
        Counter((write.action, write.team, write.stamp) for write in writes if write.outcome in outcomes)
        for outcomes in ([Outcome.ACKNOWLEDGED], [Outcome.ACKNOWLEDGED, Outcome.IN_DOUBT])
    )
    for write in acknowledged - entries:
        yield f"the acknowledged write {write} is not in the audit"
    for write in entries - possible:
        yield f"the audit has {write}, which was refused, never sent or applied twice"


def unaudited_changes(tables):
    replayed = {}
    for entry in tables.audit:
        if entry.team:
            if entry.before != (last := replayed.get(entry.team, 0)):
                yield f"team {entry.team} went from record {last} to {entry.before} with no audit entry"
            replayed[entry.team] = entry.after
    for team in sorted({*replayed, *tables.teams}):
        if (held := tables.teams.get(team, 0)) != (last := replayed.get(team, 0)):
            yield f"team {team} has record {held}, but its audit ends with {last}"
    for action, rows in ("role.grant", tables.grants), ("config.apply", tables.revisions):
        audited, held = Counter(entry.after for entry in tables.audit if entry.action == action), Counter(rows)
        for stamp in (held - audited) + (audited - held):
            yield f"{action} {stamp} has {held[stamp]} rows and {audited[stamp]} audit entries"


def writes_not_in_force(writes, audit):
    """Once a sidecar has acknowledged a record, it serves that one or a later one."""
    latest = {(entry.team, entry.after): place for place, entry in enumerate(audit)}
    for write in writes:
        served, written = (latest.get((write.team, stamp), -1) for stamp in (write.then_served, write.stamp))
        if write.then_served is not None and served < written:
            yield f"a sidecar acknowledged record {write.stamp} of {write.team}, then served {write.then_served}"


def early_and_late(samples, resource):
    """The peak of the first third, by which pools have filled, and the median of the last."""
    values, third = [sample[resource] for sample in samples], max(1, len(samples) // 3)
    return max(values[:third]), median(values[-third:])


def growth(samples):
    for resource, allowed in ALLOWED_GROWTH.items():
        early, late = early_and_late(samples, resource)
        if late > early + allowed:
            yield f"{resource} grew from {early} to {late:g}"
