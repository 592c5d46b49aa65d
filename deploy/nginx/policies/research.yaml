# yaml-language-server: $schema=../../../schemas/policy.schema.json
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: research
spec:
  subject: {team: research}
  rules:
    - name: models
      failurePolicy: FailClosed
      modelAccess: {allow: [claude-haiku-*]}
    - name: pace
      failurePolicy: FailOpen
      rate: {rpm: 3}
