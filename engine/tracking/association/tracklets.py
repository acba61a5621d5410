"""Track start where no one sensor fixes a position, as with a bistatic pair's delay and Doppler.

Detections that no track explains are chained from scan to scan in each sensor's own readings. `candidates.py` then
finds the chains of several sensors that are of one target.
"""

import numpy as np

from kalmix.engine.stream.estimator import Floats
from kalmix.engine.tracking.sight import Sight
from kalmix.engine.tracking.spec import RANGE, RANGE_RATE, TrackSpec

# A chain is its last detection: these, then the message's values.
TIME, SCAN, LENGTH, PLACE, RATE, ACCELERATION, VALUES = range(7)
RIPE = 3  # detections
AVERAGED = 10  # detections, at most
_GAP = 2  # scans that a chain may skip
_MOST_CHAINS = 500
_SIGMAS = 4.0
_TURNING = 0.02  # radians a second: the sigma of an angle's rate


def extend(
    chains: Floats, time: float, scan: float, values: Floats, z: Floats, r: Floats, sight: Sight, spec: TrackSpec
) -> Floats:
    """The chains after a scan, with those that end in its detections last."""
    values, z, r = values[:_MOST_CHAINS], z[:_MOST_CHAINS], r[:_MOST_CHAINS]
    axis = sight.axes[0] if len(z) else 0
    new = np.column_stack(
        [
            np.tile([time, scan, 1.0], (len(z), 1)),
            z[:, axis] - sight.datum,
            z[:, RANGE_RATE],
            np.full(len(z), np.nan),
            values,
        ]
    )
    chains = chains[chains[:, SCAN] >= scan - 1 - _GAP]
    if len(chains) and len(new):
        dt = np.maximum(time - chains[:, TIME, None], 1e-6)
        moved, sped = new[:, PLACE] - chains[:, PLACE, None], new[:, RATE] - chains[:, RATE, None]
        agility = 2 * np.sqrt(spec.agility)  # a path has two legs
        drift = (new[:, RATE] + chains[:, RATE, None]) / 2 * (dt if axis == RANGE else np.nan)
        slack = (sight.slope * spec.life.max_speed * dt / 2) ** 2
        if sight.wraps[0]:
            moved, slack = (moved + np.pi) % (2 * np.pi) - np.pi, (_TURNING * dt) ** 2
        known = ~np.isnan(chains[:, ACCELERATION, None])
        surprise = np.where(
            np.isnan(drift), moved**2 / (2 * r[:, axis] + slack), (moved - drift) ** 2 / (2 * r[:, axis])
        )
        jerk = sped - np.where(known, chains[:, ACCELERATION, None] * dt, 0)
        surprise += np.nan_to_num(jerk**2 / (6 * r[:, RANGE_RATE] + (agility * dt * np.where(known, 0.15, 0.5)) ** 2))
        score = np.where(surprise < _SIGMAS**2, surprise - 4 * np.minimum(chains[:, LENGTH, None], RIPE), np.inf)
        best, own = score.argmin(axis=0), np.arange(len(new))
        linked = np.isfinite(score[best, own]) & (score.argmin(axis=1)[best] == own)
        new[linked, LENGTH] += chains[best[linked], LENGTH]
        new[linked, ACCELERATION] = (sped / dt)[best, own][linked]
        # A rate says how far the range has moved, so that a chain's ranges can be averaged.
        gain = 1 / np.minimum(new[linked, LENGTH], AVERAGED)
        new[linked, PLACE] -= (1 - gain) * np.nan_to_num((moved - drift)[best, own][linked])
        chains = np.delete(chains, best[linked], axis=0)
    return np.concatenate([chains[-2 * _MOST_CHAINS :], new])
