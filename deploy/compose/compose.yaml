# Two replicas on PostgreSQL, with Prometheus and Grafana, for trying things out. See docs/deployment.md.
name: aacp-signer

x-signer: &signer
  image: aacp-signer:softhsm
  # It is built here. A registry's image of that name would be someone else's.
  pull_policy: never
  environment:
    AACP_SIGNER_CONFIG: /srv/aacp/config/signer.toml
    SOFTHSM2_CONF: /srv/aacp/shared/softhsm2.conf
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *signer
  depends_on:
    setup: {condition: service_completed_successfully}
  # A refused PIN is remembered in the shared volume, so restarts cost the token no further tries.
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:7490/readyz', timeout=3)"]
    interval: 5s
    start_period: 30s

services:
  setup:
    <<: *signer
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: softhsm}
    entrypoint: [python, /srv/aacp/setup.py]
    network_mode: none
    depends_on:
      postgres: {condition: service_healthy}
    volumes:
      - ./setup.py:/srv/aacp/setup.py:ro
      - ./config:/srv/aacp/config:ro
      - shared:/srv/aacp/shared
      - anchor-1:/srv/aacp/anchor
      - client:/srv/aacp/client
      - postgres-socket:/run/postgresql

  signer-1:
    <<: *replica
    ports: ["127.0.0.1:7443:7443", "127.0.0.1:7480:7480"]
    volumes:
      - ./config:/srv/aacp/config:ro
      - shared:/srv/aacp/shared
      - anchor-1:/srv/aacp/anchor
      - postgres-socket:/run/postgresql

  signer-2:
    <<: *replica
    ports: ["127.0.0.1:7444:7443", "127.0.0.1:7481:7480"]
    volumes:
      - ./config:/srv/aacp/config:ro
      - shared:/srv/aacp/shared
      - anchor-2:/srv/aacp/anchor
      - postgres-socket:/run/postgresql

  postgres:
    image: postgres:17
    # Only containers that mount its socket can reach it, so there is no password to ship.
    network_mode: none
    environment: {POSTGRES_USER: aacp, POSTGRES_HOST_AUTH_METHOD: trust}
    restart: unless-stopped
    healthcheck:
      # Over TCP, because the temporary server that creates the database answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, aacp]
      interval: 2s
      start_period: 60s
    volumes:
      - postgres-data:/var/lib/postgresql/data
      - postgres-socket:/run/postgresql

  prometheus:
    image: prom/prometheus:v2.53.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus-data:/prometheus

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this host may look, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/aacp-signer.json
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/aacp-signer.yml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/aacp-signer.json:ro

volumes:
  shared:
  anchor-1:
  anchor-2:
  client:
  postgres-data:
  postgres-socket:
  prometheus-data:
