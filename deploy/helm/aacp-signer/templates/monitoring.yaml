{{- $name := include "aacp-signer.name" . -}}
{{- $labels := merge (include "aacp-signer.labels" . | fromYaml) .Values.monitoring.labels -}}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "aacp-signer.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: ops
      # The alert rules and the dashboard tell deployments apart by their job.
      relabelings:
        - {action: replace, targetLabel: job, replacement: "aacp-signer/{{ .Release.Namespace }}/{{ .Release.Name }}"}
{{- end }}
{{- with .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec: {{- nindent 2 . }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{ toJson (merge (dict "grafana_dashboard" "1") $labels) }}
data:
  aacp-signer.json: {{ toJson . }}
{{- end }}
