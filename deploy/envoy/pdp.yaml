# pdp serve --envoy --config pdp.yaml
policies: [policies/]
listen: unix:pdp.sock

# All that Envoy's filter can enforce. A policy with a budget or a tpm is refused, not ignored.
enforces: [modelAccess, rpm]
# A token may name any team, so a team with no policy gets nothing.
ungoverned: deny

envoy:
  teamClaim: team
  userClaim: sub
  pass: ["GET /v1/models"]

models:
  claude-opus-4-6: {aliases: [opus]}
  claude-haiku-4-5: {aliases: [haiku]}
