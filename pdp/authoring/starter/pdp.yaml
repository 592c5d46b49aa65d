# yaml-language-server: $schema=schemas/config.schema.json
# Serve this with `pdp serve --config pdp.yaml`. `pdp schema config` describes every setting.

# Files or folders, relative to this file. Edits are picked up while the sidecar runs.
policies: [policies/]

# The answer for a caller whom no modelAccess rule names: allow or deny.
ungoverned: allow

# The models behind your gateway. Policies and requests may use either a name or an alias.
models:
  claude-opus-4-6: {aliases: [opus]}
  claude-sonnet-4-6: {aliases: [sonnet]}
  claude-haiku-4-5: {aliases: [haiku]}

# Base limits. A policy replaces the ones that it declares, even with a looser number.
teams:
  example:
    rpm: 600
    tokensPerDay: 10_000_000
