"""Which pipelines a message is for."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from kalmix.adapters.tables import Batch, Indexes
from kalmix.adapters.transport.topics import as_key, match
from kalmix.core.pipeline import Address, Pipeline
from kalmix.engine.stream.inbox import ANY_SENSOR
from kalmix.intake.cells import as_text


def _address(pipeline: Pipeline, topic: str) -> Address | None:
    own = {
        index: rest
        for index, sensor in enumerate(pipeline.config.sensors.values())
        for pattern in sensor.subscribe
        if (rest := match(pattern, topic)) is not None
    }
    if own:  # sensors that share a topic are told apart by their fields
        index, rest = next(iter(own.items()))
        return index if len(own) == 1 else ANY_SENSOR, as_key(rest)
    for pattern in pipeline.config.filters(pipeline.name):
        if (rest := match(pattern, topic)) is not None:
            return ANY_SENSOR, as_key(rest)
    return None


class Router:
    def __init__(self, pipelines: Sequence[Pipeline]) -> None:
        self.pipelines = pipelines
        self._addresses = lru_cache(1 << 14)(lambda topic: [_address(pipeline, topic) for pipeline in pipelines])

    def subscribes_to(self, topic: str) -> bool:
        return any(self._addresses(topic))

    def route(self, batch: Batch) -> Iterator[tuple[Pipeline, Indexes | None, list[Address] | None]]:
        """Each pipeline with its rows (None for all): by topic, else by the `pipeline` field, else every one."""
        if batch.topics is not None:
            by_pipeline = zip(*map(self._addresses, batch.topics), strict=True)
            for pipeline, found in zip(self.pipelines, by_pipeline, strict=False):
                addresses = [address for address in found if address]
                if len(addresses) == len(found):
                    yield pipeline, None, addresses
                elif addresses:
                    yield pipeline, np.flatnonzero([address is not None for address in found]), addresses
        elif len(self.pipelines) > 1 and (cells := batch.table.column("pipeline")) is not None:
            names = np.array([as_text(cell) for cell in cells], object)
            for pipeline in self.pipelines:
                if len(rows := np.flatnonzero((names == pipeline.name) | (names == ""))):
                    yield pipeline, rows, None
        else:
            for pipeline in self.pipelines:
                yield pipeline, None, None
