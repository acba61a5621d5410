"""The format of a snapshot, and the way up to it from each earlier one. docs/stored-state.md lists its fields."""

from kalmix.config import Config
from kalmix.engine.estimator import Snapshot

FORMAT = 2


def upgraded(snapshot: Snapshot, config: Config) -> Snapshot:
    """In today's format, given the config that it was taken under. What is not the engine's passes through."""
    return snapshot
