"""Turn what a sensor's message holds into readings in the track's frame."""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import Lanes, every_lane, with_lane
from kalmix.engine.compiled.struct import Array
from kalmix.engine.compiled.vectors import Vector, add, cross, dot, load, scale, subtract
from kalmix.engine.stream.history import Node
from kalmix.engine.stream.inbox import Batch
from kalmix.engine.tracking import spec
from kalmix.engine.tracking.geodesy import locate, place, vertical_at
from kalmix.engine.tracking.spec import ALT, COURSE, LAT, LON, RANGE, RANGE_RATE, READINGS, SPEED, VX, VY, VZ, X, Y, Z
from kalmix.engine.tracking.table import Measurement, Sensor, State, TrackTable

_GEODETIC = (1 << spec.SENSOR_X) - (1 << LAT)
POLAR = (1 << READINGS) - (1 << RANGE)


@inline
def has(present: int, quantity: int) -> bool:
    return present >> quantity & 1 != 0


@inline
def clear(measurement: Measurement) -> None:
    for reading in range(READINGS):
        measurement.z[reading] = math.nan
    measurement.coupling = 0.0


@inline
def _spread(numbers: Array[Lanes]) -> None:
    for i in range(len(numbers)):
        numbers[i] = every_lane(numbers[i, 0])


@inline
def spread_first(measurement: Measurement, present: int) -> None:
    """Copy the first lane into all."""
    for reading in range(READINGS):
        if has(present, reading):
            measurement.z[reading] = every_lane(measurement.z[reading, 0])
            measurement.r[reading] = every_lane(measurement.r[reading, 0])
            if reading < RANGE:
                _spread(measurement.axes[reading])
    if present & POLAR:
        _spread(measurement.receiver)
        _spread(measurement.receiver_velocity)
        _spread(measurement.transmitter)
        measurement.bistatic = every_lane(measurement.bistatic[0])
        measurement.coupling = every_lane(measurement.coupling[0])


@inline
def in_lane(vector: Array[Lanes], lane: int) -> Vector:
    return vector[0, lane], vector[1, lane], vector[2, lane]


@inline
def _along(measurement: Measurement, lane: int, reading: int, axis: Vector, value: float, variance: float) -> int:
    measurement.z[reading, lane], measurement.r[reading, lane] = value, variance
    measurement.axes[reading, 0, lane], measurement.axes[reading, 1, lane], measurement.axes[reading, 2, lane] = axis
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
def _decorrelate(table: TrackTable, given: int, present: int, measurement: Measurement, lane: int) -> None:
    """Take a message's own covariance: from each reading, subtract what the earlier ones say of its error."""
    C = table.given_covariance
    for i in range(3):
        for j in range(i, 3):
            at = spec.COVARIANCE + i * (5 - i) // 2 + j
            C[i, j] = table.given[at] if has(given, at) else measurement.r[i, lane] if i == j else 0.0
    for i in range(3):
        if has(present, i):
            measurement.r[i, lane] = C[i, i]
            for j in range(i + 1, 3):
                share = C[i, j] / C[i, i]
                measurement.z[j, lane] -= share * measurement.z[i, lane]
                for k in range(3):
                    measurement.axes[j, k, lane] -= share * measurement.axes[i, k, lane] if has(present, j) else 0.0
                    C[j, k] -= share * C[i, k] if k >= j else 0.0


@routine
def _add_waveform_noise(table: TrackTable, settings: Sensor, state: State, measurement: Measurement, lane: int) -> None:
    """The signal-to-noise ratio falls with the square of each leg. Before there is a track, it is the stated one."""
    back = subtract(load(state.position), in_lane(measurement.receiver, lane))
    out = subtract(load(state.position), load(settings.transmitter)) if settings.bistatic else back
    fall = dot(back, back) * dot(out, out) / settings.snr_range**4 if state.hits else 1.0
    factor = (4.0 if settings.bistatic else 1.0) * fall / settings.snr
    R = table.waveforms[int(table.given[spec.WAVEFORM])]
    measurement.r[RANGE, lane] += factor * R[0]
    measurement.r[RANGE_RATE, lane] += factor * R[2]
    both = not math.isnan(measurement.z[RANGE, lane] + measurement.z[RANGE_RATE, lane])
    measurement.coupling = with_lane(measurement.coupling, lane, factor * R[1] if both else 0.0)


@inline
def read_measurement(
    table: TrackTable, inbox: Batch, node: Node, sensor: int, state: State, measurement: Measurement, lane: int
) -> int:
    """Fill one lane of a cleared measurement. Returns a bit for each reading in it."""
    fields, settings = inbox.sensors[sensor], table.sensors[sensor]
    given = present = 0
    sigma = math.nan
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
        if quantity < RANGE:
            axis = quantity % 3
            direction = (1.0 if axis == 0 else 0.0, 1.0 if axis == 1 else 0.0, 1.0 if axis == 2 else 0.0)
            present |= _along(measurement, lane, quantity, direction, value, variance)
        elif quantity < READINGS:
            measurement.z[quantity, lane], measurement.r[quantity, lane] = value, variance
            present |= 1 << quantity
        else:
            table.given[quantity], table.given_variance[quantity] = value, variance
    if present & POLAR:
        measurement.bistatic = with_lane(measurement.bistatic, lane, settings.bistatic)
        for axis in range(3):
            at, moving = spec.SENSOR_X + axis, spec.SENSOR_VX + axis
            measurement.transmitter[axis, lane] = settings.transmitter[axis]
            measurement.receiver[axis, lane] = table.given[at] if has(given, at) else settings.site[axis]
            measurement.receiver_velocity[axis, lane] = table.given[moving] if has(given, moving) else 0.0
    if given & _GEODETIC:
        present |= _read_geodetic(table, state, given, measurement, lane)
    if has(given, spec.WAVEFORM) and present & POLAR:
        _add_waveform_noise(table, settings, state, measurement, lane)
    if given >> spec.COVARIANCE & 63:
        _decorrelate(table, given, present, measurement, lane)
    return present
