# yaml-language-server: $schema=../schemas/policy.schema.json
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: company
spec:
  subject: {everyone: true}
  rules:
    - name: ceiling
      per: all
      failurePolicy: FailClosed
      budget: {limitUSD: 5000, hardCap: true, adminContact: finance@example.com}
    # A default gives way to any other rule on the same thing. So a new team can start with no policy of its own.
    - name: new-teams
      per: team
      default: true
      failurePolicy: FailClosed
      budget: {limitUSD: 100, hardCap: true, adminContact: "#llm-help"}
    - name: starter
      default: true
      failurePolicy: FailOpen
      modelAccess:
        allow: [haiku]
