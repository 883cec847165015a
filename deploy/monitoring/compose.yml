# The profile `monitoring`: Prometheus with the alert rules, and Grafana with the dashboard.

services:
  monitoring-secrets:
    profiles: [monitoring]
    build: {context: ../.., target: service}
    entrypoint: [sh, /source/deploy/monitoring/make-secrets, /secrets]
    healthcheck: {disable: true}
    depends_on:
      bumpless: {condition: service_healthy}
    # Beside the service, so that it may use the admin key in /data/keys.json.
    network_mode: service:bumpless
    environment:
      BUMPLESS_ADMIN_KEY:
    volumes:
      - data:/data:ro
      - monitoring-secrets:/secrets

  # Not published: it has no sign-in. Grafana shows its data and its alerts.
  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    depends_on:
      monitoring-secrets: {condition: service_completed_successfully}
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - monitoring-secrets:/secrets:ro
      - prometheus:/prometheus

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    depends_on:
      monitoring-secrets: {condition: service_completed_successfully}
      prometheus: {condition: service_started}
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/bumpless/dashboard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports:
      - 127.0.0.1:${BUMPLESS_GRAFANA_PORT:-3000}:3000
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/bumpless.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/bumpless.yml:ro
      - ./grafana/dashboard.json:/etc/bumpless/dashboard.json:ro
      - monitoring-secrets:/secrets:ro
      - grafana:/var/lib/grafana

volumes:
  grafana:
  monitoring-secrets:
  prometheus:
