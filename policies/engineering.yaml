# yaml-language-server: $schema=../schemas/policy.schema.json
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: engineering
spec:
  subject: {group: engineering}
  rules:
    - name: models
      failurePolicy: FailOpen
      modelAccess:
        allow: ["claude-*"]
    - name: each-team
      per: team
      failurePolicy: FailClosed
      budget: {limitUSD: 1000, hardCap: true, adminContact: "#llm-help"}
    # It has no hardCap, so it only warns.
    - name: each-team-warning
      per: team
      failurePolicy: FailOpen
      budget: {limitUSD: 800}
    # All of engineering shares this one, and only calls for opus count toward it.
    - name: opus
      per: all
      models: [opus]
      failurePolicy: FailClosed
      budget: {limitUSD: 1500, hardCap: true}
    - name: at-once
      per: user
      failurePolicy: FailOpen
      concurrency: {max: 8}
