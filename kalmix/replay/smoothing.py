"""`kalmix replay --smooth`: hold a replay's estimates back, and give the tracks' their later messages too."""

import numpy as np

from kalmix.core.engine import Engine
from kalmix.engine.stream.estimates import Estimates
from kalmix.engine.tracking.report import STATUS, SURPRISE
from kalmix.engine.tracking.smoother import smooth
from kalmix.engine.tracking.spec import ENDED
from kalmix.engine.tracking.tracker import Tracker
from kalmix.replay.collected import Collected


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
            workspace, numbered = tracker.workspace(), np.unique(block.keys[live].astype(str), return_inverse=True)[1]
            figures = slice(SURPRISE + 1, int(workspace.table["width"]))  # the rest speak of the message, and stay
            block.numbers[live, figures] = smooth(workspace, np.concatenate(states)[live], numbered)[:, figures]
        return blocks
