"""How a sensor sees targets, learned from the confirmed tracks: where, how often, and with how many returns.

Each rate is a row of tallies, of events and of trials, which starts from a prior worth a few trials.
"""

import math

import numpy as np

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.workspace import Indexes

DETECTED, EXTRA, BORN, HIDES, COVERED, _FIRST_CELL = range(6)
_SECTORS, _RINGS = 12, 20  # about the sensor; each ring is twice as far out as the last
ROWS = _FIRST_CELL + _SECTORS * _RINGS
# The prior rate and the trials that it is worth.
_PRIORS = {
    DETECTED: (0.9, 30.0),  # of a target that is in sight
    EXTRA: (0.05, 20.0),  # further returns from a detected target
    BORN: (0.002, 100.0),  # new targets a scan, over the whole view
    HIDES: (0.0, 100.0),  # the chance each scan that a target passes behind something for a while
    COVERED: (0.8, 1.0),  # the share of time that a target is in sight; a trial is one `lost_after`
}
_MEMORY = 100.0  # times the prior's worth


def rate(tallies: Floats, row: int, prior: float | None = None) -> float:
    usual, worth = _PRIORS[row]
    return float((tallies[row, 0] + (prior or usual) * worth) / (tallies[row, 1] + worth))


def cells(site: Floats, positions: Floats) -> Indexes:
    """The row of each position's tallies."""
    east, north = np.nan_to_num(positions[:, :2] - np.nan_to_num(site[:2])).T
    ring = np.minimum(np.log2(1 + np.hypot(east, north)), _RINGS - 1).astype(np.intp)
    sector = ((np.arctan2(east, north) / math.tau + 0.5) * _SECTORS).astype(np.intp) % _SECTORS
    return np.asarray(_FIRST_CELL + ring * _SECTORS + sector)


def covered(tallies: Floats, rows: Indexes) -> Floats:
    """The share of time that a target in each cell is in sight. A cell starts from the sensor's share over all."""
    worth = _PRIORS[COVERED][1]
    return np.asarray((tallies[rows, 0] + rate(tallies, COVERED) * worth) / (tallies[rows, 1] + worth))


_MOST_TRIALS = _MEMORY * np.array([_PRIORS[min(row, COVERED)][1] for row in range(ROWS)])


def tallied(
    tallies: Floats, rates: dict[int, tuple[float, float]], rows: Indexes, sight: Floats, time: Floats
) -> Floats:
    """With these events and trials, and this `sight` out of so much `time` in each cell. Old tallies fade."""
    tallies = tallies + np.column_stack([np.bincount(rows, each, ROWS) for each in (sight, time)])
    for row, counts in (rates | {COVERED: (sight.sum(), time.sum())}).items():
        tallies[row] += counts
    return np.asarray(tallies / np.maximum(tallies[:, 1] / _MOST_TRIALS, 1)[:, None])
