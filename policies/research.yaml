# yaml-language-server: $schema=../schemas/policy.schema.json
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: research
spec:
  subject: {team: research}
  rules:
    - name: models
      failurePolicy: FailOpen
      modelAccess:
        allow: [sonnet, haiku, "llama-*"]
    - name: pace
      failurePolicy: FailOpen
      rate: {rpm: 120, tpm: 400_000}
    - name: monthly
      failurePolicy: FailClosed
      budget:
        limitUSD: 250
        hardCap: true
        lease: {grantMilliUSD: 500, renewInterval: 10s}
    # One bad day cannot spend the month.
    - name: daily
      failurePolicy: FailClosed
      budget: {limitUSD: 60, period: CalendarDay, hardCap: true}
    - name: each
      per: user
      default: true
      failurePolicy: FailClosed
      budget: {limitUSD: 50, hardCap: true, adminContact: "#llm-help"}
---
# yaml-language-server: $schema=../schemas/policy.schema.json
# Kim's own budget displaces the default for each user. The team's still binds.
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: research-kim
spec:
  subject: {team: research, user: kim}
  rules:
    - name: more
      failurePolicy: FailClosed
      budget: {limitUSD: 150, hardCap: true}
---
# yaml-language-server: $schema=../schemas/policy.schema.json
# The nightly evaluations have no budget of their own, but a quota of tokens.
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: research-evals
spec:
  subject: {team: research, user: evals}
  rules:
    - name: no-own-budget
      failurePolicy: FailOpen
      budget: {unlimited: true}
    - name: tokens
      failurePolicy: FailClosed
      tokenQuota: {limitTokens: 50_000_000, period: CalendarWeek}
