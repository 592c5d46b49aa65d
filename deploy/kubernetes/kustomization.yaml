# docs/kubernetes.md has the steps, and the three Secrets that must exist first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - gateway.yaml
  - admin.yaml
  - migrate.yaml

# Add newName to each, for your registry.
images:
  - {name: gateway-pdp, newTag: 0.2.0}
  - {name: your-gateway, newTag: "1.0"}

configMapGenerator:
  # Settings are read at boot. These two names get a hash, so a change rolls the sidecars and the admin server.
  - name: pdp-config
    files: [pdp.yaml]
  - name: pdp-caps
    envs: [caps.env]
  # Policies reload while running, so this name stays the same. A file that is not listed here is not enforced.
  - name: pdp-policies
    files:
      - policies/research.yaml
    options: {disableNameSuffixHash: true}
