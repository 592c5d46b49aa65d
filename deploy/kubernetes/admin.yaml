# The one server with an admin listener. It is on loopback, for kubectl exec and kubectl port-forward.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pdp-admin
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: pdp-admin}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pdp-admin}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 10001
      containers:
        - name: pdp
          image: gateway-pdp
          args: [serve, "--http-listen=[$(POD_IP)]:9464"]
          env:
            - {name: PDP_CONFIG, value: /etc/pdp/config/pdp.yaml}
            # A variable and not a flag, so that `pdp admin` in this container finds it too.
            - {name: PDP_ADMIN_LISTEN, value: "127.0.0.1:50052"}
            - name: POD_IP
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
            - name: PDP_DATABASE
              valueFrom: {secretKeyRef: {name: pdp-admin, key: database}}
            - name: PDP_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: pdp-admin, key: token}}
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
          resources:
            requests: {cpu: 50m, memory: 192Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pdp-socket, mountPath: /run/pdp}
            - {name: pdp-state, mountPath: /var/lib/pdp}
            # No subPath: a file mounted that way never sees an update.
            - {name: pdp-config, mountPath: /etc/pdp/config, readOnly: true}
            - {name: pdp-policies, mountPath: /etc/pdp/policies, readOnly: true}
      volumes:
        - name: pdp-socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: pdp-state
          emptyDir: {}
        - name: pdp-config
          configMap: {name: pdp-config}
        - name: pdp-policies
          configMap: {name: pdp-policies}
