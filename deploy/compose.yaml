# deploy/make-secrets.sh && docker compose -f deploy/compose.yaml up --build
# The console is at http://localhost:8080, and traces are at http://localhost:16686.
name: hookrunner

x-nats: &nats
  image: nats:2.15.1-alpine
  command: [nats-server, --config, /etc/nats/nats.conf]
  restart: unless-stopped
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz?js-enabled-only=true"]
    interval: 5s
    retries: 24

x-nats-environment: &nats-environment
  NATS_SERVICE_PASSWORD: ${NATS_SERVICE_PASSWORD:?run deploy/make-secrets.sh}
  NATS_PUBLISHER_PASSWORD: ${NATS_PUBLISHER_PASSWORD:?run deploy/make-secrets.sh}
  NATS_READER_PASSWORD: ${NATS_READER_PASSWORD:?run deploy/make-secrets.sh}
  NATS_ROUTE_PASSWORD: ${NATS_ROUTE_PASSWORD:?run deploy/make-secrets.sh}
  NATS_ROUTES: >-
    ["nats://route:${NATS_ROUTE_PASSWORD}@nats-1:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-2:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-3:6222"]

x-hookrunner: &hookrunner
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 75s # longer than a drain
  depends_on:
    nats-1: {condition: service_healthy}
    nats-2: {condition: service_healthy}
    nats-3: {condition: service_healthy}

x-hookrunner-environment: &hookrunner-environment
  HOOKRUNNER_NATS_URL: >-
    nats://hookrunner:${NATS_SERVICE_PASSWORD}@nats-1:4222,
    nats://hookrunner:${NATS_SERVICE_PASSWORD}@nats-2:4222,
    nats://hookrunner:${NATS_SERVICE_PASSWORD}@nats-3:4222
  HOOKRUNNER_SECRET_KEYS: ${HOOKRUNNER_SECRET_KEYS:?run deploy/make-secrets.sh}
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318

services:
  api:
    <<: *hookrunner
    environment:
      <<: *hookrunner-environment
      HOOKRUNNER_ROLE: api
      HOOKRUNNER_OPERATOR_TOKEN: ${HOOKRUNNER_OPERATOR_TOKEN:?run deploy/make-secrets.sh}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["api:/data"]

  worker:
    <<: *hookrunner
    environment:
      <<: *hookrunner-environment
      HOOKRUNNER_ROLE: worker
      HOOKRUNNER_WORKERS: "1"
    deploy: {replicas: 2}

  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-1}
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats-1:/data"]

  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-2}
    ports: ["127.0.0.1:4223:4222"]
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats-2:/data"]

  nats-3:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-3}
    ports: ["127.0.0.1:4224:4222"]
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats-3:/data"]

  collector:
    image: otel/opentelemetry-collector:0.135.0
    restart: unless-stopped
    volumes: ["./collector.yaml:/etc/otelcol/config.yaml:ro"]

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

volumes:
  api:
  nats-1:
  nats-2:
  nats-3:
