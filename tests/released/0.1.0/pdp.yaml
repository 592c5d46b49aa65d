policies: [policies.yaml]
listen: [127.0.0.1:0]
adminListen: 127.0.0.1:0
httpListen: 127.0.0.1:0
socketMode: "0660"
stateDir: .
ttl: 30
requireDatabase: true
drainSeconds: 0
ungoverned: deny
enforces: [modelAccess, rpm, tpm, tokensPerDay, budget, usageCap]
enforcedElsewhere: []
decisionLog: decisions.log
adminTokens:
  - {subject: "user:kim", env: KIM_TOKEN, superAdmin: false}
serving: {reading_trust_seconds: 7200}
models:
  large-1: {aliases: [large]}
  small-1: {aliases: [small]}
teams:
  support:
    rpm: 60
    tpm: 50000
    tokensPerDay: 1000000
    quotaOnExceeded: warn
    budgetMilliUSD: 50000
    budgetOnExceeded: block
    suspended: false
