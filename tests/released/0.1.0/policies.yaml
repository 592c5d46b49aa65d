apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata: {name: research, generation: 3, labels: {owner: platform}}
spec:
  subject: {team: research}
  rules:
    - name: models
      failurePolicy: FailOpen
      modelAccess: {allow: [large, "small-*"]}
    - name: pace
      failurePolicy: FailOpen
      rate: {rpm: 120, tpm: 400000}
    - name: monthly
      failurePolicy: FailClosed
      budget:
        limitMilliUSD: 250000
        hardCap: true
        lease: {grantMilliUSD: 500, renewInterval: 10s}
---
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata: {name: trainee}
spec:
  subject: {team: research, user: trainee}
  rules:
    - name: small-only
      failurePolicy: FailOpen
      modelAccess: {allow: [small]}
