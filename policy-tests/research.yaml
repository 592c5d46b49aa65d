# yaml-language-server: $schema=../schemas/test.schema.json
config: ../pdp.yaml
cases:
  - name: research may use the smaller Claude models and any Llama
    team: research
    allows: [sonnet, claude-haiku-4-5, llama-4-scout]
    denies: [opus, claude-opus-4-6, llama]
    deniedBy: research/models

  - name: an API key narrows the team's list and cannot widen it
    team: research
    keyAllow: [haiku, opus]
    allows: [haiku]
    denies: [sonnet, opus]

  - name: the policy replaces the base rate and keeps the base quota
    team: research
    limits: {rpm: 120, tpm: 400_000, tokensPerDay: 20_000_000, hardCapUSD: 250}
    scopedLimits:
      - {of: team, period: CalendarDay, hardCapUSD: 60}

  - name: each researcher has a budget within the team's
    team: research
    user: lee
    scopedLimits:
      - {of: userInTeam, hardCapUSD: 50, adminContact: "#llm-help"}

  - name: kim has more
    team: research
    user: kim
    scopedLimits:
      - {of: userInTeam, hardCapUSD: 150}

  - name: the evaluations are limited in tokens, not in dollars of their own
    team: research
    user: evals
    scopedLimits:
      - {of: userInTeam, hardCapUSD: unlimited}
      - {of: userInTeam, period: CalendarWeek, tokenQuota: 50_000_000}
