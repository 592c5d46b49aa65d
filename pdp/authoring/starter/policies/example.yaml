# yaml-language-server: $schema=../schemas/policy.schema.json
# Check an edit with `pdp validate --config pdp.yaml`.
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: example
spec:
  # Or a user, a user within a team, a group that the config declares, or everyone: true.
  subject: {team: example}
  rules:
    # Every modelAccess rule that matches a caller must allow the model. A rule may also have a deny-list.
    - name: models
      failurePolicy: FailOpen
      modelAccess:
        allow: [sonnet, haiku, "gpt-*"]
    # failurePolicy says whether requests are admitted when the database cannot confirm a limit.
    # A coding agent's call needs room in tpm for its whole prompt, which can be 200,000 tokens.
    - name: pace
      failurePolicy: FailOpen
      rate: {rpm: 600, tpm: 4_000_000}
    - name: monthly
      failurePolicy: FailClosed
      budget:
        limitUSD: 1000
        hardCap: true  # Without this, passing the budget only warns.
    # Each user of the team has this much, unless a policy for that user within the team says otherwise.
    - name: each-user
      per: user
      default: true
      failurePolicy: FailClosed
      budget: {limitUSD: 100, period: CalendarDay, hardCap: true}
