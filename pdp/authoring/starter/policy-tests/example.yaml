# yaml-language-server: $schema=../schemas/test.schema.json
# Run these with `pdp test policy-tests`. Keep suites out of the policy folder: the sidecar would refuse them.
config: ../pdp.yaml
cases:
  - name: the example team may use only the smaller models
    team: example
    allows: [sonnet, haiku]
    denies: [opus]
    deniedBy: example/models

  # Limits that are left out are not checked. Write `unlimited` to check that one is absent.
  - name: the policy is laid over the base limits
    team: example
    limits: {rpm: 120, tpm: 200_000, tokensPerDay: 10_000_000, hardCapMilliUSD: 100_000}

  - name: a team without a policy may use any model
    team: someone-else
    allows: [opus]
    reason: no_policy
