{{- $name := include "aacp-signer.name" . -}}
# A StatefulSet, so that a replica keeps its anchor and its record of refused PINs when it is replaced.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "aacp-signer.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-pods
  # One replica that is not ready must not keep the others from being replaced.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "aacp-signer.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "aacp-signer.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include "aacp-signer.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "aacp-signer.selector" $ | nindent 14 }}
        {{- end }}
      initContainers:
        {{- range .Values.sidecars }}
        - {{- toYaml (merge (dict "restartPolicy" "Always") .) | nindent 10 }}
        {{- end }}
        # Only the first replica, and only until it has succeeded once. Later starts then wait for neither token
        # nor store, and an emptied database is an error instead of a new deployment.
        - name: init
          command:
            - sh
            - -c
            - test "${POD_NAME##*-}" != 0 || test -e "$0" || { aacp-signer init && touch "$0"; }
            - /var/lib/aacp-signer/initialized
          {{- include "aacp-signer.container" . | nindent 10 }}
      containers:
        - name: signer
          args: [serve]
          {{- include "aacp-signer.container" . | nindent 10 }}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: keys, containerPort: 7480}
            - {name: ops, containerPort: 7490}
          # A new pod must sign before it counts as ready, so a wrong token or PIN stops a roll-out.
          startupProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 1800
          # From then on it is ready while it publishes keys. A pod has one readiness for all its Services, and
          # an HSM outage must take away neither the keys nor the call that revokes one.
          readinessProbe:
            httpGet: {path: /readyz/keys, port: ops}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: ops}
            timeoutSeconds: 5
            failureThreshold: 6
          # Services go on sending connections for a moment after a pod is told to stop.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
      volumes:
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: {name: {{ $name }}}
              - secret:
                  name: {{ required "secrets.grpcTls must name a Secret" .Values.secrets.grpcTls | quote }}
                  items: [{key: tls.crt, path: grpc/tls.crt}, {key: tls.key, path: grpc/tls.key}]
              - secret:
                  name: {{ required "secrets.clientCa must name a Secret" .Values.secrets.clientCa | quote }}
                  items: [{key: ca.crt, path: clients/ca.crt}]
              {{- with .Values.secrets.crl }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: ca.crl, path: clients/ca.crl}]
              {{- end }}
              {{- with .Values.secrets.httpTls }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: tls.crt, path: http/tls.crt}, {key: tls.key, path: http/tls.key}]
              {{- end }}
        - name: token
          secret:
            secretName: {{ required "secrets.token must name a Secret" .Values.secrets.token | quote }}
            defaultMode: 288 # 0440
        - {name: tmp, emptyDir: {}}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size | quote }}}
