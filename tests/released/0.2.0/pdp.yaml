policies: [policies.yaml]
listen: [127.0.0.1:0]
localListen: 127.0.0.1:0
adminListen: 127.0.0.1:0
httpListen: 127.0.0.1:0
stateDir: .
decisionLog: decisions.log
timezone: Europe/Berlin
usageRetentionDays: 400
countCacheReads: false
teamMetrics: true
enforces: [modelAccess, rpm, tpm, tokensPerDay, budget, usageCap, scopedLimits, concurrency]
adminTokens:
  - {subject: "user:lee", env: LEE_TOKEN, viewer: true, teams: [research]}
alerts:
  - {urlEnv: HOOK, format: json, secretEnv: HOOK_SECRET, at: [80], teams: [research]}
groups:
  contractors: {users: [ann], teams: [support]}
models:
  large-1: {aliases: [large], price: {input: 5, output: 25, cacheRead: 0.5, cacheWrite: 6.25}}
  small-1: {aliases: [small], price: {input: 1, output: 5}}
  chat: {pricedAs: small-1}
