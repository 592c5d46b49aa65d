{{- $it := list . "gateway" }}
{{- $gateway := .Values.gateway -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "pdp.metadata" $it | nindent 2 }}
spec:
  replicas: {{ int $gateway.replicas }}
  selector:
    matchLabels:
      {{- include "pdp.selector" $it | nindent 6 }}
  template:
    metadata:
      {{- include "pdp.podMetadata" $it | nindent 6 }}
    spec:
      {{- include "pdp.pod" . | nindent 6 }}
      # With time to report the last calls.
      terminationGracePeriodSeconds: {{ add $gateway.drainSeconds $gateway.stopSeconds 40 }}
      containers:
        - name: gateway
          args: [gateway, "--drain-seconds={{ int $gateway.drainSeconds }}"]
          {{- include "pdp.server" (list . $gateway.envSecrets "sidecar") | nindent 10 }}
            - {name: PDP_ADMIN_LISTEN, value: "off"}
          ports:
            - {name: gateway, containerPort: 10000}
            - {name: metrics, containerPort: 9464}
          resources: {{ toJson $gateway.resources }}
          volumeMounts:
            {{- include "pdp.mounts" . | nindent 12 }}
            {{- if $gateway.tlsSecret }}
            - {name: tls, mountPath: /etc/pdp/tls, readOnly: true}
            {{- end }}
      volumes:
        {{- include "pdp.volumes" (list . "config") | nindent 8 }}
        {{- with $gateway.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
{{ include "pdp.service" (list . "gateway" "gateway" $gateway.service) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "pdp.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $gateway.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "pdp.selector" $it | nindent 6 }}
