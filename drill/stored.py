"""What PostgreSQL holds, read with plain SQL and not through a sidecar."""

import json

from drill.oracle import Record
from drill.promises import Entry, Tables


def team_records(database):
    rows = database.sql(f"SELECT name, {', '.join(Record._fields)} FROM teams")
    return {name: Record(*fields) for name, *fields in rows}


def tables(database):
    revisions = database.sql("SELECT overrides FROM serving_revisions WHERE revision > 0")
    audit = database.sql("SELECT action, target, before, after FROM audit ORDER BY id")
    return Tables(
        teams={team: record.tokens_per_day for team, record in team_records(database).items()},
        grants=[int(stamp) for (stamp,) in database.sql("SELECT subject_id FROM role_bindings")],
        revisions=[json.loads(overrides)["reading_trust_seconds"] for (overrides,) in revisions],
        audit=[
            Entry(action, target.removeprefix("team:") if action.startswith("team.") else "", *map(_stamp, states))
            for action, target, *states in audit
        ],
    )


def _stamp(state):
    match json.loads(state):
        case {"tokens_per_day": stamp} | {"overrides": {"reading_trust_seconds": stamp}}:
            return stamp
        case {"subject": subject}:
            return int(subject.removeprefix("user:"))
    return 0
