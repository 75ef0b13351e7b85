# A whole fleet on one machine. Copy .env.example to .env first; see docs/reference/fleet.md.
name: stackqual

x-stackqual: &stackqual
  image: stackqual
  pull_policy: never # `migrate` builds it.
  init: true # Reaps what git and the gates leave behind.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: &logging
    driver: local # It rotates.

# A variable with no value is passed on from .env, if it is set there.
x-stores: &stores
  STACKQUAL_DATABASE_URL: postgresql://stackqual:${POSTGRES_PASSWORD:?make one with `openssl rand -hex 32` and put it in .env}@postgres:5432/stackqual
  STACKQUAL_BROKER_URL: redis://:${REDIS_PASSWORD:?make one with `openssl rand -hex 32` and put it in .env}@redis:6379/0
  STACKQUAL_BLOB_URL: /var/lib/stackqual-blobs
  STACKQUAL_LEASE_SECONDS:
  STACKQUAL_LOG_FORMAT:

# Web and scheduler hold GitHub's secrets and the mirrors, and run no repository's command.
x-service: &service
  <<: *stackqual
  environment:
    <<: *stores
    STACKQUAL_PUBLIC_URL: ${STACKQUAL_PUBLIC_URL:?put the address that people will open in .env, such as https://stackqual.example.com}
    STACKQUAL_WEBHOOK_SECRET: ${STACKQUAL_WEBHOOK_SECRET:?make one with `openssl rand -hex 32` and put it in .env and in the GitHub App's settings}
    STACKQUAL_GITHUB_APP_ID: ${STACKQUAL_GITHUB_APP_ID:?create a GitHub App as docs/reference/fleet.md says and put its App ID in .env}
    STACKQUAL_GITHUB_CLIENT_ID: ${STACKQUAL_GITHUB_CLIENT_ID:?copy the Client ID from the GitHub App's settings to .env}
    STACKQUAL_GITHUB_CLIENT_SECRET: ${STACKQUAL_GITHUB_CLIENT_SECRET:?generate a client secret in the GitHub App's settings and put it in .env}
    STACKQUAL_GITHUB_PRIVATE_KEY_FILE: /run/secrets/github-app-key
    STACKQUAL_GITHUB_URL:
    STACKQUAL_GITHUB_API_URL:
    STACKQUAL_BOTS:
    STACKQUAL_POLL_SECONDS:
    STACKQUAL_REQUALIFY_SECONDS:
    STACKQUAL_RETENTION_DAYS:
    STACKQUAL_WORKER_WAIT_SECONDS:
  secrets: [github-app-key]
  volumes:
    - home:/var/lib/stackqual
    - blobs:/var/lib/stackqual-blobs
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }
  stop_grace_period: 30s

x-checked: &checked
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

x-alive: &alive
  <<: *checked
  test: [CMD-SHELL, "find /tmp/alive -mmin -1 | grep -q ."]

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: stackqual
      POSTGRES_DB: stackqual
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with `openssl rand -hex 32` and put it in .env}
    command: [postgres, -c, max_connections=300]
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256mb
    healthcheck:
      <<: *checked
      # Over TCP: the server that the image starts to make the database has only a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=stackqual]
    restart: unless-stopped
    stop_grace_period: 1m
    logging: *logging

  redis:
    image: redis:7
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?make one with `openssl rand -hex 32` and put it in .env}
    command:
      - redis-server
      - --dir
      - /data
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?make one with `openssl rand -hex 32` and put it in .env}
    volumes: ["redis:/data"]
    healthcheck:
      <<: *checked
      test: [CMD-SHELL, "redis-cli -h 127.0.0.1 -p 6379 ping | grep -qx PONG"]
    restart: unless-stopped
    logging: *logging

  migrate:
    <<: *stackqual
    build: .
    command: [stackqual, migrate, --worker-role, stackqual_worker]
    environment:
      <<: *stores
      STACKQUAL_WORKER_PASSWORD: ${STACKQUAL_WORKER_PASSWORD:?make one with `openssl rand -hex 32` and put it in .env}
    depends_on:
      postgres: { condition: service_healthy }
    restart: "no"

  web:
    <<: *service
    command: [stackqual, serve, --host, 0.0.0.0, --port, "8000"]
    ports: ["${WEB_ADDRESS:-127.0.0.1:8000}:8000"] # For a proxy that ends TLS.
    healthcheck:
      <<: *checked
      test:
        - CMD
        - python
        - -c
        - |
          from http.client import HTTPConnection
          web = HTTPConnection("127.0.0.1:8000")
          web.request("GET", "/readyz")
          answer = web.getresponse()
          print(answer.read().decode())
          raise SystemExit(answer.status != 200)

  scheduler:
    <<: *service
    command: [stackqual, scheduler, --alive-file, /tmp/alive]
    healthcheck: *alive

  # A token can be made only once the database is up. This keeps the worker's in its home,
  # which no sandbox shows, and makes another if the file is gone or the token does not work.
  worker-token:
    <<: *stackqual
    command:
      - sh
      - -ec
      - |
        cd /var/lib/stackqual
        tokens=$$(stackqual token list --json)
        active='"compose-worker"[^}]*"state": *"active"'
        if echo "$$tokens" | grep -q '"compose-worker"'; then
          if test -s token && echo $$tokens | grep -q "$$active"; then exit 0; fi
          stackqual token revoke compose-worker
        fi
        umask 077
        stackqual token create compose-worker --role worker > token
    environment: *stores
    volumes: ["worker:/var/lib/stackqual"]
    depends_on:
      migrate: { condition: service_completed_successfully }
    restart: "no"

  worker:
    <<: *stackqual
    hostname: compose-worker # Results name it, and a container's own changes.
    command:
      - sh
      - -ec
      - |
        STACKQUAL_TOKEN=$$(cat /var/lib/stackqual/token)
        export STACKQUAL_TOKEN
        exec stackqual worker --alive-file /tmp/alive
    environment:
      <<: *stores
      STACKQUAL_DATABASE_URL: postgresql://stackqual_worker:${STACKQUAL_WORKER_PASSWORD:?make one with `openssl rand -hex 32` and put it in .env}@postgres:5432/stackqual
      STACKQUAL_URL: http://web:8000
      # Without a sandbox, a pull's code could read the database's password.
      STACKQUAL_SANDBOX: ${STACKQUAL_SANDBOX:-required}
      STACKQUAL_SANDBOX_PATHS:
      STACKQUAL_SANDBOX_DEVICES:
      STACKQUAL_DRAIN_SECONDS: ${STACKQUAL_DRAIN_SECONDS:-60}
      STACKQUAL_FINGERPRINT:
      STACKQUAL_LABELS:
      STACKQUAL_SLOTS:
      STACKQUAL_PASS_ENV:
      STACKQUAL_WORK_TREES:
    volumes:
      - worker:/var/lib/stackqual
      - blobs:/var/lib/stackqual-blobs
    # Docker's default profiles forbid the namespaces and the new /proc that bubblewrap makes.
    security_opt:
      - no-new-privileges:true
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined
    depends_on:
      worker-token: { condition: service_completed_successfully }
      web: { condition: service_healthy }
    healthcheck: *alive
    # The parts add up: the drain, and time to hand back the jobs that outlast it.
    stop_grace_period: ${STACKQUAL_DRAIN_SECONDS:-60}s30s

secrets:
  github-app-key:
    file: ${STACKQUAL_GITHUB_PRIVATE_KEY_FILE:?generate a private key in the GitHub App's settings and put its path in .env}

volumes:
  postgres:
  redis:
  home:
  blobs:
  worker:
