# yaml-language-server: $schema=../schemas/test.schema.json
config: ../pdp.yaml
cases:
  - name: support may use the smaller Claude models
    team: support
    allows: [sonnet, haiku]
    denies: [opus]
    deniedBy: support/models

  - name: the trainee may use only the smallest
    team: support
    user: trainee
    allows: [haiku]
    denies: [sonnet]
    deniedBy: support-trainee/small-models

  - name: the trainee's rule holds only within support
    team: research
    user: trainee
    allows: [sonnet]

  - name: support keeps its base limits
    team: support
    limits: {rpm: 60, tpm: unlimited, budgetMilliUSD: 50_000, budgetOnExceeded: block}
