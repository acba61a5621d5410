"""Beyond one process: Dask for recorded logs, and NATS JetStream for live feeds."""
