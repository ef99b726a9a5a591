{{/* Short enough for the suffixes that Services and the StatefulSet's revision label add. */}}
{{- define "aacp-signer.name" -}}
{{- ternary .Release.Name (printf "%s-aacp-signer" .Release.Name) (contains "aacp-signer" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "aacp-signer.selector" -}}
app.kubernetes.io/name: aacp-signer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "aacp-signer.labels" -}}
{{ include "aacp-signer.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* What a running replica cannot reload. */}}
{{- define "aacp-signer.settings" -}}
{{- if and (gt (int .Values.replicas) 1) (not .Values.database.url) -}}
{{- fail "several replicas need database.url: on SQLite each would be a deployment of its own" -}}
{{- end -}}
{{- if regexMatch "^[^/]*//[^/@]*:[^/@]*@|[?&]password=" .Values.database.url -}}
{{- fail "database.url goes into a ConfigMap, so give its password by database.passwordSecret" -}}
{{- end -}}
{{ required "settings must hold the [token] section" .Values.settings }}

[grpc]
certificate = "grpc/tls.crt"
key = "grpc/tls.key"
client_ca = "clients/ca.crt"
{{- if .Values.secrets.crl }}
crl = "clients/ca.crl"
{{- end }}
{{- if .Values.secrets.httpTls }}

[http]
certificate = "http/tls.crt"
key = "http/tls.key"
{{- end }}

[ops]
listen = "0.0.0.0:7490"
{{- with .Values.database.url }}

[store]
url = {{ quote . }}
{{- end }}
{{- end -}}

{{/* What the two containers share. */}}
{{- define "aacp-signer.container" -}}
image: {{ required "image must name your build of deploy/Dockerfile" .Values.image | quote }}
env:
  - {name: AACP_SIGNER_CONFIG, value: /etc/aacp-signer/signer.toml}
  - name: POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  {{- with .Values.database.passwordSecret }}
  - name: PGPASSWORD
    valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}
  {{- end }}
  {{- with .Values.extraEnv }}{{ toYaml . | nindent 2 }}{{ end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
# No subPath: such a mount would never see a renewed certificate or a changed policy.
volumeMounts:
  - {name: config, mountPath: /etc/aacp-signer, readOnly: true}
  - {name: token, mountPath: /run/secrets/token, readOnly: true}
  - {name: state, mountPath: /var/lib/aacp-signer}
  - {name: tmp, mountPath: /tmp}
  {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end -}}
