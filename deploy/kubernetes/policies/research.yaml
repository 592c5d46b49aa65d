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
        allow: [sonnet, haiku]
    - name: monthly
      failurePolicy: FailClosed
      budget:
        limitMilliUSD: 250_000  # $250
        hardCap: true
