"""Estimates on their way out. Each stays here until the broker has confirmed it."""

from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import orjson

from kalmix.adapters.json_writer import JsonWriter
from kalmix.adapters.tables import Rejection
from kalmix.adapters.topics import as_level
from kalmix.config import Config
from kalmix.engine.estimates import Estimates
from kalmix.engine.estimator import Snapshot


class Publication(NamedTuple):
    seq: int  # 0 for what is not an estimate, and is not sent again after a crash
    topic: str
    payload: bytes
    interval: float = 0.0  # the least time between publications on its topic


_LONGEST_REPORT = 4096
_level = lru_cache(1 << 14)(as_level)


def publications(config: Config, writer: JsonWriter, blocks: Sequence[Estimates]) -> list[Publication]:
    found = []
    for block in blocks:
        if len(block):
            pipeline = config.pipelines[block.pipeline]
            template, interval = pipeline.template(block.pipeline), pipeline.publish_interval
            for seq, key, line in zip(block.seq.tolist(), block.keys.tolist(), writer.lines([block]), strict=True):
                found.append(Publication(seq, template.replace("{key}", _level(key)), line, interval))
    return sorted(found) if len(blocks) > 1 else found


def report(config: Config, rejection: Rejection) -> Publication:
    """Kept short: quoted whole, a message that the broker just allowed would be too large for it."""
    text = rejection.as_json()
    if len(text) > _LONGEST_REPORT:
        text = replace(rejection, detail=rejection.detail[:500], place=rejection.place[:500], message=None).as_json()
    return Publication(0, config.topics.rejects, text)


class Outbox:
    def __init__(self) -> None:
        self.waiting: deque[Publication] = deque()
        self.in_flight: dict[int, Publication] = {}  # by packet id
        self._held: dict[tuple[str, bytes], Publication] = {}  # each key's newest, until its interval is over
        self._quiet_until: dict[float, OrderedDict[tuple[str, bytes], float]] = {}  # by interval, soonest first

    def __len__(self) -> int:
        return len(self.waiting) + len(self.in_flight)

    def add(self, new: Sequence[Publication], now: float) -> None:
        for publication in new:
            if publication.interval:
                # Keys may share a topic, so the key is taken from the payload, where it comes just before `seq`.
                name = publication.topic, publication.payload.partition(b',"seq":')[0].partition(b',"pipeline":')[2]
                quiet = self._quiet_until.setdefault(publication.interval, OrderedDict())
                if name in quiet:
                    self._held[name] = publication
                    continue
                quiet[name] = now + publication.interval
            self.waiting.append(publication)

    def release(self, now: float) -> None:
        """Let through what has been held back for long enough."""
        due = []
        for quiet in self._quiet_until.values():
            while quiet and next(iter(quiet.values())) <= now:
                if held := self._held.pop(quiet.popitem(last=False)[0], None):
                    due.append(held)
        self.add(due, now)

    def requeue(self) -> None:
        """After a lost connection, what was in flight goes first."""
        self.waiting.extendleft(reversed(self.in_flight.values()))
        self.in_flight.clear()

    def unconfirmed(self) -> list[Publication]:
        return [p for part in (self.in_flight.values(), self.waiting, self._held.values()) for p in part if p.seq]

    def confirmed_through(self, newest: int) -> int:
        """The `seq` up to which nothing needs publishing again."""
        return min((publication.seq for publication in self.unconfirmed()), default=newest + 1) - 1

    def snapshot(self, coming: Sequence[Publication]) -> Snapshot:
        unsent = sorted([*self.unconfirmed(), *coming])
        rows = [(seq, topic, payload.decode(), interval) for seq, topic, payload, interval in unsent if seq]
        return {"outbox": np.frombuffer(orjson.dumps(rows), np.uint8)}


def stored_publications(snapshot: Snapshot) -> list[Publication]:
    rows = orjson.loads(snapshot["outbox"].tobytes())
    return [Publication(seq, topic, payload.encode(), interval) for seq, topic, payload, interval in rows]
