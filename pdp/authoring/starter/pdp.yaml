# yaml-language-server: $schema=schemas/config.schema.json
# Serve this with `pdp serve --config pdp.yaml`. `pdp schema config` describes every setting.

# Files or folders, relative to this file. Edits are picked up while the sidecar runs.
policies: [policies/]

# The quickest way in for a gateway on this machine or in this pod. It takes gRPC and JSON.
localListen: 127.0.0.1:50050

# The answer for a caller whom no rule gives an allow-list: allow or deny.
ungoverned: allow

# Where days, weeks and months begin, such as Europe/Berlin.
timezone: UTC

# A coding agent reads its whole conversation from the provider's cache on every turn. That is charged to
# budgets, but this leaves it out of tpm and token quotas.
countCacheReads: false

# The models behind your gateway. Policies and requests may use either a name or an alias.
# Well-known models have a price already. Give any other a `price` or `pricedAs`, or budgets refuse it.
models:
  claude-opus-4-6: {aliases: [opus]}
  claude-sonnet-4-6: {aliases: [sonnet]}
  claude-haiku-4-5: {aliases: [haiku]}

# Base limits. A policy for the team replaces the ones that it sets, even with a looser number.
teams:
  example:
    rpm: 1000
    tokensPerDay: 200_000_000
