"""Whether a device's reported velocity can be believed, by dead reckoning from it against its own fixes.

The filter's gate cannot tell. A manoeuvre excuses each wrong velocity by itself, and a track that has followed them
finds the sound fixes wild.
"""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.tracking.models.readings import direction_of, has
from kalmix.engine.tracking.spec import VX, VY, X, Y
from kalmix.engine.tracking.table import Learned, Measurement, State, TrackTable

VELOCITY = 1 << VX | 1 << VY
_USUAL_NIS, _MOST_NIS, _DISTRUST = 3.0, 14.0, 15.0  # a CUSUM, which three fixes that are far off take past its limit
_TIMING, _SCALE = 0.3, 0.1  # seconds, and the share of its speed, by which a sound device may be off


@inline
def _level(table: TrackTable, measurement: Measurement, present: int, first: int, lane: int) -> tuple[float, float]:
    """A position or a velocity, along the frame's x and y."""
    x = y = 0.0
    for reading in range(first, first + 2):
        if has(present, reading):
            z, along = measurement.z[reading, lane], (1.0 * (reading == first), 1.0 * (reading != first), 0.0)
            along = direction_of(measurement, reading, lane) if table.sensors[measurement.sensor].is_geodetic else along
            x, y = x + z * along[0], y + z * along[1]
    return x, y


@routine
def reckon(
    table: TrackTable, state: State, learned: Learned, measurement: Measurement, present: int, lane: int
) -> None:
    own, has_velocity = learned.reckoning, has(present, VX)
    vx, vy = _level(table, measurement, present, VX, lane) if has_velocity else (own.velocity[0], own.velocity[1])
    dt, age, speed2 = state.time - own.time, state.time - own.reported, vx * vx + vy * vy
    own.offset[0] += 0.5 * (own.velocity[0] + vx) * dt
    own.offset[1] += 0.5 * (own.velocity[1] + vy) * dt
    if own.variance:  # between two velocities, a manoeuvre can hide a quarter of what it can after one
        wander = table.wander * age / (12.0 if has_velocity else 3.0)
        own.variance += (own.velocity_variance + _SCALE**2 * speed2 + wander) * age * dt
    own.time = state.time
    if has_velocity:
        own.velocity[0], own.velocity[1], own.reported = vx, vy, state.time
        own.velocity_variance = max(measurement.r[VX, lane], measurement.r[VY, lane] if has(present, VY) else 0.0)
    if not (has(present, X) and (has(present, Y) or table.dimensions == 1) and own.velocity_variance):
        return
    x, y = _level(table, measurement, present, X, lane)
    x, y = x - state.position[0] - own.offset[0], y - state.position[1] - own.offset[1]
    r = measurement.r[X, lane] + _TIMING**2 * speed2
    gain = own.variance / (own.variance + r) if own.variance else 1.0
    if own.variance:
        # A wrong velocity misses the same way each time. Noise, and a wild fix, miss one way and then the other.
        nis = min(_MOST_NIS, (x * own.miss[0] + y * own.miss[1]) / (own.variance + r))
        own.doubt = min(max(own.doubt + nis - _USUAL_NIS, 0.0), 2.0 * _DISTRUST)
        own.distrusts = 1.0 if own.doubt > (0.0 if own.distrusts else _DISTRUST) else 0.0
    own.miss[0], own.miss[1] = (x, y) if own.variance else (0.0, 0.0)
    own.offset[0], own.offset[1], own.variance = own.offset[0] + gain * x, own.offset[1] + gain * y, gain * r


@inline
def believed(table: TrackTable, learned: Learned, measurement: Measurement, present: int, lane: int) -> int:
    """Blank the velocity while it is distrusted. Returns the readings that are left."""
    if not (learned.reckoning.distrusts and table.sensors[measurement.sensor].is_reckoned):
        return present
    measurement.z[VX, lane] = measurement.z[VY, lane] = math.nan
    return present & ~VELOCITY
