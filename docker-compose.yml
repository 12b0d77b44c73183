# PostgreSQL, workers for the example app, and the dashboard:
#
#   docker compose up --build --detach --wait --scale worker=4
#   docker compose exec worker reins workflow dispatch research_run --state '{"brief_id": 42}' --wait
#
# The dashboard is then at http://localhost:8000. Sign in with $REINS_TOKEN, or else "reins".
# Change both that and the database's password before publishing a port beyond loopback.
name: reins

services:
  postgres:
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_DB: reins
      POSTGRES_USER: reins
      POSTGRES_PASSWORD: &password ${POSTGRES_PASSWORD:-reins}
    ports:
      - "127.0.0.1:${POSTGRES_PORT:-5432}:5432"
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image's temporary set-up server already answers on the socket.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "reins"]
      interval: 2s
      timeout: 5s
      retries: 30
    restart: unless-stopped

  # The image reads the password only while its volume is empty, so this sets it at every `up`.
  password:
    image: postgres:17
    user: postgres
    # The image trusts connections from its own loopback, so the old password is not needed.
    network_mode: service:postgres
    environment:
      PGHOST: 127.0.0.1
      PGUSER: reins
      NEW_PASSWORD: *password
    command:
      - sh
      - -c
      - |
        psql --set ON_ERROR_STOP=1 <<'END'
        \getenv password NEW_PASSWORD
        ALTER ROLE CURRENT_USER PASSWORD :'password';
        END
    depends_on:
      postgres:
        condition: service_healthy

  worker:
    build: .
    command: ["reins", "worker", "examples.research:app"]
    environment: &database
      REINS_DATABASE_URL: postgresql://reins@postgres:5432/reins
      # Outside the URL, where a password would need escaping.
      PGPASSWORD: *password
    depends_on: &database_is_ready
      postgres:
        condition: service_healthy
      password:
        condition: service_completed_successfully
    deploy:
      replicas: 2
    healthcheck:
      test: ["CMD", "reins", "workflow", "list", "--limit", "1"]
      interval: 15s
      timeout: 10s
      retries: 3
      start_period: 30s
    init: true
    # Docker's default of ten seconds would kill handlers that a draining worker is waiting for.
    stop_grace_period: 60s
    restart: unless-stopped

  web:
    build: .
    # A container's published port arrives from outside its loopback, hence the token.
    command: ["reins", "serve", "--host", "0.0.0.0", "--allow-host", "web"]
    environment:
      <<: *database
      REINS_TOKEN: ${REINS_TOKEN:-reins}
      REINS_READ_TOKEN: ${REINS_READ_TOKEN:-}
    ports:
      - "127.0.0.1:${REINS_PORT:-8000}:8000"
    depends_on: *database_is_ready
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 15s
      timeout: 10s
      retries: 3
      start_period: 30s
    init: true
    restart: unless-stopped

volumes:
  postgres:
