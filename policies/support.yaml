# yaml-language-server: $schema=../schemas/policy.schema.json
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: support
spec:
  subject: {team: support}
  rules:
    - name: models
      failurePolicy: FailOpen
      modelAccess:
        allow: [sonnet, haiku]
---
# yaml-language-server: $schema=../schemas/policy.schema.json
# Every matching rule must allow a model, so this narrows the team's list for one user.
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: support-trainee
spec:
  subject: {team: support, user: trainee}
  rules:
    - name: small-models
      failurePolicy: FailOpen
      modelAccess:
        allow: [haiku]
