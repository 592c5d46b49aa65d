# yaml-language-server: $schema=../schemas/policy.schema.json
# Check an edit with `pdp validate --config pdp.yaml`.
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: example
spec:
  # A team, a user, or both for that user within that team. Rates and budgets need a whole team.
  subject: {team: example}
  rules:
    # Every modelAccess rule that matches a caller must allow the model.
    - name: models
      failurePolicy: FailOpen
      modelAccess:
        allow: [sonnet, haiku]  # Also prefixes such as "claude-*", and "*".
    # failurePolicy says whether requests are admitted when the database cannot confirm a limit.
    - name: pace
      failurePolicy: FailOpen
      rate: {rpm: 120, tpm: 200_000}
    - name: monthly
      failurePolicy: FailClosed
      budget:
        limitMilliUSD: 100_000  # $100 a month
        hardCap: true  # Without this, passing the budget only warns.
