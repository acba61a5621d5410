"""What a detector's score means, learned from the detections that tracks did and did not take.

Only the order of the scores is used, so any scale on which more is better gives the same tracks.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.association.ids import among

_SAMPLES = 1000  # that are remembered, for each sensor
_BINS = 12
_PRIOR = 2.0  # detections in each bin that say that the score means nothing
_MEMORY = 0.95  # of a track's strengths, at each detection
_FIXED_CLUTTER = 0.02  # the prior odds that a track which stands still is of clutter
_SIGMAS, _CREEP = 8.0, 0.05  # to travel is to go further than noise can, at more than this share of `max_speed`
# A track's record: the log likelihood ratio of its strengths, whether it travels, and when and where it began.
ID, _EVIDENCE, _TRAVELS, _SINCE, _FROM = range(5)
NO_RECORDS = np.zeros((0, _FROM + 3))


def ratios(samples: Floats, strengths: Floats) -> Floats:
    """Each one's density for targets over that for clutter. A sample is a strength and a chance of being real."""
    known = ~np.isnan(strengths)
    if not (len(samples) and known.any()):
        return np.ones(len(strengths))
    edges = np.unique(np.sort(samples[:, 0])[np.arange(1, _BINS) * len(samples) // _BINS])
    bins = np.searchsorted(edges, samples[:, 0])
    usual = (samples[:, 1].sum() + 1) / (len(samples) + 2)
    counts = np.bincount(bins, minlength=len(edges) + 1) + _PRIOR
    real = (np.bincount(bins, samples[:, 1], len(counts)) + _PRIOR * usual) / counts
    real = isotonic_regression(real, weights=counts).x
    return np.where(known, (real / (1 - real) * (1 - usual) / usual)[np.searchsorted(edges, strengths)], 1.0)


def with_samples(samples: Floats, strengths: Floats, real: Floats) -> Floats:
    new = np.column_stack([strengths, real])[~np.isnan(strengths)]
    if not len(new):
        return samples
    # Evenly through a large scan, which may be sorted by strength.
    return np.concatenate([samples, new[:: 1 + 4 * len(new) // _SAMPLES]])[-_SAMPLES:]


def followed(
    records: Floats, ids: Floats, ratios: Floats, positions: Floats, time: float, sigmas: Floats, max_speed: float
) -> Floats:
    """The records, in order of id, after each of these tracks took a detection with that ratio.

    A hedge or a mast is detected again and again, so that it has as good a track as any target. What gives it away is
    that its strengths are clutter's. But so are those of a distant aircraft, so a track that travels is never doubted.
    """
    new = np.column_stack([ids, np.zeros((len(ids), 2)), np.full(len(ids), time), positions])
    known = among(ids, records[:, ID])
    new[known] = records[np.searchsorted(records[:, ID], ids[known])]
    new[:, _EVIDENCE] = _MEMORY * new[:, _EVIDENCE] + np.log(ratios)
    distance = np.linalg.norm(positions - new[:, _FROM:], axis=1)
    new[:, _TRAVELS] = distance > _SIGMAS * sigmas + _CREEP * max_speed * (time - new[:, _SINCE])
    records = np.concatenate([records[~among(records[:, ID], ids)], new])
    return records[np.argsort(records[:, ID])]


def genuine(records: Floats, ids: Floats) -> Floats:
    """The chance that each track is of a target, and not of fixed clutter. It is 1 where strengths say nothing."""
    chances, known = np.ones(len(ids)), among(ids, records[:, ID])
    own = records[np.searchsorted(records[:, ID], ids[known])]
    against = _FIXED_CLUTTER * np.expm1(np.clip(-own[:, _EVIDENCE], 0, 50))
    chances[known] = np.where(own[:, _TRAVELS] > 0, 1.0, 1 / (1 + against))
    return chances
