# yaml-language-server: $schema=../schemas/policy.schema.json
apiVersion: inferplane.dev/v1alpha1
kind: GovernancePolicy
metadata:
  name: contractors
spec:
  subject: {group: contractors}
  rules:
    # A deny beats every allow, in whichever team a contractor works.
    - name: no-opus
      failurePolicy: FailOpen
      modelAccess:
        deny: [opus]
    - name: weekly
      per: user
      failurePolicy: FailClosed
      budget: {limitUSD: 25, period: CalendarWeek, hardCap: true}
