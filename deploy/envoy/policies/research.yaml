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
        allow: [haiku, "llama-*"]
    - name: pace
      failurePolicy: FailOpen
      rate: {rpm: 120}
