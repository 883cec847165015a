global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: bumpless
    authorization: {credentials_file: /secrets/prometheus-key}
    static_configs:
      - targets: [bumpless:8000]  # with replicas, list each one: a balancer would mix up their counters
