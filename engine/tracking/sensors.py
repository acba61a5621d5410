"""The measurement models: h(x) and its gradient for each reading of a look."""

import math

import numpy as np

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.lanes import Number, anywhere, every_lane, where, with_lane
from kalmix.engine.compiled.struct import Ref
from kalmix.engine.compiled.vectors import Vector, add, dot, load, scale, subtract
from kalmix.engine.tracking.looks import POLAR, has
from kalmix.engine.tracking.spec import AZIMUTH, ELEVATION, RANGE, RANGE_RATE, VX

_TINY = 1e-18  # square metres added to a squared distance, so that a target on a sensor divides by no zero


@inline
def _set(line: Ref, y: Number, by_position: Vector, by_velocity: Vector, r: Number) -> None:
    line.y, line.r = y, r
    line.h[0], line.h[1], line.h[2] = by_position
    line.h[3], line.h[4], line.h[5] = by_velocity


@inline
def _atan2(y: Number, x: Number, lanes: int) -> Number:
    angle = every_lane(0.0)
    for lane in range(lanes):
        angle = with_lane(angle, lane, math.atan2(y[lane], x[lane]))
    return angle


@inline
def _leg(offset: Vector, velocity: Vector) -> tuple[Number, Vector, Number, Vector]:
    """One leg of a path: its length, direction and rate, and the rate's gradient by position."""
    distance = math.sqrt(dot(offset, offset) + _TINY)
    inverse = 1.0 / distance
    direction = scale(offset, inverse)
    rate = dot(direction, velocity)
    return distance, direction, rate, scale(subtract(velocity, scale(direction, rate)), inverse)


@inline
def _path(look: Ref, position: Vector, velocity: Vector, spread: Number, lines: Ref) -> None:
    offset = subtract(position, load(look.receiver))
    path, direction, rate, turning = _leg(offset, subtract(velocity, load(look.receiver_velocity)))
    blind = path * path < spread
    both = look.bistatic
    if anywhere(both > 0.0):
        out, outward, out_rate, out_turning = _leg(subtract(position, load(look.transmitter)), velocity)
        baseline = subtract(load(look.receiver), load(look.transmitter))
        span = math.sqrt(dot(baseline, baseline) + _TINY)
        path += both * (out - span)
        rate += both * (out_rate - dot(baseline, load(look.receiver_velocity)) / span)
        direction, turning = add(direction, scale(outward, both)), add(turning, scale(out_turning, both))
        blind = blind | (out * out < spread * both)
    # With a site inside the track's own uncertainty the direction to it is unknown, and the reading says little.
    zero = (0.0, 0.0, 0.0)
    _set(lines[RANGE], look.z[RANGE] - path, direction, zero, look.r[RANGE] + where(blind, spread, 0.0))
    unsure = where(blind, dot(velocity, velocity) + look.z[RANGE_RATE] * look.z[RANGE_RATE], 0.0)
    turning = scale(turning, where(blind, 0.0, 1.0))
    _set(lines[RANGE_RATE], look.z[RANGE_RATE] - rate, turning, direction, look.r[RANGE_RATE] + unsure)


@inline
def _azimuth(look: Ref, offset: Vector, spread: Number, line: Ref, lanes: int) -> None:
    east, north, _ = offset
    ground2 = east * east + north * north + _TINY
    y = look.z[AZIMUTH] - _atan2(east, north, lanes)
    y -= math.tau * np.floor(y / math.tau + 0.5)
    _set(line, y, (north / ground2, -east / ground2, every_lane(0.0)), (0.0, 0.0, 0.0), look.r[AZIMUTH])
    # Close by or overhead, the angle is far from linear. There the reading is "on this ray", which is linear.
    near = ground2 < 4.0 * spread
    if anywhere(near):
        for lane in range(lanes):
            if where(near, 1.0, 0.0)[lane]:
                sine, cosine = math.sin(look.z[AZIMUTH, lane]), math.cos(look.z[AZIMUTH, lane])
                line.h[0, lane], line.h[1, lane] = cosine, -sine
                line.y = with_lane(line.y, lane, sine * north[lane] - cosine * east[lane])
                line.r = with_lane(line.r, lane, line.r[lane] * (ground2 + spread)[lane])


@inline
def _elevation(look: Ref, offset: Vector, spread: Number, line: Ref, lanes: int) -> None:
    east, north, up = offset
    ground2 = east * east + north * north + _TINY
    ground, slant2 = math.sqrt(ground2), ground2 + up * up
    tilt = -up / (ground * slant2)
    r = look.r[ELEVATION] + where(ground2 < spread, spread / slant2, 0.0)
    y = look.z[ELEVATION] - _atan2(up, ground, lanes)
    _set(line, y, (east * tilt, north * tilt, ground / slant2), (0.0, 0.0, 0.0), r)


@inline
def linearise(
    look: Ref, present: int, position: Vector, velocity: Vector, spread: Number, lines: Ref, lanes: int
) -> None:
    """Fill `lines` for the readings in `present`. `spread` is the track's horizontal variance, over both axes."""
    zero = (0.0, 0.0, 0.0)
    for reading in range(RANGE):
        if has(present, reading):
            axis = load(look.axes[reading])
            if reading < VX:
                _set(lines[reading], look.z[reading] - dot(axis, position), axis, zero, look.r[reading])
            else:
                _set(lines[reading], look.z[reading] - dot(axis, velocity), zero, axis, look.r[reading])
    if present & POLAR:
        if has(present, RANGE) or has(present, RANGE_RATE):
            _path(look, position, velocity, spread, lines)
        if has(present, AZIMUTH):
            _azimuth(look, subtract(position, load(look.receiver)), spread, lines[AZIMUTH], lanes)
        if has(present, ELEVATION):
            _elevation(look, subtract(position, load(look.receiver)), spread, lines[ELEVATION], lanes)
