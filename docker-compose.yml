# Ports are published on loopback only, because the broker takes anyone. See docs/operations.md to open it.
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
    build: .
    restart: unless-stopped
    stop_grace_period: 30s
    init: true # process 1 would ignore a stop that came while it compiled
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
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  broker:
  state:
  kernels:
