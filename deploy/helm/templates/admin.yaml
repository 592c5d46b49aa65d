{{- $it := list . "admin" }}
{{- $admin := .Values.admin }}
{{- $token := include "pdp.secretVariable" (list . "PDP_ADMIN_TOKEN" $admin.secret "token") -}}
# The admin listener is on the pod's loopback, so only the console and kubectl exec reach it.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "pdp.metadata" $it | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "pdp.selector" $it | nindent 6 }}
  template:
    metadata:
      {{- include "pdp.podMetadata" $it | nindent 6 }}
    spec:
      {{- include "pdp.pod" . | nindent 6 }}
      containers:
        - name: admin
          args: [serve]
          {{- include "pdp.server" (list . $admin.envSecrets "runtime") | nindent 10 }}
            - {name: PDP_ADMIN_LISTEN, value: "127.0.0.1:50052"}
            {{- $token | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 9464}
          resources: {{ toJson $admin.resources }}
          volumeMounts:
            {{- include "pdp.mounts" . | nindent 12 }}
        - name: console
          {{- include "pdp.container" . | nindent 10 }}
          args:
            - console
            - --server=127.0.0.1:50052
            {{- if .Values.config.consoleUrl }}
            - --listen={{ .Values.listenHost }}:50080
            - --insecure
            {{- else }}
            - --listen=127.0.0.1:50080
            {{- end }}
            {{- if not .Values.config.signIn }}
            - --secret-file=/etc/pdp/console/console-secret
            {{- end }}
          env:
            {{- $token | nindent 12 }}
          resources: {{ toJson $admin.resources }}
          {{- if .Values.config.consoleUrl }}
          ports:
            - {name: console, containerPort: 50080}
          readinessProbe:
            tcpSocket: {port: console}
          livenessProbe:
            tcpSocket: {port: console}
            initialDelaySeconds: 30
          {{- end }}
          {{- if not .Values.config.signIn }}
          volumeMounts:
            - {name: console, mountPath: /etc/pdp/console, readOnly: true}
          {{- end }}
      volumes:
        {{- include "pdp.volumes" (list . "config") | nindent 8 }}
        {{- if not .Values.config.signIn }}
        - name: console
          secret: {secretName: {{ quote $admin.secret }}, items: [{key: console-secret, path: console-secret}]}
        {{- end }}
{{- if .Values.config.consoleUrl }}
---
{{ include "pdp.service" (list . "admin" "console" $admin.service) }}
{{- end }}
