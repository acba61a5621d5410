"""What is published for a batch's outcome, and where."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

import orjson

from kalmix.adapters.tables import Rejection
from kalmix.adapters.transport.topics import as_level
from kalmix.adapters.writers.json_writer import JsonWriter
from kalmix.core.engine import Engine
from kalmix.engine.stream.estimates import Estimates
from kalmix.engine.stream.reasons import Reason
from kalmix.live.home_assistant import discovery

_LONGEST_REPORT = 4096
_level = lru_cache(1 << 14)(as_level)


class Publication(NamedTuple):
    seq: int  # of the estimate that it is or comes with; 0 for a rejection, which is not sent again after a crash
    topic: str
    payload: bytes
    interval: float = 0.0  # the least time between publications on its topic
    retain: bool = False
    subject: str = "other"  # or "estimate", "event" or "rejection"
    batch: int = 0  # how many of its topic may share an array; 0 for a payload of its own


class Publisher:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._writer = engine, JsonWriter()
        self.announced: set[tuple[str, str]] = set()  # the pipelines and keys that Home Assistant has been told of

    def _lines(self, block: Estimates) -> Iterator[tuple[int, str, bytes]]:
        return zip(block.seq.tolist(), block.keys.tolist(), self._writer.lines([block]), strict=True)

    def publications(self, blocks: Sequence[Estimates]) -> list[Publication]:
        found = []
        for block in filter(None, blocks):
            name, pipeline = block.pipeline, self._engine.pipelines[block.pipeline]
            config = pipeline.config
            template, interval, shown = config.template(name), config.publish_interval, config.shown_at_home()
            batch = config.publish_batch or 0
            for seq, key, line in self._lines(block):
                topic = template.replace("{key}", _level(key))
                if shown and (name, key) not in self.announced:
                    self.announced.add((name, key))
                    entities = discovery(self._engine.config.topics, pipeline, key, topic)
                    found += [Publication(seq, *entity, retain=True) for entity in entities]
                # Retained for Home Assistant, which subscribes to a state only after it has read the discovery.
                found.append(Publication(seq, topic, line, interval, shown, "estimate", batch))
            for transmitter, template in config.command_templates(name).items():
                chosen = block.columns()[f"waveform.{transmitter}"]
                for seq, key, waveform in zip(block.seq.tolist(), block.keys.tolist(), chosen.tolist(), strict=True):
                    command = orjson.dumps({"seq": seq, "key": key, "waveform": waveform})
                    found.append(Publication(seq, template.replace("{key}", _level(key)), command))
            if block.events:
                template = config.event_template(name)
                for seq, key, line in self._lines(block.events):
                    found.append(Publication(seq, template.replace("{key}", _level(key)), line, subject="event"))
        return sorted(found, key=itemgetter(0))

    def report(self, rejection: Rejection) -> Publication:
        """Kept short: quoted whole, a message that the broker just allowed would be too large for it."""
        text = rejection.as_json()
        if len(text) > _LONGEST_REPORT:
            text = replace(
                rejection, detail=rejection.detail[:500], place=rejection.place[:500], message=None
            ).as_json()
        return Publication(0, self._engine.config.topics.rejects, text, subject="rejection")

    def summary(self, reason: Reason, left_out: int) -> Publication:
        """In place of the reports that were over the limit. It has their fields, so that one reader serves for both."""
        detail = f"too many to report one by one: {left_out:,} left out"
        record = {"reason": reason.label, "detail": detail, "source": "", "message": None, "left_out": left_out}
        return Publication(0, self._engine.config.topics.rejects, orjson.dumps(record), subject="rejection")
