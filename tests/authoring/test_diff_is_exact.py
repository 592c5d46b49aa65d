"""The diff, read back as its documentation says, against asking every question on both sides."""

import random
from functools import cache
from itertools import combinations, product

import pytest

from pdp.authoring import access_diff, name_sets
from pdp.authoring.access_diff import access_changes
from pdp.authoring.limit_diff import limit_changes
from pdp.core.access import Caller, allows, identify
from pdp.core.bounds import bounds_for
from pdp.core.catalog import Catalog
from pdp.core.counters import Unit, Window
from pdp.core.groups import Group
from pdp.core.index import index_files
from pdp.core.limits import Team
from pdp.core.measures import Measure
from pdp.core.models import AllowList, Restriction
from pdp.core.rules import EVERYONE, AccessRule, LimitRule, Per, Policy, Subject
from pdp.core.snapshot import Deployment, Stored, build

SEEDS, SPELLING_SEEDS = 100, 40
TEAMS, USERS, GROUPS = ["t1", "t2"], ["u1", "u2"], ["g1", "g2", "g3"]
ENTRIES = ["*", "a*", "ab*", "b*", "a", "ab", "b", "x", "ay"]
MODELS = [*(entry.rstrip("*") + tail for entry in ENTRIES for tail in ("", "z") if entry + tail != "*"), "a*b"]
MODELS = sorted(set(MODELS))
ASSERTED = [groups for size in range(4) for groups in combinations(GROUPS, size)]
CALLERS = [
    Caller(team, user, groups=groups)
    for team, user, groups in product(["", "stranger", *TEAMS], ["", "stranger", *USERS], ASSERTED)
    if (team or user) and (team, user) != ("stranger", "stranger")
]
SUBJECTS = [
    *(Subject(team, user) for team, user in product(["", *TEAMS], ["", *USERS])),
    *(Subject(group=group) for group in GROUPS * 2),
    EVERYONE,
]


def snapshot(rules, aliases=(), teams=(), groups=None, open_door=True, priced_as=()):
    policies = [
        Policy(
            f"p{index}",
            team,
            user,
            *(((rule,), ()) if type(rule) is AccessRule else ((), (rule,))),
            "f",
            0,
            0,
            group,
            tags=tags,
        )
        for index, ((team, user, group, tags), rule) in enumerate(rules)
    ]
    files = index_files(
        policies, Catalog(dict(aliases), dict(priced_as)), {team.name: team for team in teams}, groups
    )
    return build(Deployment(allow_ungoverned=open_door), files, Stored())


def random_edit(chance, rule, team):
    """Two sides that share much, as the sides of a real edit do."""

    def some(names, share):
        return frozenset(name for name in names if chance.random() < share)

    def side():
        return {
            "rules": [rule(chance, chance.choice(SUBJECTS)) for _ in range(chance.randint(0, 10))],
            "aliases": {alias: chance.choice(["ab", "b"]) for alias in ("x", "ay", "az") if chance.random() < 0.4},
            "teams": [team(chance, name) for name in TEAMS if chance.random() < 0.3],
            "groups": {group: Group(some(USERS, 0.3), some(TEAMS, 0.3)) for group in GROUPS},
            "open_door": chance.random() < 0.5,
        }

    old, other = side(), side()
    new = {part: (other if chance.random() < 0.25 else old)[part] for part in old}
    new["rules"] = [each for each in new["rules"] if chance.random() < 0.85] + other["rules"][
        : chance.randint(0, 2)
    ]
    return snapshot(**old), snapshot(**new)


def among(group, name, named=()):
    if group.kind == "all_except":
        return name not in group.names
    return name in group.names or (group.kind == "unnamed_and" and name not in named)


def concerns(change, caller, named_teams=(), named_users=()):
    pair = caller.team, caller.user
    inside = among(change.teams, caller.team, named_teams) and among(change.users, caller.user, named_users)
    return pair in change.pairs or (inside and pair not in change.except_pairs)


# Model access


def access_rule(chance, subject):
    allow, deny = chance.choice([(4, 0), (4, 0), (0, 2), (4, 1)])
    lists = (tuple(chance.sample(ENTRIES, most and chance.randint(1, most))) for most in (allow, deny))
    return subject, AccessRule("r", 0, *lists, default=chance.random() < 0.3)


def is_among(models, name, old, new):
    """An alias or a pricedAs that is the same on both sides goes with its model."""
    sides = [(side.catalog.aliases.items(), side.catalog.priced_as.items()) for side in (old, new)]
    model = shared_catalog(*(frozenset(before & after) for before, after in zip(*sides, strict=True))).resolve(name)

    def covers(entry):
        kind = AllowList if entry.covers == "dated_versions" else Restriction
        return name == entry.name if entry.covers == "itself" else list_of(kind, entry.name).covers(model)

    return all(map(covers, models.all_of)) and not any(all(map(covers, each)) for each in models.none_of)


shared_catalog = cache(lambda aliases, priced_as: Catalog(dict(aliases), dict(priced_as)))
list_of = cache(lambda kind, entry: kind.of([entry]))


def claimed(changes, old, new):
    subjects = {*old.access, *new.access}
    listed = [side.groups.declared[each.group] for side in (old, new) for each in side.access if each.group]
    teams = {*old.suspended, *new.suspended, *(team for team, user, *_ in subjects if not user)} - {""}
    users = {user for team, user, *_ in subjects if not team} - {""}
    named = teams.union(*(group.teams for group in listed)), users.union(*(group.users for group in listed))
    for change in changes:
        callers = [
            caller
            for caller in CALLERS
            if concerns(change, caller, *named)
            and all(set(groups) & set(caller.groups) for groups in change.if_groups)
            and not set(change.unless_groups) & set(caller.groups)
        ]
        assert callers
        for model in MODELS:
            if any(is_among(models, model, old, new) for models in change.models):
                yield from ((caller, model, change.widens) for caller in callers)


def brute_force(old, new):
    for caller, model in product(CALLERS, MODELS):
        before, after = (allows(side, caller, model).allowed for side in (old, new))
        if before != after:
            yield caller, model, after


@pytest.mark.parametrize("few", [0, 8], ids=["naming the rest", "naming exceptions"])
def test_access_changes_are_those_that_brute_force_finds(few, monkeypatch):
    monkeypatch.setattr(name_sets, "FEW", few)
    monkeypatch.setattr(access_diff, "FEW", few)
    kinds, conditions = set(), set()
    for seed in range(SEEDS):
        chance = random.Random(f"{few} {seed}")
        old, new = random_edit(
            chance, access_rule, lambda chance, name: Team(name, suspended=chance.random() < 0.4)
        )
        changes = access_changes(old, new)
        assert set(claimed(changes, old, new)) == set(brute_force(old, new)), seed
        kinds |= {group.kind for change in changes for group in (change.teams, change.users)}
        conditions |= {(len(change.if_groups), bool(change.unless_groups)) for change in changes}
    assert kinds == {"only", "all_except", *([] if few else ["unnamed_and"])}
    assert conditions >= set(product(range(3), [False, True]))


