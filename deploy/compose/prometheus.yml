global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: aacp-signer
    static_configs:
      - targets: ["signer-1:7490", "signer-2:7490"]
