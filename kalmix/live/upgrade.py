"""What an earlier release stored beside the engine's state, in today's form."""

from importlib.metadata import version

import orjson

from kalmix.config import Config
from kalmix.core.stored import upgraded
from kalmix.engine.stream.estimator import Snapshot
from kalmix.live.outbox import as_columns
from kalmix.live.publications import Publication

RELEASE = version("kalmix")


def up_to_date(snapshot: Snapshot, config: Config) -> Snapshot:
    """A daemon's or a partition's snapshot of any format, given the config that it was taken under."""
    parts = dict(upgraded(snapshot, config))
    if "outbox" in parts:  # format 1: rows of JSON
        rows = orjson.loads(parts.pop("outbox").tobytes())
        parts |= as_columns([Publication(seq, topic, payload.encode(), *rest) for seq, topic, payload, *rest in rows])
    if "deliveries" in parts:  # format 1: a table and a pair, with no names
        table, counts = parts.pop("deliveries"), parts.pop("delivery_counts")
        parts |= {f"deliveries.{name}": table[:, at] for at, name in enumerate(("packet_id", "number", "digest"))}
        parts["deliveries.count"] = counts[0, ...]
    return parts
