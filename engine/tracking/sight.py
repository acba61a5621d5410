"""What one detection says of a position, found from its sensor's Jacobian at places all around it."""

from dataclasses import dataclass

import numpy as np

from kalmix.engine.stream.estimator import Floats

_TURNS = 2.4 * np.arange(16) + 0.3  # radians; none lies along an axis
_DIRECTIONS = np.column_stack([np.sin(_TURNS), np.cos(_TURNS), np.full(len(_TURNS), 0.02)])
# Positions from the sensor, nearly level with it and out to 30 km, each with a velocity.
PROBES = np.hstack([np.geomspace(3, 3e4, len(_TURNS))[:, None] * _DIRECTIONS, np.tile([3.0, 2.0, 1.0], (16, 1))])


@dataclass(frozen=True)
class Sight:
    axes: list[int]  # the one or two readings to gate by
    wraps: list[bool]  # for each of them
    fixes: bool  # one detection is a position, though perhaps not a height
    needed: int  # sensors like it, for a position
    slope: float  # the most that a metre changes the first axis
    datum: float  # what the first axis reads of a fixed direction, if it wraps: this turns as the sensor does


def _leave_only_height(slopes: Floats) -> bool:
    """Whether, at most probes, these gradients by position leave no direction open but a steep one."""
    slopes = slopes[np.isfinite(slopes).all(axis=(1, 2))]
    if slopes.shape[2] == 1:  # on a line, a reading that both rises and falls has two places
        return bool(slopes.size and ((slopes > 0).all(axis=0) | (slopes < 0).all(axis=0)).any())
    units = slopes / (np.linalg.norm(slopes, axis=2, keepdims=True) + 1e-300)
    sizes, directions = np.linalg.eigh(units.mT @ units)
    level = ((directions[:, :2] ** 2).sum(axis=1) * (sizes < 1e-12)).sum(axis=1)
    return bool(2 * np.count_nonzero(level < 0.5) > len(level))


def survey(z: Floats, h: Floats, wrapping: set[int]) -> Sight:
    """From each probe's expected readings, and their gradients by position and velocity."""
    d, uses = h.shape[2] // 2, (np.abs(h) > 0).any(axis=0)
    by_ground, by_velocity = uses[:, : min(d, 2)].any(axis=1), uses[:, d:].any(axis=1)
    axes = sorted(np.flatnonzero(by_ground).tolist(), key=lambda at: bool(by_velocity[at]))[:2]
    if not axes:
        return Sight([], [], False, d, 0.0, 0.0)
    places, wraps = uses[:, :d].any(axis=1) & ~by_velocity, [axis in wrapping for axis in axes]
    slopes = np.linalg.norm(h[:, axes[0], :d], axis=1)
    return Sight(
        axes,
        wraps,
        _leave_only_height(h[:, places, :d]),
        2 if wraps[0] or places.sum() != 1 else d,
        float(slopes[np.isfinite(slopes)].max(initial=0.0)),
        float(np.nan_to_num(z[-1, axes[0]])) if wraps[0] else 0.0,
    )
