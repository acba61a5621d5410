"""What is remembered of one engine for the page. Its size is bounded, and no browser adds to it."""

import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Any

import numpy as np
import orjson

from kalmix.adapters.tables import Rejection
from kalmix.adapters.writers.json_writer import JsonWriter
from kalmix.core.engine import Engine
from kalmix.core.outcome import Outcome
from kalmix.core.pipeline import Pipeline
from kalmix.kinds import Detections
from kalmix.live.publications import Publication
from kalmix.view.describe import describe
from kalmix.view.health import MOST_REJECTIONS, Health

MOST_KEYS = 50_000
_HISTORY = _FRAME = 5000  # estimates: of each pipeline's past, and in one frame
_BATCHES, _MESSAGES, _DETECTIONS = 64, 32, 500


class Board:
    def __init__(self, engine: Engine) -> None:
        self._engine, self.health = engine, Health(engine, "arrival")
        self.serial = 1  # counts the batches taken
        self._latest: OrderedDict[tuple[str, str], tuple[int, bytes]] = OrderedDict()
        self._history: dict[str, deque[bytes]] = {name: deque(maxlen=_HISTORY) for name in engine.pipelines}
        self._detections: deque[tuple[int, str, Detections]] = deque(maxlen=_BATCHES)
        self._recall_beliefs()

    def _recall_beliefs(self) -> None:
        """After a restart a belief may wait days for a message. It is restated in a copy, which leaves no trace."""
        for name, pipeline in self._engine.pipelines.items():
            if pipeline.kind.restates and 0 < len(pipeline.keys) <= MOST_KEYS:
                copy = Pipeline(name, pipeline.config)
                copy.restore(pipeline.snapshot())
                block = copy.restate()
                block.seq = np.zeros(len(block), np.int64)
                self._note(name, block.keys.tolist(), JsonWriter().lines([block]))

    def _note(self, pipeline: str, keys: list[str], lines: list[bytes]) -> None:
        latest = self._latest
        for key, line in zip(keys, lines, strict=True):
            latest[name := (pipeline, key)] = self.serial, line
            latest.move_to_end(name)
        while len(latest) > MOST_KEYS:
            latest.popitem(last=False)
        self._history[pipeline].extend(lines)

    def take(self, outcome: Outcome, publications: Sequence[Publication], rejections: Sequence[Rejection]) -> None:
        self.serial += 1
        lines = {each.seq: each.payload for each in publications if each.subject == "estimate"}
        for block in outcome.estimates:
            self._note(block.pipeline, block.keys.tolist(), [lines[seq] for seq in block.seq.tolist()])
        for pipeline, _, messages in outcome.readings:
            self.health.hear(pipeline, messages)
            rows = np.flatnonzero(messages["reason"] == 0)[-_MESSAGES:]
            if found := pipeline.kind.detections(messages, rows, pipeline.keys.names):
                self._detections.append((self.serial, pipeline.name, found))
        for rejection in rejections[-MOST_REJECTIONS:]:
            self.health.reject(rejection)

    def estimate(self, pipeline: str, key: str) -> bytes | None:
        return self._latest.get((pipeline, key), (0, None))[1]

    def estimates(self, pipeline: str) -> list[orjson.Fragment]:
        return [orjson.Fragment(line) for (own, _), (_, line) in self._latest.items() if own == pipeline]

    def frame(self, since: int) -> dict[str, Any]:
        """The newest estimate of each key that has changed since a serial; from 0, some history too."""
        changed = takewhile(lambda each: each[0] > since, reversed(self._latest.values()))
        lines = [line for _, line in islice(changed, _FRAME)]
        lines += [] if since else [line for history in self._history.values() for line in history]
        detections: list[dict[str, Any]] = []
        for serial, name, found in reversed(self._detections):
            if serial <= since or len(detections) >= _DETECTIONS:
                break
            detections += [each | {"pipeline": name} for each in found(_DETECTIONS)]
        return {
            "pipelines": {name: describe(pipeline) for name, pipeline in self._engine.pipelines.items()},
            "health": self.health.figures(time.time()),
            "detections": detections,
            "estimates": list(map(orjson.Fragment, lines)),
        }
