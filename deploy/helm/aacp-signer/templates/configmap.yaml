apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "aacp-signer.name" . }}
  labels: {{- include "aacp-signer.labels" . | nindent 4 }}
data:
  signer.toml: |
    state_dir = "/var/lib/aacp-signer"
    {{- required "policy must hold the issuers and callers" .Values.policy | nindent 4 }}
    {{- include "aacp-signer.settings" . | nindent 4 }}
