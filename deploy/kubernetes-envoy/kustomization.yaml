# ../kubernetes with Envoy as the gateway. docs/kubernetes.md has the steps, and the Secrets that must exist first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../kubernetes
  - service.yaml

patches:
  - path: gateway.yaml
  - target: {kind: Deployment, name: gateway}
    patch: |
      - {op: add, path: /spec/template/spec/initContainers/0/args/-, value: --envoy-proc}

configMapGenerator:
  - name: pdp-config
    behavior: replace
    files: [pdp.yaml]
  - name: envoy-config
    files: [envoy.yaml]
