# The profile `replicas`: three services behind nginx, with a Valkey and a Postgres of their own.

x-replica: &replica
  profiles: [replicas]
  build: {context: ../.., target: service}
  restart: unless-stopped
  init: true
  stop_grace_period: 15s
  depends_on:
    replicas-postgres: {condition: service_healthy}
    valkey: {condition: service_healthy}
  environment:
    BUMPLESS_DATABASE_URL: postgresql://bumpless@replicas-postgres/bumpless?passfile=/secrets/passfile
    BUMPLESS_MEMORY_URL: valkey://valkey
    BUMPLESS_ADMIN_KEY:  # needed at the first start
    BUMPLESS_RETENTION_DAYS:
    BUMPLESS_NOTIFY_URLS:
  networks: [default, shared]

services:
  balancer:
    profiles: [replicas]
    image: nginx:1.28
    restart: unless-stopped
    depends_on:
      replica-1: {condition: service_healthy}
      replica-2: {condition: service_healthy}
      replica-3: {condition: service_healthy}
    ports:
      - 127.0.0.1:${BUMPLESS_REPLICAS_PORT:-8080}:8000
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro

  # Each has a data folder of its own, which holds its records until they are shipped.
  replica-1:
    <<: *replica
    volumes: [replica-1:/data, ../../policies:/source/policies:ro, secrets:/secrets:ro]
  replica-2:
    <<: *replica
    volumes: [replica-2:/data, ../../policies:/source/policies:ro, secrets:/secrets:ro]
  replica-3:
    <<: *replica
    volumes: [replica-3:/data, ../../policies:/source/policies:ro, secrets:/secrets:ro]

  valkey:
    profiles: [replicas]
    image: valkey/valkey:8
    restart: unless-stopped
    # It keeps nothing on disk: the log has each device's last action.
    command: [valkey-server, --save, "", --maxmemory, 2gb, --maxmemory-policy, volatile-lru]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s
    networks: [shared]

  replicas-postgres:
    profiles: [replicas]
    image: postgres:17
    restart: unless-stopped
    depends_on:
      password: {condition: service_completed_successfully}
    environment:
      POSTGRES_USER: bumpless
      POSTGRES_PASSWORD_FILE: /secrets/password
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=bumpless]
      interval: 2s
      retries: 60
    volumes: [replicas-database:/var/lib/postgresql/data, secrets:/secrets:ro]
    networks: [shared]

networks:
  shared: {internal: true}  # Valkey carries keys and modes, so only the replicas may reach it

volumes:
  replica-1:
  replica-2:
  replica-3:
  replicas-database:
