# pdp serve --config pdp.yaml
policies: [policies/]

# The callback asks here. Other programs can use `listen`.
localListen: unix:pdp.sock
listen: unix:grpc.sock

# A caller whom no policy names may use no model.
ungoverned: deny
# Coding agents read the same long prompt from the provider's cache on every turn.
countCacheReads: false
