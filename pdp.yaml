# yaml-language-server: $schema=schemas/config.schema.json
# The config of `make run`: a small company, whose rules are in policies/. docs/configuration.md lists every setting.
policies: [policies/]
# The fast way in, in gRPC or JSON. gRPC is also on 127.0.0.1:50051.
localListen: 127.0.0.1:50050

# Where days, weeks and months begin.
timezone: UTC
# Coding agents read a long cached prompt on every turn. That is charged, but left out of tpm and token quotas.
countCacheReads: false

models:
  claude-opus-4-6: {aliases: [opus]}
  claude-sonnet-4-6: {aliases: [sonnet]}
  claude-haiku-4-5: {aliases: [haiku]}
  # Self-hosted, so no price list has it. Dollars a million tokens.
  llama-4-scout: {price: {input: 0.1, output: 0.4}}

# A gateway may put a caller in these groups too, as from a sign-in token.
groups:
  engineering:
    teams: [mobile, platform, web]
  contractors:
    users: [sam]

# Base limits. A policy for the team replaces those that it sets.
teams:
  research:
    rpm: 600
    tokensPerDay: 20_000_000
  support:
    rpm: 60
    budgetMilliUSD: 50_000
