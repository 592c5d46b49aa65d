# A gateway with its sidecar. To add the sidecar to your own pod, copy terminationGracePeriodSeconds, fsGroup,
# initContainers and volumes, and mount pdp-socket in the gateway's container.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gateway}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      # The longest call, here ten minutes, and time to report it. A pod that is killed forfeits what it held.
      terminationGracePeriodSeconds: 660
      securityContext:
        # Every container joins this group, which the socket belongs to.
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: pdp
          image: gateway-pdp
          # A native sidecar: the gateway starts after its startup probe passes, and stops before it does.
          restartPolicy: Always
          # The kubelet probes the pod's address, not loopback. The brackets suit IPv4 and IPv6.
          args: [serve, "--http-listen=[$(POD_IP)]:9464"]
          env:
            - {name: PDP_CONFIG, value: /etc/pdp/config/pdp.yaml}
            - {name: PDP_LOCAL_LISTEN, value: "unix:/run/pdp/local.sock"}
            - name: POD_IP
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
            - name: PDP_DATABASE
              valueFrom: {secretKeyRef: {name: pdp-sidecar, key: database}}
          envFrom:
            - configMapRef: {name: pdp-caps}
          ports:
            - {name: pdp-http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /readyz, port: pdp-http}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: pdp-http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: pdp-http}
            periodSeconds: 10
            timeoutSeconds: 5
          # No CPU limit: throttling would show in every request's latency.
          resources:
            requests: {cpu: 250m, memory: 192Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pdp-socket, mountPath: /run/pdp}
            - {name: pdp-state, mountPath: /var/lib/pdp}
            # No subPath: a file mounted that way never sees an update.
            - {name: pdp-config, mountPath: /etc/pdp/config, readOnly: true}
            - {name: pdp-policies, mountPath: /etc/pdp/policies, readOnly: true}
      containers:
        - name: gateway
          image: your-gateway
          env:
            - {name: PDP_LITELLM_ADDRESS, value: "unix:/run/pdp/local.sock"}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10002
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Read-only is enough to connect, and keeps the gateway from replacing the socket.
            - {name: pdp-socket, mountPath: /run/pdp, readOnly: true}
      volumes:
        - name: pdp-socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        # The journal, from which a restarted sidecar takes over the calls that were open.
        - name: pdp-state
          emptyDir: {}
        - name: pdp-config
          configMap: {name: pdp-config}
        - name: pdp-policies
          configMap: {name: pdp-policies}
