# Ports are published on loopback only, because the broker takes anyone. See docs/operations.md to open it.
x-kalmix: &kalmix
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  init: true # process 1 would ignore a stop that came while it compiled
  read_only: true
  tmpfs:
    - /tmp
  cap_drop:
    - ALL
  security_opt:
    - no-new-privileges:true

x-scaled: &scaled
  <<: *kalmix
  profiles: [cluster]
  depends_on: [mosquitto, nats1, nats2, nats3]
  environment:
    KALMIX_BROKER: mqtt://mosquitto:1883
    KALMIX_NATS: nats://nats1:4222,nats://nats2:4222,nats://nats3:4222
  volumes:
    - ${KALMIX_CONFIG:-./configs/quickstart.toml}:/etc/kalmix/config.toml:ro
    - kernels:/var/cache/kalmix
  healthcheck:
    disable: true # these serve no HTTP

x-nats: &nats
  image: nats:2.10
  profiles: [cluster]
  restart: unless-stopped

services:
  mosquitto:
    image: eclipse-mosquitto:2.0
    restart: unless-stopped
    stop_grace_period: 30s # it saves its queues as it stops
    ports:
      - "127.0.0.1:1883:1883"
    volumes:
      - ./deploy/mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - broker:/mosquitto/data

  kalmix:
    <<: *kalmix
    depends_on:
      - mosquitto
    environment:
      KALMIX_BROKER: mqtt://mosquitto:1883
      KALMIX_TOKEN: ${KALMIX_TOKEN:-}
    ports:
      - "127.0.0.1:9641:9641"
    volumes:
      - ${KALMIX_CONFIG:-./configs/quickstart.toml}:/etc/kalmix/config.toml:ro
      - state:/var/lib/kalmix
      - kernels:/var/cache/kalmix

  # In place of the daemon: docker compose --profile cluster up bridge worker
  bridge:
    <<: *scaled
    command: [bridge, /etc/kalmix/config.toml]

  worker:
    <<: *scaled
    command: [work, /etc/kalmix/config.toml]
    deploy:
      replicas: 2

  nats1:
    <<: *nats
    command: [--config, /etc/nats/cluster.conf, --name, nats1]
    volumes:
      - ./deploy/nats.conf:/etc/nats/cluster.conf:ro
      - nats1:/data

  nats2:
    <<: *nats
    command: [--config, /etc/nats/cluster.conf, --name, nats2]
    volumes:
      - ./deploy/nats.conf:/etc/nats/cluster.conf:ro
      - nats2:/data

  nats3:
    <<: *nats
    command: [--config, /etc/nats/cluster.conf, --name, nats3]
    volumes:
      - ./deploy/nats.conf:/etc/nats/cluster.conf:ro
      - nats3:/data

volumes:
  broker:
  state:
  kernels:
  nats1:
  nats2:
  nats3:
