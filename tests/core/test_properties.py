from hypothesis import given
from hypothesis import strategies as st

from harness.policies import allow, budget, policy, rate
from pdp.core import access
from tests.support.snapshots import snapshot_of

ALIASES = {"fast": "a-1", "a-fake": "b-1"}
MODELS = ["a-1", "a-2", "b-1", "fast", "a-fake", "c"]
CALLERS = [(team, user) for team in ("", "t1", "t2") for user in ("", "u1", "u2") if team or user]

entries = st.lists(st.sampled_from([*MODELS, "*", "a-*", "b*"]), min_size=1, max_size=3)
access_policies = st.tuples(
    st.sampled_from(CALLERS), st.lists(entries.map(lambda e: allow(*e)), min_size=1, max_size=2)
)
amounts = st.integers(1, 4)
limit_rules = (
    st.builds(rate, rpm=amounts) | st.builds(rate, tpm=amounts) | st.builds(budget, amounts, st.booleans())
)
limit_policies = st.tuples(st.sampled_from([("t1", ""), ("t2", "")]), st.lists(limit_rules, min_size=1, max_size=2))
policy_sets = st.lists(access_policies | limit_policies, max_size=6).map(
    lambda drawn: [policy(f"p{n}", *rules, team=team, user=user) for n, ((team, user), rules) in enumerate(drawn)]
)


def verdicts(snapshot, key=None):
    return {
        (team, user, model): access.allows(snapshot, access.identify(snapshot, team, user, key), model)
        for team, user in CALLERS
        for model in MODELS
    }


def naive_allows(documents, team, user, key, model, ungoverned):
    def covers(entries):
        name = ALIASES.get(model, model)
        return any(name.startswith(e[:-1]) if e.endswith("*") else ALIASES.get(e, e) == name for e in entries)

    lists = [
        rule["modelAccess"]["allow"]
        for document in documents
        for rule in document["spec"]["rules"]
        if "modelAccess" in rule and document["spec"]["subject"].items() <= {"team": team, "user": user}.items()
    ]
    return (key is None or covers(key)) and (all(map(covers, lists)) if lists else ungoverned)


@given(policy_sets, st.none() | entries, st.booleans())
def test_access_agrees_with_a_naive_evaluator(documents, key, ungoverned):
    snapshot = snapshot_of(*documents, aliases=ALIASES, allow_ungoverned=ungoverned)
    for (team, user, model), verdict in verdicts(snapshot, key).items():
        assert verdict.allowed == naive_allows(documents, team, user, key, model, ungoverned)


@given(policy_sets)
def test_limits_agree_with_a_naive_evaluator(documents):
    limits = snapshot_of(*documents).team_limits("t1")
    rules = [rule for one in documents if one["spec"]["subject"] == {"team": "t1"} for rule in one["spec"]["rules"]]
    budgets = [rule["budget"] for rule in rules if "budget" in rule]
    declared = {
        "rpm": [rule["rate"]["rpm"] for rule in rules if "rpm" in rule.get("rate", {})],
        "tpm": [rule["rate"]["tpm"] for rule in rules if "tpm" in rule.get("rate", {})],
        "budget": [one["limitMilliUSD"] * 1000 for one in budgets],
        "hard_cap": [one["limitMilliUSD"] * 1000 for one in budgets if one["hardCap"]],
    }
    for name, values in declared.items():
        limit = getattr(limits, name)
        assert (limit and limit.value) == min(values, default=None)
    assert limits.governed == any(declared.values())


@given(policy_sets, access_policies)
def test_adding_a_model_rule_never_widens_access(documents, added):
    (team, user), rules = added
    before = verdicts(snapshot_of(*documents, aliases=ALIASES))
    after = verdicts(snapshot_of(*documents, policy("new", *rules, team=team, user=user), aliases=ALIASES))
    assert all(before[question].allowed for question, verdict in after.items() if verdict.allowed)


@given(policy_sets.flatmap(lambda documents: st.tuples(st.just(documents), st.permutations(documents))))
def test_order_changes_nothing(orders):
    one, other = (snapshot_of(*documents, aliases=ALIASES) for documents in orders)
    assert (one.id, one.limits, verdicts(one)) == (other.id, other.limits, verdicts(other))


@given(policy_sets, policy_sets, st.booleans())
def test_equal_ids_give_equal_answers(documents, others, ungoverned):
    one, other = snapshot_of(*documents), snapshot_of(*others, allow_ungoverned=ungoverned)
    assert one.id != other.id or (one.limits, verdicts(one)) == (other.limits, verdicts(other))
