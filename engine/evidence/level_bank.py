"""A bank of Kalman filters for one noisy number, each with its own idea of how fast the number moves.

Nothing here has a unit. Time is counted in steps, the usual wait between readings. A filter's covariance and process
noise are multiples of the readings' variance, which it learns from its own innovations.
"""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import Array

# The variance that a step adds to the level, or else to the trend. The first are random walks, with no trend.
WALKS = (1e-6, 1e-3, 1e-2, 0.1, 1.0, 30.0)
TURNS = (1e-9, 1e-6, 3e-5, 1e-3, 3e-2, 1.0, 100.0)
_PROCESS_NOISE, _FIRST_TRENDING = WALKS + TURNS, len(WALKS)

PARTS = ("weight", "variance", "level", "trend", "level level", "level trend", "trend trend")
_WEIGHT, _VARIANCE, _LEVEL, _TREND, _LL, _LT, _TT, _SIZE = range(len(PARTS) + 1)
FILTERS = len(_PROCESS_NOISE)
END = FILTERS * _SIZE  # the bank is the first of a state's numbers

# Chosen on the simulated signals of benchmarks/level.py.
_SWITCH = 1e-3  # the chance at each reading that the number begins to move in another way
_MIX = 1e-4  # and that a filter has lost it, and should start from the others' estimate
_DEGREES = 7.0  # of the Student's t that weighs a filter, so that no one reading decides
_CLIP = 30.0  # the most that one squared innovation counts towards the variance


@inline
def start(p: Array[float], level: float, variance: float) -> None:
    for index in range(FILTERS):
        at = index * _SIZE
        p[at + _WEIGHT], p[at + _VARIANCE], p[at + _LEVEL], p[at + _TREND] = 1.0 / FILTERS, variance, level, 0.0
        p[at + _LL], p[at + _LT], p[at + _TT] = 1.0, 0.0, 0.3 * (index >= _FIRST_TRENDING)


@inline
def jump(p: Array[float], level: float, slope: float, belief: float) -> None:
    """To the line through three readings, whose middle is at `level`. Its slope counts as far as it is believed."""
    for index in range(FILTERS):
        at = index * _SIZE
        p[at + _LEVEL], p[at + _LL], p[at + _LT] = level, 1.0 / 3.0 + 0.5 * belief, 0.0
        p[at + _WEIGHT] += belief * (1.0 / FILTERS - p[at + _WEIGHT])
        if index >= _FIRST_TRENDING:
            p[at + _TREND] += belief * (slope - p[at + _TREND])
            p[at + _TT] += 0.5 * belief


@inline
def predict(p: Array[float], steps: float, stretch: float) -> None:
    """The step has just become `stretch` times as long."""
    for index in range(FILTERS):
        at, added = index * _SIZE, _PROCESS_NOISE[index] * steps
        if index < _FIRST_TRENDING:
            p[at + _LL] += added
            continue
        trend, lt, tt = p[at + _TREND] * stretch, p[at + _LT] * stretch, p[at + _TT] * stretch * stretch
        p[at + _LEVEL] += steps * trend
        p[at + _LL] += steps * (2.0 * lt + steps * (tt + added / 3.0))
        p[at + _TREND], p[at + _LT], p[at + _TT] = trend, lt + steps * (tt + added / 2.0), tt + added


@inline
def pooled(p: Array[float]) -> tuple[float, float, float, float]:
    """The level, its variance, the trend, and the readings' variance."""
    origin = p[_LEVEL]  # sums of differences lose no digits far from zero
    shift = trend = noise = spread = 0.0
    for at in range(0, END, _SIZE):
        shift += p[at + _WEIGHT] * (p[at + _LEVEL] - origin)
        trend += p[at + _WEIGHT] * p[at + _TREND]
        noise += p[at + _WEIGHT] * p[at + _VARIANCE]
    for at in range(0, END, _SIZE):
        spread += p[at + _WEIGHT] * (p[at + _LL] * p[at + _VARIANCE] + (p[at + _LEVEL] - origin - shift) ** 2)
    return origin + shift, spread, trend, noise


@inline
def update(p: Array[float], value: float, gain: float, least_variance: float) -> None:
    """`gain` is this reading's share in the variances."""
    total = 0.0
    for at in range(0, END, _SIZE):
        variance, ll, lt = max(p[at + _VARIANCE], least_variance), p[at + _LL], p[at + _LT]
        innovation, inverse = value - p[at + _LEVEL], 1.0 / (ll + 1.0)
        nis = min(innovation * innovation * inverse / variance, 1e12)
        density = math.sqrt(inverse / variance) / (1.0 + nis / _DEGREES) ** 4
        p[at + _WEIGHT] *= density
        total += p[at + _WEIGHT]
        p[at + _VARIANCE] = variance * (1.0 + gain * (min(nis, _CLIP) - 1.0))
        p[at + _LEVEL] += ll * inverse * innovation
        p[at + _TREND] += lt * inverse * innovation
        p[at + _LL], p[at + _LT], p[at + _TT] = ll * inverse, lt * inverse, max(p[at + _TT] - lt * lt * inverse, 0.0)
    for at in range(0, END, _SIZE):
        p[at + _WEIGHT] = (1.0 - _SWITCH) * p[at + _WEIGHT] / total + _SWITCH / FILTERS
    _mix(p)


@inline
def _mix(p: Array[float]) -> None:
    """As in an IMM, unlikely filters lean on the others, and so are ready when their way of moving comes back."""
    level, spread, trend, _ = pooled(p)
    for index in range(FILTERS):
        at = index * _SIZE
        share = _MIX / (_MIX + p[at + _WEIGHT] * FILTERS)
        kept, inverse = 1.0 - share, 1.0 / p[at + _VARIANCE]
        off, slope = level - p[at + _LEVEL], (trend - p[at + _TREND]) * (index >= _FIRST_TRENDING)
        p[at + _LEVEL] += share * off
        p[at + _TREND] += share * slope
        p[at + _LL] = min(kept * p[at + _LL] + share * (spread + kept * off * off) * inverse, 1e6)
        p[at + _TT] = min(p[at + _TT] + share * kept * slope * slope * inverse, 1e6)
        p[at + _LT] *= kept
