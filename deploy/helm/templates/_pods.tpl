{{/* Templates that take a component are called with (list . "gateway"). */}}

{{- define "pdp.name" -}}
{{ printf "%s-%s" ((index . 0).Release.Name | trunc 53 | trimSuffix "-") (index . 1) }}
{{- end }}

{{- define "pdp.selector" -}}
app.kubernetes.io/name: pdp
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "pdp.metadata" -}}
name: {{ include "pdp.name" . | quote }}
labels:
  {{- include "pdp.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (index . 0).Chart.AppVersion | quote }}
{{- end }}

{{- define "pdp.config" -}}
{{- $gateway := .Values.gateway }}
{{- $config := deepCopy .Values.config }}
{{- $folders := list }}
{{- range .Values.policyConfigMaps }}{{ $folders = append $folders (printf "/etc/pdp/policies/%s" .) }}{{ end }}
{{- $listener := dict "listen" (printf "%s:10000" .Values.listenHost) "stopSeconds" $gateway.stopSeconds }}
{{- if $gateway.tlsSecret }}
{{- $_ := set $listener "tls" (dict "cert" "/etc/pdp/tls/tls.crt" "key" "/etc/pdp/tls/tls.key") }}
{{- else }}
{{- $_ := set $listener "insecure" true }}
{{- end }}
{{- $_ := set $config "gateway" (merge $listener ($config.gateway | default dict)) }}
{{- $_ := set $config "providers" ($config.providers | default (dict "anthropic" (dict "keyEnv" "ANTHROPIC_API_KEY"))) }}
{{- $own := dict "policies" $folders "stateDir" "/var/lib/pdp" "listen" "unix:/tmp/pdp.sock" }}
{{- $_ := set $own "httpListen" (printf "%s:9464" .Values.listenHost) }}
{{- /* A new pod must not start without the keys, suspensions and limits that the database holds. */}}
{{- if not (hasKey $config "requireDatabase") }}{{ $_ := set $config "requireDatabase" true }}{{ end }}
{{- range $name, $value := $own }}{{ $_ := set $config $name $value }}{{ end }}
{{- toYaml $config }}
{{- end }}

{{- define "pdp.podMetadata" -}}
{{- $root := index . 0 -}}
labels:
  {{- merge (include "pdp.selector" . | fromYaml) $root.Values.podLabels | toYaml | nindent 2 }}
annotations:
  {{- $own := dict }}
  {{- if ne (index . 1) "migrate" }}
  {{- /* Most settings are read at start, so a change rolls the pods. */}}
  {{- $own = dict "checksum/config" (include "pdp.config" $root | sha256sum) "prometheus.io/scrape" "true" "prometheus.io/port" "9464" }}
  {{- end }}
  {{- merge (deepCopy $root.Values.podAnnotations) $own | toYaml | nindent 2 }}
{{- end }}

{{- define "pdp.pod" -}}
automountServiceAccountToken: false
# A Service named pdp-admin would otherwise set PDP_ADMIN_PORT and the like.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $name := list "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $name }}
{{ $name }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "pdp.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Called with (list . VARIABLE SECRET KEY). */}}
{{- define "pdp.secretVariable" -}}
- name: {{ index . 1 }}
  valueFrom: {secretKeyRef: {name: {{ index . 2 | quote }}, key: {{ index . 3 }}}}
{{- end }}

{{/* A server's container, up to the end of its variables. Called with (list . SECRETS DATABASE_ROLE). */}}
{{- define "pdp.server" -}}
{{- $root := index . 0 -}}
{{ include "pdp.container" $root }}
startupProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 1
  timeoutSeconds: 3
  failureThreshold: 120
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
envFrom:
  {{- range index . 1 }}
  - secretRef: {name: {{ quote . }}}
  {{- else }} []
  {{- end }}
env:
  {{- include "pdp.variables" $root | nindent 2 }}
  {{- include "pdp.secretVariable" (list $root "PDP_DATABASE" $root.Values.database.secret (index . 2)) | nindent 2 }}
{{- end }}

{{- define "pdp.variables" -}}
- {name: PDP_CONFIG, value: /etc/pdp/config/pdp.yaml}
{{- range $name, $value := .Values.env }}
- {name: {{ quote $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}

{{/* No subPath: a file mounted that way never sees an update. */}}
{{- define "pdp.mounts" -}}
- {name: tmp, mountPath: /tmp}
- {name: state, mountPath: /var/lib/pdp}
- {name: config, mountPath: /etc/pdp/config, readOnly: true}
{{- range $number, $name := .Values.policyConfigMaps }}
- {name: policies-{{ $number }}, mountPath: /etc/pdp/policies/{{ $name }}, readOnly: true}
{{- end }}
{{- range .Values.volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* Called with (list . "config"), which names the ConfigMap of pdp.yaml. */}}
{{- define "pdp.volumes" -}}
{{- $root := index . 0 -}}
- {name: tmp, emptyDir: {}}
# The journal, from which a restarted container takes over the calls that were open.
- {name: state, emptyDir: {}}
- {name: config, configMap: {name: {{ include "pdp.name" . | quote }}}}
{{- range $number, $name := $root.Values.policyConfigMaps }}
- {name: policies-{{ $number }}, configMap: {name: {{ quote $name }}}}
{{- end }}
{{- range $root.Values.volumes }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* Called with (list . COMPONENT PORT_NAME VALUES). */}}
{{- define "pdp.service" -}}
{{- $service := index . 3 -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "pdp.metadata" (list (index . 0) (index . 2)) | nindent 2 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type }}
  selector:
    {{- include "pdp.selector" . | nindent 4 }}
  ports:
    - {name: {{ index . 2 }}, port: {{ int $service.port }}, targetPort: {{ index . 2 }}}
{{- end }}
