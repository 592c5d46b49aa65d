# pdp serve --config pdp.yaml
policies: [policies/]
listen: unix:pdp.sock

# All but usageCap: the callback does not see the provider's usage readings.
enforces: [modelAccess, rpm, tpm, tokensPerDay, budget]
ungoverned: deny
