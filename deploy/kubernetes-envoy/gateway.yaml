# Laid over ../kubernetes/gateway.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  template:
    spec:
      containers:
        - name: gateway
          image: envoyproxy/envoy:v1.40.2
          command: [envoy]
          args: [--config-path, /etc/envoy/config/envoy.yaml, --concurrency, "2", --disable-hot-restart]
          env:
            - {name: PDP_LITELLM_ADDRESS, $patch: delete}
            - name: PROVIDER_API_KEY
              valueFrom: {secretKeyRef: {name: envoy, key: provider-key}}
          ports:
            - {name: http, containerPort: 10000}
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 5
          lifecycle:
            # Envoy exits at once on SIGTERM, cutting its streams. This is the longest call.
            preStop: {exec: {command: [sleep, "600"]}}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
          securityContext:
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: envoy-config, mountPath: /etc/envoy/config, readOnly: true}
            - {name: envoy-keys, mountPath: /etc/envoy/keys, readOnly: true}
      volumes:
        - name: envoy-config
          configMap: {name: envoy-config}
        - name: envoy-keys
          secret:
            secretName: envoy
            items: [{key: jwks.json, path: jwks.json}]
