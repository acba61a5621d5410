"""Whether a screened message may join its track: complete, and new."""

import math

from kalmix.engine.compiled.jit import inline, routine
from kalmix.engine.compiled.struct import Array
from kalmix.engine.stream.history import NONE
from kalmix.engine.stream.inbox import MOST_FIELDS, Batch, Message, value_of
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.tracking.spec import COVARIANCE, LAT, LON, OWN, SENSOR_X, SIGMA, WAVEFORM
from kalmix.engine.tracking.table import TrackTable


@routine
def _is_positive(inbox: Batch, values: Array[float], sensor: int) -> bool:
    """A covariance is whole and positive, or absent."""
    xx, xy = value_of(inbox, values, sensor, COVARIANCE), value_of(inbox, values, sensor, COVARIANCE + 1)
    xz, yy = value_of(inbox, values, sensor, COVARIANCE + 2), value_of(inbox, values, sensor, COVARIANCE + 3)
    yz, zz = value_of(inbox, values, sensor, COVARIANCE + 4), value_of(inbox, values, sensor, COVARIANCE + 5)
    if math.isnan(xy) and math.isnan(yy) and math.isnan(xz) and math.isnan(yz) and math.isnan(zz):
        return not xx <= 0.0
    left = yy - xy * xy / xx
    flat = math.isnan(xz) and math.isnan(yz) and math.isnan(zz)
    return xx > 0.0 and left > 0.0 and (flat or zz - xz * xz / xx - (yz - xy * xz / xx) ** 2 / left > 0.0)


@inline
def _lacks(inbox: Batch, message: Message, sensor: int, quantity: int) -> bool:
    return math.isnan(value_of(inbox, message.values, sensor, quantity))


@routine
def _lacks_an_input(inbox: Batch, message: Message, sensor: int) -> bool:
    fields, reads, lacks = inbox.sensors[sensor].fields, False, False
    for index in range(MOST_FIELDS):
        is_absent = math.isnan(message.values[fields[index].column])
        reads |= fields[index].is_reading > 0 and not is_absent
        lacks |= OWN <= fields[index].quantity < SIGMA and is_absent
    return reads and lacks


@inline
def check_sensors(table: TrackTable, inbox: Batch, message: Message) -> Reason:
    """Hold each sensor to its reach and to whole positions."""
    for sensor in range(message.sensor, message.sensor_stop):
        settings = table.sensors[sensor]
        if table.earth and _lacks(inbox, message, sensor, LAT) != _lacks(inbox, message, sensor, LON):
            return Reason.INCOMPLETE
        if settings.snr and message.readings and _lacks(inbox, message, sensor, WAVEFORM):
            return Reason.INCOMPLETE
        if settings.inputs and _lacks_an_input(inbox, message, sensor):
            return Reason.INCOMPLETE
        if settings.has_covariance and not _is_positive(inbox, message.values, sensor):
            return Reason.IMPOSSIBLE_VALUE
        if settings.needs_place or settings.max_range < math.inf:
            distance2 = 0.0
            for axis in range(table.dimensions):
                site = value_of(inbox, message.values, sensor, SENSOR_X + axis)
                site = settings.place[axis] if math.isnan(site) else site
                if math.isnan(site) and message.readings:
                    return Reason.INCOMPLETE
                offset = value_of(inbox, message.values, sensor, axis) - (0.0 if settings.is_mounted else site)
                distance2 += 0.0 if math.isnan(offset) else offset * offset
            if distance2 > settings.max_range**2 and not message.is_scan:
                return Reason.IMPOSSIBLE_VALUE
    return Reason.ACCEPTED


@inline
def note_places(table: TrackTable, inbox: Batch, message: Message) -> None:
    """A moving sensor is where it last said. The message is given that place, so that a rewind finds it there."""
    now = inbox.timekeeper[0].clock.now
    for sensor in range(message.sensor, message.sensor_stop):
        fields, settings = inbox.sensors[sensor], table.sensors[sensor]
        place = settings.place
        for index in range(fields.count - 1, -1, -1):
            field = fields.fields[index]
            if not SENSOR_X <= field.quantity < COVARIANCE:
                break
            if math.isnan(message.values[field.column]):
                message.values[field.column] = place[field.quantity - SENSOR_X] if settings.moves else math.nan
            elif not (settings.moves and message.time < settings.placed_at <= now):  # an older place is not where it is
                place[field.quantity - SENSOR_X] = message.values[field.column]
                settings.moves, settings.placed_at = 1, message.time


@routine
def is_repeat(table: TrackTable, inbox: Batch, index: int, message: Message) -> bool:
    """Blank each reading that its sensor has already given for this time. True if none is left."""
    while index != NONE and table.nodes[index].time == message.time:
        node = table.nodes[index]
        for sensor in range(max(node.sensor, message.sensor), min(node.sensor_stop, message.sensor_stop)):
            lat, lon = value_of(inbox, message.values, sensor, LAT), value_of(inbox, message.values, sensor, LON)
            moved = lat != value_of(inbox, node.values, sensor, LAT) or lon != value_of(inbox, node.values, sensor, LON)
            for at in range(inbox.sensors[sensor].count):
                field = inbox.sensors[sensor].fields[at]
                same = field.is_reading and message.values[field.column] == node.values[field.column]
                if same and not (moved and field.quantity in (LAT, LON)):
                    message.values[field.column] = math.nan
                    message.readings -= 1
        index = node.previous
    return message.readings == 0
