# yaml-language-server: $schema=../schemas/test.schema.json
config: ../pdp.yaml
cases:
  - name: a new team starts with the smallest model and a small budget
    team: brand-new
    allows: [haiku]
    denies: [sonnet, opus]
    deniedBy: company/starter
    limits: {hardCapUSD: 100}
    scopedLimits:
      - {of: everyone, hardCapUSD: 5000}

  - name: engineering's rules displace those defaults
    team: mobile
    user: ana
    allows: [opus, sonnet, haiku]
    limits: {budgetUSD: 800, budgetOnExceeded: warn, hardCapUSD: 1000}
    scopedLimits:
      - {of: group, group: engineering, models: [opus], hardCapUSD: 1500}
      - {of: user, concurrency: 8}

  - name: a contractor may not use opus, even in engineering
    team: mobile
    user: sam
    allows: [sonnet]
    denies: [opus]
    deniedBy: contractors/no-opus
    scopedLimits:
      - {of: user, period: CalendarWeek, hardCapUSD: 25}

  - name: nor may one whom only the gateway knows as a contractor
    team: web
    user: visitor
    groups: [contractors]
    denies: [opus]
