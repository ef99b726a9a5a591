{{- $name := include "aacp-signer.name" . -}}
# A name for each replica, ready or not: clients fail over among them, and auditors can read a halted store.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-pods
  labels: {{- include "aacp-signer.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "aacp-signer.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7443, targetPort: grpc}
{{- range list (list "grpc" 7443 .Values.grpcService) (list "keys" 7480 .Values.keysService) }}
{{- $port := index . 0 }}
{{- $values := index . 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ $port }}
  labels: {{- include "aacp-signer.labels" $ | nindent 4 }}
  annotations: {{ toJson $values.annotations }}
spec:
  type: {{ $values.type }}
  selector: {{- include "aacp-signer.selector" $ | nindent 4 }}
  ports:
    - {name: {{ $port }}, port: {{ index . 1 }}, targetPort: {{ $port }}}
{{- end }}
