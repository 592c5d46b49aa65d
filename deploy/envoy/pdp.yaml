# pdp serve --envoy-proc --config pdp.yaml
policies: [policies/]
localListen: unix:pdp.sock

# A token may name any team, so a team with no policy gets nothing.
ungoverned: deny
# A coding agent reads its whole conversation from the cache on every turn.
countCacheReads: false

envoy:
  teamClaim: team
  userClaim: sub
  groupsClaim: groups
  # A name for PROVIDER_API_KEY, under which usage caps keep the provider's readings.
  credential: main

models:
  claude-opus-4-6: {aliases: [opus]}
  claude-haiku-4-5: {aliases: [haiku]}
  # Dollars a million tokens. Well-known models need no price here.
  llama-3: {price: {input: 0.2, output: 0.6}}
