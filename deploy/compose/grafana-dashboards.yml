apiVersion: 1
providers:
  - {name: aacp-signer, type: file, options: {path: /etc/grafana/dashboards}}
