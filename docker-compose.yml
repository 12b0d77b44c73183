# PostgreSQL, and workers for the example app:
#
#   docker compose up --build --detach --wait --scale worker=4
#   docker compose exec worker reins workflow dispatch research_run --state '{"brief_id": 42}' --wait
name: reins

services:
  postgres:
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_DB: reins
      POSTGRES_USER: reins
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-reins}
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

  worker:
    build: .
    command: ["reins", "worker", "examples.research:app"]
    environment:
      REINS_DATABASE_URL: postgresql://reins@postgres:5432/reins
      # Outside the URL, where a password would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:-reins}
    depends_on:
      postgres:
        condition: service_healthy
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

volumes:
  postgres:
