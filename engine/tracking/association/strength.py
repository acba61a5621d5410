"""What a detector's score means, learned from the detections that tracks did and did not take.

Only the order of the scores is used, so any scale on which more is better gives the same tracks.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from kalmix.engine.stream.estimator import Floats

_SAMPLES = 1000  # that are remembered, for each sensor
_BINS = 12
_PRIOR = 2.0  # detections in each bin that say that the score means nothing


def ratios(samples: Floats, strengths: Floats) -> Floats:
    """Each strength's density for targets over that for clutter. A sample is a strength, and its chance of being real."""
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
