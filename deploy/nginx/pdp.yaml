# yaml-language-server: $schema=../../schemas/config.schema.json
policies: [policies/]
localListen: 127.0.0.1:50050
# pdp.js never sees usage. With this, a policy that needs more is refused, not ignored.
enforces: [modelAccess, rpm]
