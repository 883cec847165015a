name: bumpless

include:
  - deploy/monitoring/compose.yml
  - deploy/replicas/compose.yml

services:
  password:
    build: {context: ., target: service}
    entrypoint: [sh, /source/deploy/make-database-password, /secrets]
    healthcheck: {disable: true}
    volumes:
      - secrets:/secrets

  postgres:
    image: postgres:17
    restart: unless-stopped
    depends_on:
      password: {condition: service_completed_successfully}
    environment:
      POSTGRES_USER: bumpless
      POSTGRES_PASSWORD_FILE: /secrets/password
    healthcheck:
      # Over TCP: while it sets itself up, Postgres already answers on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=bumpless]
      interval: 2s
      retries: 60
    volumes:
      - database:/var/lib/postgresql/data
      - secrets:/secrets:ro

  bumpless:
    build: {context: ., target: service}
    restart: unless-stopped
    init: true
    stop_grace_period: 15s
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      BUMPLESS_DATABASE_URL: postgresql://bumpless@postgres/bumpless?passfile=/secrets/passfile
      # Passed on where they are set. With no admin key, the first start makes keys in /data/keys.json.
      BUMPLESS_ADMIN_KEY:
      BUMPLESS_RETENTION_DAYS:
      BUMPLESS_NOTIFY_URLS:
    ports:
      # A published port bypasses the host's firewall, so it is local until you decide otherwise.
      - 127.0.0.1:${BUMPLESS_PORT:-8000}:8000
    volumes:
      - ./policies:/source/policies:ro
      - data:/data
      - runs:/runs:ro
      - secrets:/secrets:ro

  connector:
    profiles: [connect]
    build: {context: ., target: connector}
    restart: unless-stopped
    init: true
    stop_grace_period: 15s  # to hand control back
    depends_on:
      bumpless: {condition: service_started}
    environment:
      BUMPLESS_URL: http://bumpless:8000
    env_file:
      # BUMPLESS_KEY, and the passwords that connect.yaml names.
      - {path: ./connect/secrets.env, required: false}
    volumes:
      - ./connect:/connect:ro

  trainer:
    profiles: [train]
    build: {context: ., target: trainer}
    init: true
    volumes:
      - ./policies:/source/policies:ro
      - runs:/runs

volumes:
  data:
  database:
  runs:
  secrets:
