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
        limitMilliUSD: 250_000  # $250
        hardCap: true
        lease: {grantMilliUSD: 500, renewInterval: 10s}
