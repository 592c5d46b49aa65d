# The sidecar beside a gateway of your own, such as LiteLLM. It uses the chart's Secret, config and policies.
apiVersion: v1
kind: Pod
metadata: {name: own-gateway}
spec:
  # Your longest call, and time to report it.
  terminationGracePeriodSeconds: 660
  # Every container joins this group, which the socket belongs to.
  securityContext: {fsGroup: 10001, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  initContainers:
    - name: pdp
      image: gateway-pdp:0.3.0
      # A native sidecar: the gateway starts after its probe passes, and stops before it does.
      restartPolicy: Always
      args: [serve, "--local-listen=unix:/run/pdp/local.sock", "--listen=unix:/run/pdp/pdp.sock", --admin-listen=off]
      # Add what the chart's `env` has, such as usage caps.
      env:
        - {name: PDP_CONFIG, value: /etc/pdp/config/pdp.yaml}
        - name: PDP_DATABASE
          valueFrom: {secretKeyRef: {name: pdp-database, key: sidecar}}
      ports: [{name: metrics, containerPort: 9464}]
      startupProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 1, failureThreshold: 120}
      securityContext: {runAsUser: 10001, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: socket, mountPath: /run/pdp}
        - {name: state, mountPath: /var/lib/pdp}
        - {name: config, mountPath: /etc/pdp/config}
        - {name: policies, mountPath: /etc/pdp/policies/pdp-policies}
  containers:
    - name: gateway
      image: your-gateway
      env:
        - {name: PDP_LITELLM_ADDRESS, value: "unix:/run/pdp/local.sock"}
        - {name: PDP_LITELLM_LOCAL, value: "true"}
      securityContext: {runAsUser: 10002, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: socket, mountPath: /run/pdp, readOnly: true}]
  volumes:
    - {name: socket, emptyDir: {medium: Memory}}
    - {name: state, emptyDir: {}}
    - {name: config, configMap: {name: pdp-config}}
    - {name: policies, configMap: {name: pdp-policies}}
