import json

import pytest

from harness.policies import allow, budget, policy, rate
from pdp.core.rules import Dimension
from pdp.policy.parse import parse
from pdp.policy.problems import Problem
from tests.support.snapshots import snapshot_of


def problems(data, file="p.json", enforced=frozenset(Dimension)):
    data = data.encode() if isinstance(data, str) else json.dumps(data).encode()
    return [str(found) for found in parse(file, data, enforced) if isinstance(found, Problem)]


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (policy("a/b", allow("m"), team="t"), "metadata.name must not contain /"),
        (policy("p", allow("m"), team="t" * 256), "spec.subject.team is longer than 255"),
        (policy("p", allow("m"), team="t "), "spec.subject.team has a space at one end"),
        (policy("p", allow("m"), team="a\u200bb"), "not printable"),
        (policy("p", allow("m")), "spec.subject needs a team, a user or both"),
        (policy("p", team="t"), "spec.rules must not be empty"),
        (policy("p", {}, team="t"), "needs exactly one of"),
        (policy("p", {**allow("m"), **rate(rpm=1)}, team="t"), "needs exactly one of"),
        (policy("p", {**allow("m"), "budget": None}, team="t"), "budget is empty"),
        (
            policy("p", allow("m"), {**allow("n"), "name": "r0"}, team="t"),
            "rule 'r0' has the name of an earlier rule",
        ),
        (policy("p", budget(0), team="t"), "limitMilliUSD must be above 0"),
        (policy("p", budget(2**63 // 1000 + 1), team="t"), "limitMilliUSD must be at most"),
        (policy("p", budget(5, renewInterval="999ms"), team="t"), "renewInterval must be at least 1s"),
        (policy("p", budget(5, renewInterval="10"), team="t"), "renewInterval must be a duration"),
        (policy("p", budget(5), group="g"), "rule 'r0' needs per, as it limits a group"),
        ({**policy("p", allow("m"), team="t"), "kind": "Other"}, "kind must be 'GovernancePolicy'"),
        ({**policy("p", allow("m"), team="t"), "apiVersion": "inferplane.dev/v2"}, "apiVersion must be"),
    ],
)
def test_each_refusal_names_the_policy_and_the_cause(document, words):
    [problem] = problems(document)
    assert f"policy {document['metadata']['name']!r}" in problem
    assert words in problem


def test_every_error_is_reported_with_its_line():
    text = """\
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata: {name: p}
spec:
  subject: {team: t}
  rules:
    - name: a
      failurePolicy: Sometimes
      rate:
        rpm: many
---
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata: {name: q}
spec:
  subject: {user: u}
  rules:
    - {name: b, failurePolicy: FailOpen, routing: {}}
"""
    assert problems(text, "p.yaml") == [
        "p.yaml:8: policy 'p': spec.rules[0].failurePolicy must be 'FailOpen' or 'FailClosed'",
        "p.yaml:10: policy 'p': spec.rules[0].rate.rpm must be a whole number such as 1000 or 1_000, not 'many'",
        "p.yaml:18: policy 'q': rule 'b' is a routing rule, and nothing here enforces routing; remove the rule",
    ]


@pytest.mark.parametrize(
    ("rule", "dimension"),
    [(allow("m"), "modelAccess"), (rate(rpm=1), "rpm"), (rate(tpm=1), "tpm"), (budget(1), "budget")],
)
def test_the_gate_refuses_what_nothing_enforces(rule, dimension):
    document = policy("p", rule, team="t")
    assert problems(document, enforced={dimension}) == []
    [problem] = problems(document, enforced=set(Dimension) - {dimension})
    assert f"rule 'r0' declares {dimension}" in problem


@pytest.mark.parametrize(
    ("rule", "grant", "seconds"),
    [
        (budget(250_000), 0, 10),
        (budget(5, grantMilliUSD=0), 0, 10),
        (budget(5, grantMilliUSD=2, renewInterval="1m30.5s"), 2000, 90.5),
    ],
)
def test_lease_terms(rule, grant, seconds):
    limit = snapshot_of(policy("p", rule, team="t")).team_limits("t").budget
    assert (limit.grant, limit.renew_seconds) == (grant, seconds)
