"""Turn what a sensor's message holds into readings in the track's frame."""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import Lanes, Number, every_lane
from kalmix.engine.compiled.memory import call
from kalmix.engine.compiled.struct import Array, Matrix
from kalmix.engine.compiled.vectors import Vector, add, cross, dot, load, scale, subtract
from kalmix.engine.stream.history import Node
from kalmix.engine.stream.inbox import Batch
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.geodesy import locate, place, vertical_at
from kalmix.engine.tracking.spec import (
    ALT,
    COURSE,
    FIRST_CONSTANT,
    LAT,
    LON,
    RANGE,
    RANGE_RATE,
    READINGS,
    SPEED,
    VX,
    VY,
    VZ,
    X,
    Y,
    Z,
)
from kalmix.engine.tracking.table import Line, Measurement, Sensor, State, TrackTable

_GEODETIC = (1 << spec.SENSOR_X) - (1 << LAT)
_AXES = spec.OWN - FIRST_CONSTANT  # a geodetic reading's direction is three of its sensor's constants
COUPLING = spec.COVARIANCE + 1 - FIRST_CONSTANT  # the constant that is the covariance of range and range rate


@inline
def has(present: int, quantity: int) -> bool:
    return present >> quantity & 1 != 0


@inline
def clear(measurement: Measurement) -> None:
    for reading in range(READINGS):
        measurement.z[reading] = math.nan


@inline
def spread_first(table: TrackTable, measurement: Measurement, present: int) -> None:
    """Copy the first lane into all."""
    for reading in range(READINGS):
        if has(present, reading):
            measurement.z[reading] = every_lane(measurement.z[reading, 0])
            measurement.r[reading] = every_lane(measurement.r[reading, 0])
    settings = table.sensors[measurement.sensor]
    for at in range(settings.used_count):
        measurement.constants[settings.used[at]] = every_lane(measurement.constants[settings.used[at], 0])


@inline
def linearise(table: TrackTable, measurement: Measurement, P: Matrix[Lanes], d: int, is_vague: bool) -> None:
    """Fill `table.linear.lines` at `table.linear.x`, which is exact unless it `is_vague`, with the covariance P."""
    for i in range(d):
        for j in range(i, d):
            table.linear.spread[i, j] = P[i, j] if is_vague else every_lane(0.0)
    call(table.sensors[measurement.sensor].linearise, measurement, table.linear)


@inline
def is_defined(line: Line, observed: int) -> Number:
    total = line.y + line.r
    for i in range(observed):
        total += line.h[i]
    return abs(total) < math.inf


@inline
def in_lane(vector: Array[Lanes], first: int, lane: int) -> Vector:
    return vector[first, lane], vector[first + 1, lane], vector[first + 2, lane]


@inline
def direction_of(measurement: Measurement, reading: int, lane: int) -> Vector:
    """Of a geodetic sensor's."""
    return in_lane(measurement.constants, _AXES + 3 * reading, lane)


@inline
def _along(measurement: Measurement, lane: int, reading: int, axis: Vector, value: float, variance: float) -> int:
    constants, at = measurement.constants, _AXES + 3 * reading
    measurement.z[reading, lane], measurement.r[reading, lane] = value, variance
    constants[at, lane], constants[at + 1, lane], constants[at + 2, lane] = axis
    return 1 << reading


@routine
def _read_geodetic(table: TrackTable, state: State, given: int, measurement: Measurement, lane: int) -> int:
    """Each geodetic quantity is a position or velocity along some axis at the target, so it is linear."""
    value, variance, present = table.given, table.given_variance, 0
    if has(given, LAT):
        vertical = vertical_at(value[LAT], value[LON])
    else:
        vertical = locate(state.frame, table.earth, load(state.position))[0]
    position, east, up, stretch = place(state.frame, table.earth, vertical, value[ALT] if has(given, ALT) else 0.0)
    north, area = cross(up, east), stretch * stretch
    if has(given, LAT):
        present |= _along(measurement, lane, X, east, dot(east, position), variance[LAT] * area)
        present |= _along(measurement, lane, Y, north, dot(north, position), variance[LAT] * area)
    if has(given, ALT):
        present |= _along(measurement, lane, Z, up, dot(up, position), variance[ALT])
    if has(given, spec.VERTICAL_RATE):
        present |= _along(measurement, lane, VZ, up, value[spec.VERTICAL_RATE], variance[spec.VERTICAL_RATE])
    if not (has(given, SPEED) or has(given, COURSE)):
        return present

    # Speed is the velocity along the course, and a course says that there is none across it. Where only one is
    # given, the track supplies the other.
    eastward, northward = dot(east, load(state.velocity)), dot(north, load(state.velocity))
    speed = value[SPEED] * stretch if has(given, SPEED) else math.sqrt(eastward * eastward + northward * northward)
    course = value[COURSE] if has(given, COURSE) else math.atan2(eastward, northward)
    sine, cosine = math.sin(course), math.cos(course)
    ahead, across = add(scale(east, sine), scale(north, cosine)), add(scale(east, cosine), scale(north, -sine))
    if not has(given, COURSE):
        if speed * speed <= variance[SPEED]:  # at rest, whatever the direction
            present |= _along(measurement, lane, VX, ahead, 0.0, variance[SPEED] + speed * speed)
            present |= _along(measurement, lane, VY, across, 0.0, variance[SPEED] + speed * speed)
        elif state.hits > 1:
            present |= _along(measurement, lane, VX, ahead, speed, variance[SPEED] * area)
    elif has(given, SPEED):
        # A course is itself worked out from velocity, so near rest it is no better than the speed.
        sideways = max(
            speed * speed * variance[COURSE], variance[SPEED] * area / (1.0 + speed * speed / variance[SPEED])
        )
        present |= _along(measurement, lane, VX, ahead, speed, variance[SPEED] * area)
        present |= _along(measurement, lane, VY, across, 0.0, sideways)
    elif state.hits > 1 and speed > 0.0:
        present |= _along(measurement, lane, VY, across, 0.0, speed * speed * variance[COURSE])
    return present


@routine
def _add_waveform_noise(table: TrackTable, settings: Sensor, state: State, measurement: Measurement, lane: int) -> None:
    """The signal-to-noise ratio falls with the square of each leg. Before there is a track, it is the stated one."""
    back = subtract(load(state.position), in_lane(measurement.constants, 0, lane))
    out = subtract(load(state.position), load(settings.transmitter)) if settings.bistatic else back
    fall = dot(back, back) * dot(out, out) / settings.snr_range**4 if state.hits else 1.0
    factor = (4.0 if settings.bistatic else 1.0) * fall / settings.snr
    R = table.waveforms[int(table.given[spec.WAVEFORM])]
    measurement.r[RANGE, lane] += factor * R[0]
    measurement.r[RANGE_RATE, lane] += factor * R[2]
    measurement.constants[COUPLING, lane] = factor * R[1]


@inline
def read_measurement(
    table: TrackTable, inbox: Batch, node: Node, sensor: int, state: State, measurement: Measurement, lane: int
) -> int:
    """Fill one lane of a cleared measurement. Returns a bit for each reading in it."""
    fields, settings = inbox.sensors[sensor], table.sensors[sensor]
    given = present = 0
    sigma = math.nan
    for at in range(settings.used_count):
        measurement.constants[settings.used[at], lane] = settings.constants[settings.used[at]]
    for index in range(fields.count):
        quantity, value = fields.fields[index].quantity, node.values[fields.fields[index].column]
        if quantity >= spec.SIGMA:
            sigma = value * settings.scales[index]
            continue
        variance, sigma = sigma * sigma if abs(sigma) > 0.0 else settings.variances[index], math.nan
        if math.isnan(value) or has(given, quantity):  # a delay beside its range is one reading, not two
            continue
        given |= 1 << quantity
        value *= settings.scales[index]
        if quantity < READINGS:
            measurement.z[quantity, lane], measurement.r[quantity, lane] = value, variance
            present |= 1 << quantity
        else:
            table.given[quantity], table.given_variance[quantity] = value, variance
            if quantity >= FIRST_CONSTANT:
                measurement.constants[quantity - FIRST_CONSTANT, lane] = value
    if given & _GEODETIC:
        present |= _read_geodetic(table, state, given, measurement, lane)
    if has(given, spec.WAVEFORM) and present:
        _add_waveform_noise(table, settings, state, measurement, lane)
    for axis in range(3 if has(given, spec.COVARIANCE) else 0):
        diagonal = spec.COVARIANCE + axis * (7 - axis) // 2
        if has(given, diagonal):
            measurement.r[axis, lane] = table.given[diagonal]
    if present:
        measurement.sensor = sensor
    return present
