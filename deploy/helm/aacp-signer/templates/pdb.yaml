{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "aacp-signer.name" . }}
  labels: {{- include "aacp-signer.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "aacp-signer.selector" . | nindent 6 }}
{{- end }}
