"""The measurement models: h(x) and its gradient for each reading of a measurement."""

import math

import numpy as np

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.lanes import Lanes, Number, anywhere, every_lane, where, with_lane
from kalmix.engine.compiled.struct import Array, Matrix
from kalmix.engine.compiled.vectors import Vector, add, dot, load, scale, subtract
from kalmix.engine.tracking.models.readings import POLAR, has
from kalmix.engine.tracking.spec import AZIMUTH, ELEVATION, RANGE, RANGE_RATE, READINGS, VX
from kalmix.engine.tracking.table import Line, Measurement

_TINY = 1e-18  # square metres added to a squared distance, so that a target on a sensor divides by no zero
_CURVATURE = 2.0  # four times the second-order term, because the error is much the same from one reading to the next

type Spread = tuple[Number, Number, Number, Number, Number, Number]  # a position's covariance: xx, xy, xz, yy, yz, zz


@inline
def spread_of(P: Matrix[Lanes], d: int) -> Spread:
    zero = every_lane(0.0)
    xy, yy = (P[0, 1], P[1, 1]) if d > 1 else (zero, zero)
    xz, yz, zz = (P[0, 2], P[1, 2], P[2, 2]) if d > 2 else (zero, zero, zero)
    return P[0, 0] if d > 0 else zero, xy, xz, yy, yz, zz


@inline
def _set(line: Line, y: Number, by_position: Vector, by_velocity: Vector, r: Number) -> None:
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
def _bend(P: Spread, direction: Vector, distance: Number) -> Number:
    """(tr P - u' P u) / distance, for direction u: twice the mean error of taking a leg's length to be linear."""
    x, y, z = direction
    along = x * (P[0] * x + 2.0 * (P[1] * y + P[2] * z)) + y * (P[3] * y + 2.0 * P[4] * z) + P[5] * z * z
    return (P[0] + P[3] + P[5] - along) / distance


@inline
def _path(
    measurement: Measurement, position: Vector, velocity: Vector, P: Spread, careful: bool, lines: Array[Line]
) -> None:
    spread = P[0] + P[3]
    offset = subtract(position, load(measurement.receiver))
    path, direction, rate, turning = _leg(offset, subtract(velocity, load(measurement.receiver_velocity)))
    blind = path * path < spread
    both = measurement.bistatic
    bend = _bend(P, direction, path) if careful else every_lane(0.0)
    if anywhere(both > 0.0):
        out, outward, out_rate, out_turning = _leg(subtract(position, load(measurement.transmitter)), velocity)
        baseline = subtract(load(measurement.receiver), load(measurement.transmitter))
        span = math.sqrt(dot(baseline, baseline) + _TINY)
        if careful:
            bend += both * _bend(P, outward, out)
        path += both * (out - span)
        rate += both * (out_rate - dot(baseline, load(measurement.receiver_velocity)) / span)
        direction, turning = add(direction, scale(outward, both)), add(turning, scale(out_turning, both))
        blind = blind | (out * out < spread * both)
    # With a site inside the track's own uncertainty the direction to it is unknown, and the reading says little.
    zero, curved = (0.0, 0.0, 0.0), _CURVATURE * bend * bend
    r = where(curved > measurement.r[RANGE], curved, measurement.r[RANGE])
    _set(lines[RANGE], measurement.z[RANGE] - path, direction, zero, where(blind, measurement.r[RANGE] + spread, r))
    unsure = where(blind, dot(velocity, velocity) + measurement.z[RANGE_RATE] * measurement.z[RANGE_RATE], 0.0)
    turning = scale(turning, where(blind, 0.0, 1.0))
    _set(lines[RANGE_RATE], measurement.z[RANGE_RATE] - rate, turning, direction, measurement.r[RANGE_RATE] + unsure)
    coupled = abs(measurement.coupling) > 0.0
    if anywhere(coupled):  # take from the rate what the range says of its error, which leaves two independent readings
        first, second = lines[RANGE], lines[RANGE_RATE]
        share = where(coupled, measurement.coupling / first.r, 0.0)
        second.y, second.r = second.y - where(coupled, share * first.y, 0.0), second.r - share * measurement.coupling
        for axis in range(3):
            second.h[axis] -= share * first.h[axis]


