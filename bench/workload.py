"""The policies that every server gets, each in its own language, and the answers that they must give."""

import json

MODELS = [f"model-{number:02}" for number in range(20)]
# What one request is estimated to use. A lease covers exactly LEASED_REQUESTS of them.
TOKENS, MICRO_USD, LEASED_REQUESTS = 500, 1000, 100

# Text, because dumping 100,000 documents with PyYAML takes as long as the boot that is measured.
_PDP = """\
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: {team}
spec:
  subject: {{team: {team}}}
  rules:
    - name: models
      failurePolicy: FailOpen
      modelAccess:
        allow: [{models}]
    - name: pace
      failurePolicy: FailOpen
      rate: {{rpm: {rpm}, tpm: {tpm}}}
    - name: monthly
      failurePolicy: FailClosed
      budget:
        limitMilliUSD: {budget}
        hardCap: true
        lease: {{grantMilliUSD: {grant}, renewInterval: 10s}}
"""
# Actions and no condition, so that Cerbos evaluates no CEL.
_CERBOS = """\
apiVersion: api.cerbos.dev/v1
resourcePolicy:
  version: default
  resource: {team}
  rules:
    - actions: [{models}]
      effect: EFFECT_ALLOW
      roles: [member]
"""
# One lookup in nested objects, whatever the number of teams.
REGO = """\
package gateway

default allow := false

allow if data.teams[input.team][input.model]

allowed_places contains place if {
    some place, question in input
    data.teams[question.team][question.model]
}
"""


def team(number):
    return f"team_{number:06}"


def allowed_models(number, revision=0):
    return [MODELS[(number + step) % len(MODELS)] for step in (0, 3, 7)] + [preview(revision)]


def preview(revision):
    """A model that only this revision of a policy allows, which shows when an edit is live."""
    return f"preview-{revision:04}"


def rpm(number):
    """Too high for a benchmark to reach, and different for each team."""
    return 10_000_000 + number


def question(number, allowed=True):
    """A team and a model that its policy allows, or denies."""
    return team(number), MODELS[(number + (0 if allowed else 1)) % len(MODELS)]


def spread(policies, count):
    """`count` policy numbers, evenly from the first to the last."""
    return [index * (policies - 1) // max(1, count - 1) for index in range(count)]


def mixed_questions(policies, count):
    """Questions across the whole set, of which every fourth is denied, and their answers."""
    answers = [index % 4 != 3 for index in range(count)]
    return list(map(question, spread(policies, count), answers)), answers


def pdp_file(numbers, revision=0):
    return "---\n".join(
        _PDP.format(
            team=team(number),
            models=", ".join(allowed_models(number, revision)),
            rpm=rpm(number),
            tpm=rpm(number) * TOKENS,
            budget=100_000_000 + number,
            grant=LEASED_REQUESTS * MICRO_USD // 1000,
        )
        for number in numbers
    )


def cerbos_file(number, revision=0):
    return _CERBOS.format(team=team(number), models=", ".join(allowed_models(number, revision)))


def opa_data(numbers, revision=0):
    return json.dumps({"teams": {team(n): dict.fromkeys(allowed_models(n, revision), True) for n in numbers}})
