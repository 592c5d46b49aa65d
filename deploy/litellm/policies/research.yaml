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
        allow: [claude-haiku-4-5, "llama-*"]
    - name: pace
      failurePolicy: FailOpen
      rate: {rpm: 600, tpm: 2_000_000}
    - name: monthly
      failurePolicy: FailClosed
      budget: {limitMilliUSD: 250_000, hardCap: true}  # $250
