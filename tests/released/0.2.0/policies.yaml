apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata: {name: company}
spec:
  subject: {everyone: true}
  rules:
    - {name: ceiling, per: all, failurePolicy: FailClosed, budget: {limitUSD: 20000, hardCap: true}}
    - {name: new-teams, per: team, default: true, failurePolicy: FailClosed, budget: {limitUSD: 100, hardCap: true}}
    - {name: starter, default: true, failurePolicy: FailOpen, modelAccess: {allow: [small]}}
---
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata: {name: contractors}
spec:
  subject: {group: contractors}
  rules:
    - {name: no-large, failurePolicy: FailOpen, modelAccess: {deny: [large]}}
    - {name: pool, per: all, failurePolicy: FailOpen, budget: {limitUSD: 30, period: CalendarWeek}}
---
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata: {name: research}
spec:
  subject: {team: research}
  rules:
    - {name: models, failurePolicy: FailOpen, modelAccess: {allow: ["*"]}}
    - {name: month, failurePolicy: FailOpen, budget: {unlimited: true}}
    - name: large
      models: [large]
      failurePolicy: FailClosed
      budget: {limitUSD: 200, period: CalendarDay, hardCap: true, adminContact: "#llm-help"}
    - {name: each, per: user, default: true, failurePolicy: FailClosed, budget: {limitUSD: 2.50, hardCap: true}}
    - {name: tokens, failurePolicy: FailClosed, tokenQuota: {limitTokens: 9000000, period: CalendarMonth}}
    - {name: pace, per: user, failurePolicy: FailOpen, rate: {rpm: 600}}
    - {name: at-once, per: user, failurePolicy: FailOpen, concurrency: {max: 8}}
