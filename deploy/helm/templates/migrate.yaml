{{- $it := list . "migrate" }}
{{- $database := .Values.database -}}
# The release's own config changes only after the hooks, so the check has a copy.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "pdp.metadata" $it | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation
data:
  pdp.yaml: |
    {{- include "pdp.config" . | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "pdp.metadata" $it | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # It stays until the next upgrade, so that its log can be read.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 3
  template:
    metadata:
      {{- include "pdp.podMetadata" $it | nindent 6 }}
    spec:
      {{- include "pdp.pod" . | nindent 6 }}
      restartPolicy: Never
      # What no pod could start from stops Helm, before the database or any running pod has changed.
      initContainers:
        - name: validate
          {{- include "pdp.container" . | nindent 10 }}
          args: [validate]
          env:
            {{- include "pdp.variables" . | nindent 12 }}
          resources: {{ toJson .Values.admin.resources }}
          volumeMounts:
            {{- include "pdp.mounts" . | nindent 12 }}
      containers:
        - name: migrate
          {{- include "pdp.container" . | nindent 10 }}
          args:
            - db
            - migrate
            - {{ printf "--runtime-role=%s" $database.runtimeRole | quote }}
            - {{ printf "--sidecar-role=%s" $database.sidecarRole | quote }}
          env:
            {{- include "pdp.secretVariable" (list . "PDP_DATABASE" $database.secret "owner") | nindent 12 }}
          resources: {{ toJson .Values.admin.resources }}
          # For a private CA that the database's URL names.
          volumeMounts: {{ toJson .Values.volumeMounts }}
      volumes:
        {{- include "pdp.volumes" $it | nindent 8 }}
