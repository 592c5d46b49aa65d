# yaml-language-server: $schema=../schemas/test.schema.json
# Run these with `pdp test policy-tests`. Keep suites out of the policy folder: the sidecar would refuse them.
config: ../pdp.yaml
cases:
  - name: the example team may not use opus
    team: example
    allows: [sonnet, haiku, gpt-5]
    denies: [opus]
    deniedBy: example/models

  # Limits that are left out are not checked. Write `unlimited` to check that one is absent.
  - name: the policy is laid over the base limits, and each user has a daily budget
    team: example
    user: kim
    limits: {rpm: 600, tpm: 4_000_000, tokensPerDay: 200_000_000, hardCapUSD: 1000}
    scopedLimits:
      - {of: userInTeam, period: CalendarDay, hardCapUSD: 100}

  - name: a team without a policy may use any model
    team: someone-else
    allows: [opus]
    reason: no_policy
