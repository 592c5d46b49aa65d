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
    limits: {rpm: 120, tpm: 400_000, tokensPerDay: 20_000_000, hardCapMilliUSD: 250_000}