def test_access_changes_are_exact_when_an_edit_respells_names():
    def spelled(chance):
        """Each side writes each name in one way."""
        name = {"": ""} | {each: chance.choice([each, each, each.upper()]) for each in (*TEAMS, *USERS, *GROUPS)}
        return lambda names: [name[each] for each in names]

    for seed in range(SEEDS // 2):
        chance = random.Random(seed)
        rules = [access_rule(chance, chance.choice(SUBJECTS)) for _ in range(8)]
        members = {group: (chance.sample(USERS, 1), chance.sample(TEAMS, 1)) for group in GROUPS}
        old, new = (
            snapshot(
                [(Subject(*spell(subject[:3])), rule) for subject, rule in rules if chance.random() < 0.9],
                groups={
                    spell([name])[0]: Group(*(frozenset(spell(each)) for each in listed))
                    for name, listed in members.items()
                },
                open_door=seed % 2 == 0,
            )
            for spell in (spelled(chance), spelled(chance))
        )
        changes = access_changes(old, new)
        subjects = {*old.access, *new.access}
        listed = [side.groups.declared[each.group] for side in (old, new) for each in side.access if each.group]
        teams = {each.team for each in subjects if not each.user}.union(*(each.teams for each in listed)) - {""}
        users = {each.user for each in subjects if not each.team}.union(*(each.users for each in listed)) - {""}
        asserted = [(), *((each.group,) for each in subjects if each.group)]
        # The rules of a user within a team are told of under the spellings that those rules have.
        pairs = {(each.team.lower(), each.user.lower()) for each in subjects}
        for team, user, groups, model in product(["x", *teams], ["x", *users], asserted, ["a", "ab", "b", "z"]):
            if (team.lower(), user.lower()) in pairs and Subject(team, user) not in subjects:
                continue
            was, now = (
                allows(side, identify(side, team, user, None, groups), model).allowed for side in (old, new)
            )
            told = {
                each.widens
                for each in changes
                if concerns(each, Caller(team, user), teams, users)
                and all(set(needed) & set(groups) for needed in each.if_groups)
                and not set(each.unless_groups) & set(groups)
                and any(is_among(models, model, old, new) for models in each.models)
            }
            assert told == ({now} if was != now else set()), (seed, team, user, groups, model)


PLACES = ["", "anthropic/", "bedrock/", "anthropic.", "us.anthropic.", "eu.anthropic.", "bedrock/us.anthropic."]
PLACES += ["vertex_ai/", "openrouter/anthropic/", "azure/"]
LINES = ["claude-opus-4-5", "claude-opus-4.5", "Claude-Opus-4-5", "claude-opus-4-6", "claude-haiku-4-5", "gpt-5"]
LINES += ["gpt-5-mini"]
ENDINGS = ["", "-20251101", "-20260101", "@20251101", "-latest", "-20251101-v1:0", ":free", ":nitro", "[1m]"]
SPELLINGS = [*map("".join, product(PLACES, LINES, ENDINGS)), "smart", "Smart", "smart-20251101", "ours", "Ours"]
PATTERNS = ["*", "claude-*", "claude-opus-*", "Claude-*", "gpt-5*", "gpt-5-*", "bedrock/*", "us.*", "anthropic.*"]
PATTERNS += ["us.anthropic.claude-opus-*", "openrouter/*", "vertex_ai/claude-*", "claude-opus-4-5-2025*"]


def test_access_changes_are_exact_for_every_spelling():
    def entry():
        if chance.random() < 0.4:
            return chance.choice(PATTERNS)
        place, ending = (chance.choice(each) if chance.random() < 0.4 else "" for each in (PLACES, ENDINGS))
        return chance.choice([place + chance.choice(LINES[:3] * 2 + LINES) + ending] * 9 + ["smart", "ours"])

    def rule():
        allow, deny = chance.choice([(3, 0), (0, 2), (3, 2)])
        lists = (tuple(entry() for _ in range(most and chance.randint(1, most))) for most in (allow, deny))
        return EVERYONE, AccessRule("r", 0, *lists)

    def meanings(name):
        return {name: chance.choice(["claude-opus-4-5", "azure/gpt-5"])} if chance.random() < 0.3 else {}

    caller, kinds = Caller("t", ""), set()
    for seed in range(SPELLING_SEEDS):
        chance = random.Random(seed)
        kept = [rule() for _ in range(chance.randint(0, 1))]
        old, new = (snapshot([*kept, rule()], meanings("smart"), priced_as=meanings("ours")) for _ in range(2))
        changes = access_changes(old, new)
        for name in chance.sample(SPELLINGS, 150):
            before, after = (allows(side, caller, name).allowed for side in (old, new))
            told = {each.widens for each in changes if any(is_among(some, name, old, new) for some in each.models)}
            assert told == ({after} if before != after else set()), (seed, name)
        kinds |= {len(some.all_of) for each in changes for some in each.models}
    assert kinds >= {1, 2}


def test_access_changes_are_exact_for_previews():
    endings = ("", "-05-06", "-06-05"), ("", ":free")
    names = product(("", "vertex_ai/"), ["gemini-2.5-pro"], ("", "-preview", "-exp"), *endings)
    names, caller = list(map("".join, names)), Caller("t", "")
    entries = [*names, *["*", "gemini-*", "gemini-2.5-pro-*", "gemini-2.5-pro-preview*", "gemini-2.5-pro"] * 4]
    for seed in range(SPELLING_SEEDS):
        chance = random.Random(seed)
        lists = [[tuple(chance.sample(entries, size)) for size in (chance.randint(0, 2), 1)] for _ in range(2)]
        old, new = (snapshot([(EVERYONE, AccessRule("r", 0, *each))]) for each in lists)
        changes = access_changes(old, new)
        for name in names:
            before, after = (allows(side, caller, name).allowed for side in (old, new))
            told = {each.widens for each in changes if any(is_among(some, name, old, new) for some in each.models)}
            assert told == ({after} if before != after else set()), (lists, name)


def test_the_answer_does_not_grow_with_teams_times_users():
    subjects = [subject for number in range(500) for subject in (Subject(f"t{number}"), Subject(user=f"u{number}"))]
    old, new = (
        snapshot(
            [(each, AccessRule("r", 0, ("shared", f"own-{index}", *more))) for index, each in enumerate(subjects)]
        )
        for more in ([], ["new"])
    )
    assert [[each[:2] for each in change.models] for change in access_changes(old, new)] == [[("new", [])]] * 2


def test_the_answer_does_not_grow_with_the_square_of_a_teams_users():
    own = [(Subject("t", f"u{number}"), AccessRule("r", 0, (f"m{number}",))) for number in range(100)]
    changes = access_changes(snapshot([(Subject("t"), AccessRule("r", 0, ("x",))), *own]), snapshot(own))
    assert sum(len(change.except_pairs) + len(change.pairs) for change in changes) == 200


# Limits


def limit_rule(chance, subject):
    splits = [Per.ALL] if subject.user else [Per.ALL, Per.USER] if subject.team else [*Per, Per.USER, Per.USER]
    splits += [Per.SESSION] * 2
    value, blocks = chance.choice([0, 1, 1, 2, 2, 3, 3]) * 1000, chance.random() < 0.6
    rule = LimitRule("r", 0, Unit.MICRO_USD, Window.MONTH, value, blocks, blocks, per=chance.choice(splits))
    models = ("x",) if chance.random() < 0.1 else ()
    return subject, rule._replace(default=bool(value) and chance.random() < 0.4, models=models)


def base_entry(chance, name):
    return Team(name, budget_milli_usd=chance.randint(1, 3), budget_blocks=chance.random() < 0.5)


def reactions(limit, warn):
    """Every level of use at which a caller is flagged, and at which it is refused."""
    levels = {"flagged": warn, "refused": limit if limit and limit.blocks else None}
    return {(effect, use) for effect, at in levels.items() if at for use in range(at.value, 4000, 1000)}


def limits_of(side, caller):
    """A caller with no user has the limits of a user whom no rule names, though two of them share a counter."""
    caller = caller._replace(user=caller.user or "named by no rule")
    return {
        Measure.of_counter(counter): limits
        for counter, *limits in bounds_for(side, caller._replace(session="s"), None)
    }


def test_limit_changes_are_those_that_brute_force_finds():
    for seed in range(SEEDS * 2):
        old, new = random_edit(random.Random(seed), limit_rule, base_entry)
        changes = limit_changes(old, new)
        for caller in CALLERS:
            before, after = limits_of(old, caller), limits_of(new, caller)
            listed = old.groups.of(caller.team, caller.user) & new.groups.of(caller.team, caller.user)
            member_of = {*caller.groups, *(subject.group for subject in listed)}
            told = [each for each in changes if concerns(each, caller) and member_of.issuperset(each.groups)]
            for measure in {*before, *after, *(change.measure for change in told)}:
                sides = [side.get(measure, (None, None)) for side in (before, after)]
                was, now = (reactions(*limits) for limits in sides)
                moves = [change.move for change in told if change.measure == measure]
                # Nothing is missed, however many groups are asserted.
                assert any(move.widens for move in moves) or not was - now, (seed, caller, measure)
                assert moves or was == now, (seed, caller, measure)
                # What is told is true of a caller for whom just its groups are asserted.
                for change in told:
                    if change.measure == measure and change.groups == caller.groups:
                        binding = [limit if limit and limit.blocks else None for limit, _ in sides]
                        binding = binding if change.move.hard_cap else [warn for _, warn in sides]
                        values = [limit and limit.value for limit in binding]
                        assert [bound and bound.value for bound in change.move[2:]] == values, (seed, caller)
                        assert (was - now) if change.move.widens else (was != now), (seed, caller, measure)


def test_a_limit_that_loosens_only_for_members_of_two_groups_is_found():
    def rule(value, blocks, default=False):
        return LimitRule("r", 0, Unit.MICRO_USD, Window.MONTH, value, blocks, True, per=Per.USER, default=default)

    # Alone, g1 keeps the default. With g2, which displaces it, nothing warns before 9 once g1's rule is gone.
    kept = [(EVERYONE, rule(1, True, default=True)), (Subject(group="g2"), rule(9, True))]
    groups = {"g1": Group(), "g2": Group()}
    old, new = (
        snapshot([*kept, (Subject(group="g1"), rule(5, False))], groups=groups),
        snapshot(kept, groups=groups),
    )
    assert [(change.groups, change.move.widens) for change in limit_changes(old, new)] == [(("g1", "g2"), True)]
