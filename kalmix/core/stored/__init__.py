"""The format of a snapshot, and the way up to it from each earlier one. docs/stored-state.md lists its fields."""

from kalmix.config import Config
from kalmix.engine.stream.estimator import Snapshot
from kalmix.errors import KalmixError

FORMAT = 2


def upgraded(snapshot: Snapshot, config: Config) -> Snapshot:
    """In today's format, given the config that it was taken under. What is not the engine's passes through."""
    found = int(snapshot["format"]) if "format" in snapshot else 1
    if found > FORMAT:
        raise KalmixError(f"the snapshot has format {found}, and this Kalmix reads {FORMAT}; upgrade Kalmix")
    if found == 1:
        from kalmix.core.stored import format_1

        return format_1.to_format_2(dict(snapshot), config)
    return snapshot
