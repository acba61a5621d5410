"""Small builders that the tests share."""

from pathlib import Path

import numpy as np

from kalmix import Engine
from kalmix.adapters.tables import Batch, Records
from kalmix.adapters.writers.json_writer import JsonWriter

ROOT = Path(__file__).parents[1]
GPS = {"model": "position", "sigma": {"x": 10.0, "y": 10.0}}


def engine(**pipeline):
    return Engine({"pipelines": {"main": pipeline}})


def tracker(sensors=None, **settings):
    return engine(kind="track", sensors=sensors or {"gps": GPS}, **settings)


def feed_all(subject, messages):
    return [estimate for message in messages for estimate in subject.feed(message)]


def in_batches(subject, messages, size):
    """The published bytes."""
    writer = JsonWriter()
    batches = (Batch(Records(messages[at : at + size])) for at in range(0, len(messages), size))
    return b"".join(bytes(writer.text(subject.process(batch).estimates)) for batch in batches)


def state(estimate):
    return np.array([estimate[name] for name in ("x", "y", "z", "vx", "vy", "vz") if name in estimate])


def without_seq(estimate):
    return {name: value for name, value in estimate.items() if name != "seq"}
