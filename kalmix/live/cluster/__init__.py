"""A bridge and workers on NATS JetStream."""
