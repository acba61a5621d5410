"""A tracker's estimates through the smoother, a chunk at a time."""

from typing import Any

import numpy as np

from kalmix.engine.stream.estimates import Estimates
from kalmix.engine.tracking.report import SURPRISE, association_columns
from kalmix.engine.tracking.smoother import smooth
from kalmix.engine.tracking.tracker import Tracker
from kalmix.engine.tracking.workspace import States
from kalmix.kinds import Smoothing


class TrackSmoothing(Smoothing):
    """Between chunks it holds only the tracks that are alive there, so no more than the tracker did."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._states = tracker, tracker.record_states()
        self._alive: set[Any] = set()
        self._carried: dict[Any, bytes] = {}  # by key, the earliest state that has been smoothed

    def record(self, block: Estimates) -> tuple[States, set[Any]]:
        """The states, and the keys whose tracks began in an earlier chunk."""
        states = np.concatenate(self._states)
        self._states.clear()
        ended = dict(zip(block.keys.tolist(), block.ended().tolist(), strict=True))
        older = self._alive & ended.keys()
        self._alive -= older
        self._alive.update(key for key, has_ended in ended.items() if not has_ended)
        return states, older

    def smooth(self, block: Estimates, recorded: tuple[States, set[Any]]) -> None:
        (states, older), live = recorded, np.flatnonzero(~block.ended())
        if not len(live):
            return
        numbers: dict[Any, int] = {}
        keys = np.array([numbers.setdefault(key, len(numbers)) for key in block.keys[live].tolist()])
        later = {number: self._carried.pop(key) for key, number in numbers.items() if key in self._carried}
        workspace = self._tracker.workspace()
        rows, earliest = smooth(workspace, states[live], keys, later)
        self._carried |= {key: earliest[number].tobytes() for key, number in numbers.items() if key in older}
        figures = slice(SURPRISE + 1, association_columns(int(workspace.table["width"]))[0])  # the rest stay
        block.numbers[live, figures] = rows[:, figures]
