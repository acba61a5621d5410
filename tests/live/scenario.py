"""A seeded stream for a tracker and a counter, and what an engine that is never interrupted makes of it."""

import random
from pathlib import Path

import orjson

from kalmix import Engine
from kalmix.adapters.tables import Batch, Records
from kalmix.adapters.writers.json_writer import JsonWriter

# No track falls silent, so the estimates do not depend on when the clock ticks.
CONFIG = (Path(__file__).parents[2] / "configs" / "multistatic.toml").read_text().replace(
    "outliers =", "coast_after = 1e6\nend_after = 2e6\noutliers ="
) + '\n[pipelines.coin]\nkind = "proportion"\n'

_READING = {"r1": 3426.8, "d1": 44.6, "r2": 1201.7, "d2": 36.9, "r3": 11345.0, "d3": 180.7}


def stream(count, seed, ids=0.5, alike=True):
    """(topic, payload) pairs. Some are late; some have a `message_id`, and of those some are sent twice."""
    chance, messages = random.Random(seed), []
    while len(messages) < count:
        number = len(messages)
        if chance.random() < 0.5:
            topic = f"kalmix/in/main/t{chance.randrange(50)}"
            record = {name: round(value + chance.gauss(0, 2), 2) for name, value in _READING.items()}
            record["time"] = round(number / 1000 - chance.random(), 4)
        else:
            topic, record = "kalmix/in/coin/c", {"time": 1 if alike else number, "value": chance.random() < 0.9}
        if chance.random() < ids:
            record["message_id"] = number
        messages += [(topic, orjson.dumps(record))] * (2 if "message_id" in record and chance.random() < 0.05 else 1)
    return messages[:count]


def uninterrupted(config, messages):
    """The engine after these messages, and its estimates."""
    engine = Engine(config)
    batch = Batch(Records([orjson.loads(payload) for _, payload in messages]), topics=[topic for topic, _ in messages])
    return engine, JsonWriter().lines(engine.process(batch).estimates)


class Heard(dict):
    """Estimates by `seq`."""

    def __init__(self):
        self.conflicts, self.events = [], {}

    def add(self, payload):
        record = orjson.loads(payload)  # an event has the `seq` of the estimate that caused it
        if (self.events if "event" in record else self).setdefault(record["seq"], payload) != payload:
            self.conflicts.append(payload)

    def lines(self):
        assert not self.conflicts, "one seq carried two different estimates"
        return [self[seq] for seq in sorted(self)]
