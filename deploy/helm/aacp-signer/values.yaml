# ../example-values.yaml fills in what is required. docs/deployment.md explains the chart.

# Required: your image, built from deploy/Dockerfile with your vendor's PKCS#11 module added.
image: ""
imagePullSecrets: []
replicas: 2

# Required: issuers, callers and default_issuer, as TOML. Running pods reload it.
policy: ""
# Required: [token], and any of [trust], [audit] and [service], as TOML. A change restarts the pods.
settings: ""

database:
  # PostgreSQL, without the password. Leave it empty for SQLite, which allows one replica.
  url: ""
  # A Secret with the key "password".
  passwordSecret: ""

# The names of Secrets that you create. The chart holds no secret itself.
secrets:
  # Required. Each key becomes a file in /run/secrets/token/, for pin_file to name.
  token: ""
  # Required: tls.crt and tls.key for gRPC.
  grpcTls: ""
  # Required: ca.crt, the CAs of callers' certificates.
  clientCa: ""
  # ca.crl, the CRLs of those CAs, as PEM.
  crl: ""
  # tls.crt and tls.key for the published keys. Without it they are plain HTTP, for an ingress to add TLS.
  httpTls: ""

# Each replica's volume, for its anchor and its record of refused PINs.
storage:
  size: 1Gi
  className: ""

grpcService: {type: ClusterIP, annotations: {}}
keysService: {type: ClusterIP, annotations: {}}

# These need the Prometheus operator, and Grafana's dashboard sidecar.
monitoring:
  podMonitor: false
  labels: {}
  # --set-file monitoring.rules=deploy/prometheus/alerts.yml
  rules: ""
  # --set-file monitoring.dashboard=deploy/grafana/dashboard.json
  dashboard: ""

resources:
  requests: {cpu: "1", memory: 512Mi}
  limits: {memory: 1Gi}
# Keep this well above service.drain_time plus the 5 seconds for which a stopping pod goes on serving.
terminationGracePeriodSeconds: 40

# For the vendor's client: its configuration, certificates or a helper daemon.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# Containers that start before the signer and stop after it (Kubernetes 1.29 or newer).
sidecars: []

podAnnotations: {}
nodeSelector: {}
tolerations: []
