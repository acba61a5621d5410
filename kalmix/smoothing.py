"""`kalmix replay --smooth`: hold a replay's estimates back, and give the tracks' their later messages too."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kalmix.core import Engine
from kalmix.engine.estimates import Estimates
from kalmix.engine.tracking.report import STATUS, SURPRISE
from kalmix.engine.tracking.smoother import smooth
from kalmix.engine.tracking.spec import ENDED
from kalmix.engine.tracking.tracker import Tracker


class Smoother:
    """Made before the engine's first message. It holds every estimate in memory."""

    def __init__(self, engine: Engine) -> None:
        estimators = {name: pipeline.estimator for name, pipeline in engine.pipelines.items()}
        self._trackers = {
            name: (own, own.record_states()) for name, own in estimators.items() if isinstance(own, Tracker)
        }
        self._blocks: dict[str, list[Estimates]] = {}

    def write(self, blocks: Sequence[Estimates]) -> None:
        for block in filter(None, blocks):
            self._blocks.setdefault(block.pipeline, []).append(replace(block, numbers=block.numbers.copy()))

    def smoothed(self) -> list[Estimates]:
        found = []
        for name, blocks in self._blocks.items():
            numbers, keys, rows, seq = (
                np.concatenate([getattr(block, part) for block in blocks])
                for part in ("numbers", "keys", "rows", "seq")
            )
            if name in self._trackers:
                tracker, states = self._trackers[name]
                live = np.flatnonzero(numbers[:, STATUS] != ENDED)
                workshop, numbered = tracker.workshop(), np.unique(keys[live].astype(str), return_inverse=True)[1]
                figures = slice(SURPRISE + 1, int(workshop.book["width"]))  # the rest speak of the message, and stay
                numbers[live, figures] = smooth(workshop, np.concatenate(states)[live], numbered)[:, figures]
            found.append(Estimates(name, blocks[0].layout, numbers, keys, rows, seq))
        return found