@inline
def _azimuth(measurement: Measurement, offset: Vector, spread: Number, line: Line, lanes: int) -> None:
    east, north, _ = offset
    ground2 = east * east + north * north + _TINY
    y = measurement.z[AZIMUTH] - _atan2(east, north, lanes)
    y -= math.tau * np.floor(y / math.tau + 0.5)
    _set(line, y, (north / ground2, -east / ground2, every_lane(0.0)), (0.0, 0.0, 0.0), measurement.r[AZIMUTH])
    # Close by or overhead, the angle is far from linear. There the reading is "on this ray", which is linear.
    near = ground2 < 4.0 * spread
    if anywhere(near):
        for lane in range(lanes):
            if where(near, 1.0, 0.0)[lane]:
                sine, cosine = math.sin(measurement.z[AZIMUTH, lane]), math.cos(measurement.z[AZIMUTH, lane])
                reach = math.sqrt(ground2[lane] + spread[lane])
                line.h[0, lane], line.h[1, lane] = cosine / reach, -sine / reach
                line.y = with_lane(line.y, lane, (sine * north[lane] - cosine * east[lane]) / reach)


@inline
def _elevation(measurement: Measurement, offset: Vector, spread: Number, line: Line, lanes: int) -> None:
    east, north, up = offset
    ground2 = east * east + north * north + _TINY
    ground, slant2 = math.sqrt(ground2), ground2 + up * up
    tilt = -up / (ground * slant2)
    r = measurement.r[ELEVATION] + where(ground2 < spread, spread / slant2, 0.0)
    y = measurement.z[ELEVATION] - _atan2(up, ground, lanes)
    _set(line, y, (east * tilt, north * tilt, ground / slant2), (0.0, 0.0, 0.0), r)


@inline
def _swing(measurement: Measurement, position: Vector, P: Spread, lanes: int) -> tuple[Vector, Spread]:
    """The linearisation point and its spread: moved round to the measured bearing, if the prediction is far vaguer."""
    east, north, _ = subtract(position, load(measurement.receiver))
    ground2 = east * east + north * north + _TINY
    across = (P[0] * north * north - 2.0 * P[1] * east * north + P[3] * east * east) / ground2
    share = ground2 * measurement.r[AZIMUTH] / across
    swings = (share < 0.25) & (_CURVATURE * across * across > measurement.r[RANGE] * ground2)
    swings = swings & (abs(measurement.z[AZIMUTH] + measurement.z[RANGE]) >= 0.0)  # both were read
    if not anywhere(swings):
        return position, P
    x, y, share = position[0], position[1], where(swings, share, 1.0)
    for lane in range(lanes):
        if share[lane] < 1.0:
            ground, azimuth = math.sqrt(ground2[lane]), measurement.z[AZIMUTH, lane]
            x = with_lane(x, lane, measurement.receiver[0, lane] + ground * math.sin(azimuth))
            y = with_lane(y, lane, measurement.receiver[1, lane] + ground * math.cos(azimuth))
    return (x, y, position[2]), (P[0] * share, P[1] * share, P[2] * share, P[3] * share, P[4] * share, P[5])


@inline
def linearise(
    measurement: Measurement,
    present: int,
    position: Vector,
    velocity: Vector,
    P: Spread,
    careful: bool,
    lines: Array[Line],
    lanes: int,
) -> None:
    """Fill `lines` for the readings in `present`. If `careful`, a range's variance is at least 2 bend^2."""
    zero = (0.0, 0.0, 0.0)
    for reading in range(RANGE):
        if has(present, reading):
            axis = load(measurement.axes[reading])
            if reading < VX:
                _set(lines[reading], measurement.z[reading] - dot(axis, position), axis, zero, measurement.r[reading])
            else:
                _set(lines[reading], measurement.z[reading] - dot(axis, velocity), zero, axis, measurement.r[reading])
    if present & POLAR:
        at = position
        if careful and has(present, RANGE) and has(present, AZIMUTH):
            at, P = _swing(measurement, position, P, lanes)
        if has(present, RANGE) or has(present, RANGE_RATE):
            _path(measurement, at, velocity, P, careful, lines)
        if has(present, AZIMUTH):
            _azimuth(measurement, subtract(at, load(measurement.receiver)), P[0] + P[3], lines[AZIMUTH], lanes)
        if has(present, ELEVATION):
            _elevation(measurement, subtract(at, load(measurement.receiver)), P[0] + P[3], lines[ELEVATION], lanes)
        if anywhere(~(at[0] == position[0])):
            for reading in range(RANGE, READINGS):
                lines[reading].y += dot(load(lines[reading].h), subtract(at, position))
