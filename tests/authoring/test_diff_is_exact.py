"""The diff, read back as its documentation says, against asking every question on both sides."""

import random
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdp.authoring import access_diff
from pdp.authoring.access_diff import access_changes
from pdp.authoring.diff import limit_changes
from pdp.core.access import Caller, allows
from pdp.core.counters import Unit, Window
from pdp.core.index import index_files
from pdp.core.limits import Team
from pdp.core.rules import AccessRule, LimitRule, Policy
from pdp.core.snapshot import Deployment, Stored, build

TEAMS, USERS = ["t1", "t2", "t3"], ["u1", "u2", "u3"]
ENTRIES = ["*", "a*", "ab*", "abc*", "b*", "a", "ab", "abc", "b", "x", "ay"]
MODELS = [*(entry.rstrip("*") + tail for entry in ENTRIES for tail in ("", "z") if entry + tail != "*"), "a*b"]
CALLERS = [caller for caller in product(["", "stranger", *TEAMS], ["", "stranger", *USERS]) if any(caller)]
SUBJECTS = [subject for subject in product(["", *TEAMS], ["", *USERS]) if any(subject)]


def snapshot(rules, aliases=(), suspended=(), open_door=True):
    policies = [
        Policy(f"p{index}", team, user, (AccessRule("r", 0, tuple(entries)),), (), "f", 0, 0)
        for index, ((team, user), entries) in enumerate(rules)
    ]
    teams = {team: Team(team, suspended=True) for team in suspended}
    return build(Deployment(allow_ungoverned=open_door), index_files(policies, dict(aliases), teams), Stored())


def random_edit(chance):
    """Two sides that share much, as the sides of a real edit do."""

    def side():
        return {
            "rules": [
                (chance.choice(SUBJECTS), chance.sample(ENTRIES, chance.randint(1, 4)))
                for _ in range(chance.randint(0, 9))
            ],
            "aliases": {alias: chance.choice(["ab", "b"]) for alias in ("x", "ay", "az") if chance.random() < 0.4},
            "suspended": [team for team in TEAMS if chance.random() < 0.15],
            "open_door": chance.random() < 0.5,
        }

    old, other = side(), side()
    new = {part: (other if chance.random() < 0.25 else old)[part] for part in old}
    new["rules"] = [rule for rule in new["rules"] if chance.random() < 0.85] + other["rules"][
        : chance.randint(0, 2)
    ]
    return snapshot(**old), snapshot(**new)


def matches(pattern, model):
    return model.startswith(pattern[:-1]) if pattern.endswith("*") else pattern == model


def among(group, name, named):
    if group.kind == "all_except":
        return name not in group.names
    return name in group.names or (group.kind == "unnamed_and" and name not in named)


def claimed(changes, old, new):
    subjects = {subject[:2] for subject in (*old.access, *new.access)}
    teams = {*old.suspended, *new.suspended, *(team for team, user in subjects if not user)}
    users = {user for team, user in subjects if not team}
    for change in changes:
        callers = [
            caller
            for caller in CALLERS
            if caller in change.pairs
            or (
                among(change.teams, caller[0], teams)
                and among(change.users, caller[1], users)
                and caller not in change.except_pairs
            )
        ]
        assert callers
        for model in MODELS:
            # An alias that is the same on both sides goes with its model.
            name = old.aliases[model] if old.aliases.get(model, 0) == new.aliases.get(model) else model
            for pattern, exceptions in change.models:
                if matches(pattern, name) and not any(matches(exception, name) for exception in exceptions):
                    yield from ((caller, model, change.widens) for caller in callers)


def brute_force(old, new):
    for caller, model in product(CALLERS, MODELS):
        before, after = (allows(side, Caller(*caller), model).allowed for side in (old, new))
        if before != after:
            yield caller, model, after


@pytest.mark.parametrize("few", [0, 8], ids=["naming the rest", "naming exceptions"])
def test_access_changes_are_those_that_brute_force_finds(few, monkeypatch):
    monkeypatch.setattr(access_diff, "_FEW", few)
    kinds = set()
    for seed in range(500):
        old, new = random_edit(random.Random(f"{few} {seed}"))
        changes = access_changes(old, new)
        assert set(claimed(changes, old, new)) == set(brute_force(old, new)), seed
        kinds |= {group.kind for change in changes for group in (change.teams, change.users)}
    assert kinds == {"only", "all_except", *([] if few else ["unnamed_and"])}


def test_the_questions_asked_do_not_grow_with_teams_times_users(monkeypatch):
    asked = []
    monkeypatch.setattr(access_diff, "allows", lambda *question: asked.append(question) or allows(*question))
    subjects = [subject for number in range(500) for subject in ((f"t{number}", ""), ("", f"u{number}"))]
    old = snapshot([(subject, ["shared", f"own-{index}"]) for index, subject in enumerate(subjects)])
    new = snapshot([(subject, ["shared", f"own-{index}", "new"]) for index, subject in enumerate(subjects)])
    changes = access_changes(old, new)
    assert [change.models for change in changes] == [[("new", [])]] * 2
    assert len(asked) <= 8


amounts = st.sampled_from([None, 1, 2, 3])
bases = st.none() | st.builds(
    Team, st.just("t"), amounts, st.none(), amounts, st.booleans(), amounts, st.booleans()
)
limit_rules = st.lists(st.tuples(st.sampled_from(["rpm", "warn", "block"]), st.integers(1, 3)), max_size=3)


def limited(base, rules):
    limits = tuple(
        LimitRule(f"r{index}", 0, Unit.REQUESTS, Window.MINUTE, value, True, False)
        if kind == "rpm"
        else LimitRule(f"r{index}", 0, Unit.MICRO_USD, Window.MONTH, value * 1000, kind == "block", kind == "block")
        for index, (kind, value) in enumerate(rules)
    )
    files = index_files([Policy("p", "t", "", (), limits, "f", 0, 0)], {}, {"t": base} if base else {})
    return build(Deployment(), files, Stored())


def reactions(side):
    """Every level of use at which something is flagged, and at which it is refused."""
    limits, found = side.team_limits("t"), set()
    for name, unit in (("rpm", 1), ("tokens_per_day", 1), ("budget", 1000), ("hard_cap", 1000)):
        if limit := getattr(limits, name):
            for use in range(limit.value // unit, 5):
                effects = ["flagged", "refused"] if limit.blocks else ["flagged"]
                found |= {(name.replace("hard_cap", "budget"), use, effect) for effect in effects}
    return found


@settings(max_examples=400)
@given(bases, limit_rules, bases, limit_rules)
def test_limits_widen_exactly_when_some_use_meets_less_resistance(old_base, old_rules, new_base, new_rules):
    old, new = limited(old_base, old_rules), limited(new_base, new_rules)
    changes = limit_changes(old, new)
    assert any(change.widens for change in changes) == bool(reactions(old) - reactions(new))
    assert bool(changes) == (reactions(old) != reactions(new))
