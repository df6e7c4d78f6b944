global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules/*.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # The rules and the health dashboard find the service by this name.
  - job_name: firetower
    authorization:
      credentials_file: /secrets/metrics/FIRETOWER_METRICS_TOKEN
    static_configs:
      - targets: ["service:8370"]
