# docker compose up --detach --scale api=4
# docs/operations.md lists the variables and the profiles.

x-kept: &kept
  restart: unless-stopped
  logging:
    options: { max-size: 20m, max-file: "3" }

# Each service tags its own image, since two builds of one tag can collide. The images share their layers.
x-srgrad: &srgrad
  image: ${SRGRAD_IMAGE:-srgrad}
  build:
    context: .
    dockerfile: docker/Dockerfile
    args:
      PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.11-slim-bookworm}
  cap_drop: [ALL]

services:
  proxy:
    <<: *kept
    image: ${HAPROXY_IMAGE:-haproxy:3.0}
    command: [haproxy, -W, -db, -f, /usr/local/etc/haproxy/haproxy.cfg]
    stop_signal: SIGTERM
    environment:
      SRGRAD_API_KEY: ${SRGRAD_API_KEY:-}
      SRGRAD_TLS_CERT: ${SRGRAD_TLS_CERT:-}
    volumes:
      - ./docker/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
      - ${SRGRAD_TLS_CERT:-/dev/null}:/tls/cert.pem:ro
      - ${SRGRAD_TLS_KEY:-/dev/null}:/tls/cert.pem.key:ro
    ports: ["${SRGRAD_PUBLISH:-127.0.0.1:8000}:8000"]
    depends_on: [api]

  api:
    <<: [*kept, *srgrad]
    deploy: { replicas: 2 }
    stop_grace_period: 20s
    # Those without a value are passed on from the shell or from .env, if they are set there.
    environment: &settings
      SRGRAD_REDIS_URL: redis://redis:6379
      SRGRAD_WORKERS: ${SRGRAD_WORKERS:-2}
      SRGRAD_THREADS:
      SRGRAD_API_KEY:
      SRGRAD_OPEN:
      SRGRAD_PUBLISHED_AT: ${SRGRAD_PUBLISH:-127.0.0.1:8000}
      SRGRAD_ALLOWED_HOSTS: proxy,api,gpu,${SRGRAD_ALLOWED_HOSTS:-}
      SRGRAD_ALLOWED_ORIGINS:
      SRGRAD_REQUEST_MEMORY_BYTES:
      SRGRAD_DASK_SCHEDULER:
      SRGRAD_TIMEOUT:
      SRGRAD_LOG_LEVEL:
    volumes: ["data:/data"]
    networks: [default, store, cluster]
    depends_on: [redis]

  # A replica with the machine's NVIDIA GPUs. It has its own port, since the proxy does not read bodies.
  gpu:
    <<: [*kept, *srgrad]
    profiles: [gpu]
    image: ${SRGRAD_IMAGE:-srgrad}-cuda
    build:
      context: .
      dockerfile: docker/Dockerfile
      args:
        PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.11-slim-bookworm}
        EXTRA: cuda
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu, compute] }]
    stop_grace_period: 20s
    environment:
      <<: *settings
      SRGRAD_PUBLISHED_AT: ${SRGRAD_GPU_PUBLISH:-127.0.0.1:8001}
      SRGRAD_GPU: cuda
      SRGRAD_GPU_CACHE_BYTES:
    ports: ["${SRGRAD_GPU_PUBLISH:-127.0.0.1:8001}:8000"]
    volumes: ["data:/data"]
    networks: [default, store, cluster]
    depends_on: [redis]

  redis:
    <<: *kept
    image: ${REDIS_IMAGE:-redis:7.4}
    # Each write is on disk before it is acknowledged. Only trees have a TTL, so only they are evicted.
    command: >
      redis-server --dir /data --appendonly yes --appendfsync always --save "" --protected-mode no
      --maxmemory ${REDIS_MAXMEMORY:-1gb} --maxmemory-policy volatile-lru
    healthcheck:
      test: [CMD, redis-cli, ping]
    volumes: ["redis:/data"]
    networks: [store]

  prometheus:
    <<: *kept
    profiles: [metrics]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    entrypoint: [sh, -c]
    command:
      - >
        echo "$${SRGRAD_API_KEY:-none}" > /tmp/api-key &&
        exec prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
        --web.external-url=/prometheus/
    environment:
      SRGRAD_API_KEY:
    volumes: ["./docker/prometheus.yml:/etc/prometheus/prometheus.yml:ro", "prometheus:/prometheus"]

  loadtest:
    <<: *srgrad
    profiles: [load]
    image: ${SRGRAD_IMAGE:-srgrad}-loadtest
    entrypoint: [srgrad, loadtest, --url, "http://proxy:8080", --report, /reports]
    command: [--optimizers, "200", --duration, "60"]
    healthcheck: { disable: true }
    environment:
      SRGRAD_API_KEY:
    volumes: ["reports:/reports"]

  # Dask runs whatever it is sent, so only the replicas can reach its network.
  scheduler:
    <<: [*kept, *srgrad]
    profiles: [cluster]
    image: ${SRGRAD_IMAGE:-srgrad}-scheduler
    command:
      [dask, scheduler, --host, scheduler, --port, "8786", --no-dashboard, --preload, srgrad_service.cluster.scheduler]
    healthcheck: { disable: true }
    networks: [cluster]

  worker:
    <<: [*kept, *srgrad]
    profiles: [cluster]
    image: ${SRGRAD_IMAGE:-srgrad}-worker
    deploy: { replicas: 2 }
    # Dask would count mapped columns against its memory limit, though the system can drop them at will.
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, "0", --no-dashboard]
    healthcheck: { disable: true }
    volumes: ["data:/data:ro"]
    networks: [cluster]
    depends_on: [scheduler]

networks:
  store: { internal: true }
  cluster: { internal: true }

volumes:
  data:
  redis:
  prometheus:
  reports:
