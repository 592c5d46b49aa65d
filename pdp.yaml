# yaml-language-server: $schema=schemas/config.schema.json
# The config of `make run`. docs/configuration.md lists every setting.
policies: [policies/]

# The fast way in, in gRPC or JSON. gRPC is also on 127.0.0.1:50051.
localListen: 127.0.0.1:50050

models:
  claude-opus-4-6: {aliases: [opus]}
  claude-sonnet-4-6: {aliases: [sonnet]}
  claude-haiku-4-5: {aliases: [haiku]}

# Base limits. Policy files replace the dimensions that they declare.
teams:
  research:
    rpm: 600
    tokensPerDay: 20_000_000
  support:
    rpm: 60
    budgetMilliUSD: 50_000
