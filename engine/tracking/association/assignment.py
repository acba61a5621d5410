"""Which detection is which track's: gating, and the joint weights of what passes."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from kalmix.engine.compiled.jit import kernel
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.workspace import Indexes

_GATE = 5.5  # sigmas of the modes together; a manoeuvre's mode lies well outside their average
_CANDIDATES = 8  # of one track
_LOOKED_AT = 400  # detections on each side of a track, which bounds the work in a dense scan
_SWEEPS = 50
_SMALL = 40_000


@kernel
def _nearest(
    z: Floats,
    expected: Floats,
    sigma: Floats,
    starts: Indexes,
    wraps: NDArray[np.bool_],
    scores: Floats,
    found: Indexes,
) -> None:
    """`z` is sorted by its first column. Each track looks outward from its own place in that order."""
    for track in range(len(expected)):
        for direction in (-1, 1):
            for step in range(min(_LOOKED_AT, (len(z) + (direction > 0)) // 2 if wraps[0] else len(z))):
                index = starts[track] + (step if direction > 0 else -1 - step)
                if not (wraps[0] or 0 <= index < len(z)):
                    break
                index, score, beyond = index % len(z), 0.0, False
                for axis in range(z.shape[1]):
                    offset = z[index, axis] - expected[track, axis]
                    offset -= math.tau * np.floor(offset / math.tau + 0.5) if wraps[axis] else 0.0
                    score += (offset / sigma[track, axis]) ** 2
                    beyond = beyond or (axis == 0 and score > _GATE**2)
                if beyond:
                    break
                worst = 0
                for place in range(1, _CANDIDATES):
                    worst = place if scores[track, place] > scores[track, worst] else worst
                if score < scores[track, worst]:
                    scores[track, worst], found[track, worst] = score, index


def gate(z: Floats, expected: Floats, variance: Floats, wraps: NDArray[np.bool_]) -> tuple[Indexes, Indexes]:
    """The pairs of a track and a detection that are worth the filter's time, sorted by track."""
    if not len(z) or not len(expected):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    z, expected = np.where(wraps, z % math.tau, z), np.where(wraps, expected % math.tau, expected)
    order = np.argsort(z[:, 0], kind="stable")
    z, expected = np.ascontiguousarray(z[order]), np.ascontiguousarray(expected)
    found, scores = np.full((len(expected), _CANDIDATES), -1), np.full((len(expected), _CANDIDATES), _GATE**2)
    sigma = np.ascontiguousarray(np.sqrt(variance))
    _nearest(z, expected, sigma, np.searchsorted(z[:, 0], expected[:, 0]), wraps, scores, found)
    tracks, places = np.nonzero(found >= 0)
    return tracks, order[found[tracks, places]]


def jointly(tracks: Indexes, detections: Indexes, odds: Floats) -> Floats:
    """For each pair, the chance that no other track has the detection, by belief propagation (Williams and Lau, 2014).

    `odds` are those of the pair against a miss and clutter. The cost is linear in the pairs, however tangled they are.
    """
    free = np.ones(len(odds))
    if len(odds) and np.bincount(detections).max() > 1:
        for _ in range(_SWEEPS):
            own = odds * free
            claims = odds / (1 + np.maximum(np.bincount(tracks, own)[tracks] - own, 0))
            free, before = 1 / (1 + np.maximum(np.bincount(detections, claims)[detections] - claims, 0)), free
            if np.abs(free / before - 1).max() < 0.01:
                break
    return free


def nearest_neighbour(tracks: Indexes, detections: Indexes, odds: Floats) -> Floats:
    """1 for the pairs of the one best assignment, and 0 for the others."""
    alone = (np.bincount(tracks)[tracks] == 1) & (np.bincount(detections)[detections] == 1)
    chosen, rest = (alone & (odds > 1)).astype(float), np.flatnonzero(~alone)
    if len(rest):
        chosen[rest] = _assign(_ranks(tracks[rest]), _ranks(detections[rest]), odds[rest])
    return np.asarray(chosen)


def _ranks(indexes: Indexes) -> Indexes:
    return np.asarray(np.cumsum(np.bincount(indexes) > 0)[indexes] - 1)


def _assign(tracks: Indexes, detections: Indexes, odds: Floats) -> Floats:
    count, width, gain = tracks[-1] + 1, detections.max() + 1, np.log(odds + 1e-300)
    costs = max(gain.max(), 0) + 1 - np.concatenate([gain, np.zeros(count)])  # each track may also take its own miss
    if count * (width + count) < _SMALL:  # where the sparse solver's overhead would be most of the cost
        gains = np.zeros((count, width + count))
        gains[:, :width], gains[tracks, detections] = -1.0, gain
        return np.asarray(linear_sum_assignment(gains, maximize=True)[1][tracks] == detections, float)
    edges = np.concatenate([tracks, np.arange(count)]), np.concatenate([detections, width + np.arange(count)])
    _, chosen = min_weight_full_bipartite_matching(csr_array((costs, edges)))
    return np.asarray(chosen[tracks] == detections, float)
