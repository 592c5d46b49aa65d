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
    - name: month
      failurePolicy: FailClosed
      budget: {limitUSD: 500, hardCap: true}
    - name: each-day
      per: user
      failurePolicy: FailClosed
      budget: {limitUSD: 5, period: CalendarDay, hardCap: true, adminContact: "#llm-help"}
