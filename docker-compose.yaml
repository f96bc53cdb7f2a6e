# A control plane, Tenon's three services with simulated machines, Jaeger and a demonstration:
#   docker compose up
#   docker compose exec cluster kubectl get nodeclaims,nodes,pods
# Traces are at http://127.0.0.1:16686.
name: tenon

# The services share the cluster's network, so every call stays on loopback and needs no certificate.
x-service: &service
  network_mode: service:cluster
  depends_on:
    cluster: {condition: service_healthy, restart: true}
    jaeger: {condition: service_started}
  environment:
    LOG_FORMAT: text
    OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  read_only: true
  cap_drop: [ALL]
  restart: on-failure

services:
  # etcd, kube-apiserver, kube-scheduler, kube-controller-manager and the demonstration. The first run downloads them.
  cluster:
    build: {context: ., dockerfile: deploy/Dockerfile, args: {PROGRAM: tenon}}
    command: [up, --cluster-only, /home/nonroot]
    environment:
      KUBECONFIG: /home/nonroot/tenon.kubeconfig
      TENON_CACHE_DIR: /home/nonroot/cache
      PATH: /usr/local/bin:/home/nonroot/cache/kubernetes-1.34/bin
    volumes: [home:/home/nonroot]
    healthcheck:
      test: [CMD, kubectl, get, nodepools]
      start_period: 15m
      start_interval: 2s

  cluster-state:
    <<: *service
    build: {context: ., dockerfile: deploy/Dockerfile, args: {PROGRAM: tenon-cluster-state}}
    command:
      - --kubeconfig=/home/nonroot/tenon.kubeconfig
      - --listen=127.0.0.1:7400
      - --metrics-listen=127.0.0.1:8400
      - --provider=127.0.0.1:7402
    volumes: [home:/home/nonroot:ro]

  # It takes any free port, so that `--scale scheduler=3` works.
  scheduler:
    <<: *service
    build: {context: ., dockerfile: deploy/Dockerfile, args: {PROGRAM: tenon-scheduler}}
    command:
      - --listen=127.0.0.1:0
      - --metrics-listen=127.0.0.1:0
      - --cluster-state=127.0.0.1:7400
      - --provider=127.0.0.1:7402

  provider-kwok:
    <<: *service
    build: {context: ., dockerfile: deploy/Dockerfile, args: {PROGRAM: tenon-provider-kwok}}
    command:
      - --kubeconfig=/home/nonroot/tenon.kubeconfig
      - --listen=127.0.0.1:7402
      - --metrics-listen=127.0.0.1:8402
    volumes: [home:/home/nonroot:ro]

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    ports: [127.0.0.1:16686:16686]

volumes:
  home: {}
