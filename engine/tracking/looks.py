"""Turn what a sensor's message holds into readings in the track's frame."""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.lanes import every_lane, with_lane
from kalmix.engine.compiled.struct import Ref
from kalmix.engine.compiled.vectors import Vector, add, cross, dot, load, scale, subtract
from kalmix.engine.tracking.earth import locate, place, vertical_at
from kalmix.engine.tracking.spec import (
    ALT,
    COURSE,
    COVARIANCE,
    LAT,
    LON,
    RANGE,
    RANGE_RATE,
    READINGS,
    SENSOR_VX,
    SENSOR_X,
    SIGMA,
    SPEED,
    VERTICAL_RATE,
    VX,
    VY,
    VZ,
    WAVEFORM,
    X,
    Y,
    Z,
)

_GEODETIC = (1 << SENSOR_X) - (1 << LAT)
POLAR = (1 << READINGS) - (1 << RANGE)


@inline
def has(present: int, quantity: int) -> bool:
    return bool(present >> quantity & 1)


@inline
def clear(look: Ref) -> None:
    for reading in range(READINGS):
        look.z[reading] = math.nan
    look.coupling = 0.0


@inline
def _spread(numbers: Ref) -> None:
    for i in range(len(numbers)):
        numbers[i] = every_lane(numbers[i, 0])


@inline
def spread_first(look: Ref, present: int) -> None:
    """Copy the first lane into all."""
    for reading in range(READINGS):
        if has(present, reading):
            look.z[reading], look.r[reading] = every_lane(look.z[reading, 0]), every_lane(look.r[reading, 0])
            if reading < RANGE:
                _spread(look.axes[reading])
    if present & POLAR:
        _spread(look.receiver)
        _spread(look.receiver_velocity)
        _spread(look.transmitter)
        look.bistatic, look.coupling = every_lane(look.bistatic[0]), every_lane(look.coupling[0])


@inline
def _along(look: Ref, lane: int, reading: int, axis: Vector, value: float, variance: float) -> int:
    look.z[reading, lane], look.r[reading, lane] = value, variance
    look.axes[reading, 0, lane], look.axes[reading, 1, lane], look.axes[reading, 2, lane] = axis
    return 1 << reading


@routine
def _read_geodetic(book: Ref, state: Ref, given: int, look: Ref, lane: int) -> int:
    """Each geodetic quantity is a position or velocity along some axis at the target, so it is linear."""
    value, variance, present = book.given, book.given_variance, 0
    if has(given, LAT):
        vertical = vertical_at(value[LAT], value[LON])
    else:
        vertical = locate(state.frame, book.earth, load(state.position))[0]
    position, east, up, stretch = place(state.frame, book.earth, vertical, value[ALT] if has(given, ALT) else 0.0)
    north, area = cross(up, east), stretch * stretch
    if has(given, LAT):
        present |= _along(look, lane, X, east, dot(east, position), variance[LAT] * area)
        present |= _along(look, lane, Y, north, dot(north, position), variance[LAT] * area)
    if has(given, ALT):
        present |= _along(look, lane, Z, up, dot(up, position), variance[ALT])
    if has(given, VERTICAL_RATE):
        present |= _along(look, lane, VZ, up, value[VERTICAL_RATE], variance[VERTICAL_RATE])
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
            present |= _along(look, lane, VX, ahead, 0.0, variance[SPEED] + speed * speed)
            present |= _along(look, lane, VY, across, 0.0, variance[SPEED] + speed * speed)
        elif state.hits > 1:
            present |= _along(look, lane, VX, ahead, speed, variance[SPEED] * area)
    elif has(given, SPEED):
        # A course is itself worked out from velocity, so near rest it is no better than the speed.
        sideways = max(
            speed * speed * variance[COURSE], variance[SPEED] * area / (1.0 + speed * speed / variance[SPEED])
        )
        present |= _along(look, lane, VX, ahead, speed, variance[SPEED] * area)
        present |= _along(look, lane, VY, across, 0.0, sideways)
    elif state.hits > 1 and speed > 0.0:
        present |= _along(look, lane, VY, across, 0.0, speed * speed * variance[COURSE])
    return present


@routine
def _decorrelate(book: Ref, given: int, present: int, look: Ref, lane: int) -> None:
    """Take a message's own covariance: from each reading, subtract what the earlier ones say of its error."""
    C = book.given_covariance
    for i in range(3):
        for j in range(i, 3):
            at = COVARIANCE + i * (5 - i) // 2 + j
            C[i, j] = book.given[at] if has(given, at) else look.r[i, lane] if i == j else 0.0
    for i in range(3):
        if has(present, i):
            look.r[i, lane] = C[i, i]
            for j in range(i + 1, 3):
                share = C[i, j] / C[i, i]
                look.z[j, lane] -= share * look.z[i, lane]
                for k in range(3):
                    look.axes[j, k, lane] -= share * look.axes[i, k, lane] if has(present, j) else 0.0
                    C[j, k] -= share * C[i, k] if k >= j else 0.0


@routine
def _add_waveform_noise(book: Ref, settings: Ref, state: Ref, look: Ref, lane: int) -> None:
    """The signal-to-noise ratio falls with the square of each leg. Before there is a track, it is the stated one."""
    back = subtract(load(state.position), (look.receiver[0, lane], look.receiver[1, lane], look.receiver[2, lane]))
    out = subtract(load(state.position), load(settings.transmitter)) if settings.bistatic else back
    fall = dot(back, back) * dot(out, out) / settings.snr_range**4 if state.hits else 1.0
    factor, R = (4.0 if settings.bistatic else 1.0) * fall / settings.snr, book.waveforms[int(book.given[WAVEFORM])]
    look.r[RANGE, lane] += factor * R[0]
    look.r[RANGE_RATE, lane] += factor * R[2]
    both = not math.isnan(look.z[RANGE, lane] + look.z[RANGE_RATE, lane])
    look.coupling = with_lane(look.coupling, lane, factor * R[1] if both else 0.0)


@inline
def read_look(book: Ref, inbox: Ref, node: Ref, sensor: int, state: Ref, look: Ref, lane: int) -> int:
    """Fill one lane of a cleared look. Returns a bit for each reading in it."""
    fields, settings = inbox.sensors[sensor], book.sensors[sensor]
    given = present = 0
    sigma = math.nan
    for index in range(fields.count):
        quantity, value = fields.fields[index].quantity, node.values[fields.fields[index].column]
        if quantity >= SIGMA:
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
            present |= _along(look, lane, quantity, direction, value, variance)
        elif quantity < READINGS:
            look.z[quantity, lane], look.r[quantity, lane] = value, variance
            present |= 1 << quantity
        else:
            book.given[quantity], book.given_variance[quantity] = value, variance
    if present & POLAR:
        look.bistatic = with_lane(look.bistatic, lane, settings.bistatic)
        for axis in range(3):
            at, moving = SENSOR_X + axis, SENSOR_VX + axis
            look.transmitter[axis, lane] = settings.transmitter[axis]
            look.receiver[axis, lane] = book.given[at] if has(given, at) else settings.site[axis]
            look.receiver_velocity[axis, lane] = book.given[moving] if has(given, moving) else 0.0
    if given & _GEODETIC:
        present |= _read_geodetic(book, state, given, look, lane)
    if has(given, WAVEFORM) and present & POLAR:
        _add_waveform_noise(book, settings, state, look, lane)
    if given >> COVARIANCE & 63:
        _decorrelate(book, given, present, look, lane)
    return present
