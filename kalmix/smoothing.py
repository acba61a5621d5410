"""`kalmix replay --smooth`: hold a replay's estimates back, and give the tracks' their later messages too."""

import numpy as np

from kalmix.collected import Collected
from kalmix.core import Engine
from kalmix.engine.estimates import Estimates
from kalmix.engine.tracking.report import STATUS, SURPRISE
from kalmix.engine.tracking.smoother import smooth
from kalmix.engine.tracking.spec import ENDED
from kalmix.engine.tracking.tracker import Tracker


class Smoother(Collected):
    """Made before the engine's first message."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        estimators = {name: pipeline.estimator for name, pipeline in engine.pipelines.items()}
        self._trackers = {
            name: (own, own.record_states()) for name, own in estimators.items() if isinstance(own, Tracker)
        }

    def smoothed(self) -> list[Estimates]:
        blocks = self.whole()
        for block in (block for block in blocks if block.pipeline in self._trackers):
            tracker, states = self._trackers[block.pipeline]
            live = np.flatnonzero(block.numbers[:, STATUS] != ENDED)
            workshop, numbered = tracker.workshop(), np.unique(block.keys[live].astype(str), return_inverse=True)[1]
            figures = slice(SURPRISE + 1, int(workshop.book["width"]))  # the rest speak of the message, and stay
            block.numbers[live, figures] = smooth(workshop, np.concatenate(states)[live], numbered)[:, figures]
        return blocks
