"""A batch of messages as numbers, and the checks that every estimator kind shares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.jit import Direct, inline, kernel, routine
from kalmix.engine.compiled.struct import Array, Memory, Rows, Struct, sized
from kalmix.engine.stream.estimator import Floats
from kalmix.engine.stream.reasons import SPENDING, Reason
from kalmix.engine.stream.time.keeper import Keeper
from kalmix.engine.stream.time.records import Timekeeper

ANY_SENSOR = -1
UNKNOWN = -2  # a sensor or a key that cannot be read
FOREIGN = -3  # the slot of a key that another partition keeps; its messages only move the clock
NO_COLUMN = -1
MOST_FIELDS = 28
KEYED, KEY_ABSENT, KEY_BLANK = range(3)  # what a message says of its key
MOST_CODES = 2
_CODE_TOLERANCE = 1e-6  # a change of unit may round a code
_ENVELOPE = ("time", "arrival", "slot", "sensor", "stamp", "fold")
_TILE = 64  # messages filled at a time, which stay in the nearest cache
_LATEST_SECONDS = 1e11  # the year 5138: a larger time can only be in ms, us or ns


class Message(Struct):
    """In `values`, NaN is an absent quantity and infinity one that could not be read."""

    time: float
    arrival: float  # NaN unless live
    stamp: float  # when a capture received it, or the earliest that a queued one can be from; else NaN
    fold: float  # seconds after `time` that it may also mean, in the hour that a time zone has twice
    slot: int  # of its key
    keyless: int  # `KEYED`, or how it lacks a key. Only set where keys name targets
    sensor: int  # the sensors that it speaks for are range(sensor, sensor_stop)
    sensor_stop: int
    readings: int
    left_out: int  # impossible values that it does without
    left_out_of: int  # their sensor
    is_scan: int  # its detections are in the inbox's `scans`
    twin: int  # how many rows back the last message with the same id is, or 0
    reason: int
    has_time: int  # of its own
    # What `time.decision` finds.
    disordered: int  # it is further behind its key than `lateness`, and order matters
    rewinds: int  # its key's later times were wrong, and are to be taken back
    skipped: float  # seconds of the step to it that never passed, as a clock was set
    awaited: float  # seconds for which to keep the history before it, where a backlog may follow
    culprit: int  # the column that it was rejected for
    values: Array[float] = sized("columns")


@dataclass(frozen=True)
class Field:
    """One quantity of one sensor."""

    quantity: int  # as the estimator kind numbers them
    column: int
    low: float
    high: float
    is_reading: bool = True  # and not context, such as where the sensor is
    contested: bool = False  # another sensor reads the same name
    is_dispensable: bool = False  # an impossible value costs the message only this field
    is_fix: bool = False  # latitude or longitude
    codes: tuple[float, ...] = (math.nan,) * MOST_CODES  # for "no data"


class _Field(Struct):
    quantity: int
    column: int
    low: float
    high: float
    is_reading: int
    contested: int
    is_dispensable: int
    is_fix: int
    codes: Array[float] = sized(MOST_CODES)


class SensorFields(Struct):
    count: int
    is_sifted: int  # some field has codes, or is dispensable
    has_keys: int  # it has given a reading with a key
    names_key: int  # the config says which field holds the key
    fields: Array[_Field] = sized("fields")


class Batch(Struct):
    """The inbox as a kernel sees it."""

    messages: Rows[Message]
    count: int
    columns: int
    sensors: Rows[SensorFields]
    sensor_count: int
    guess_time_unit: int
    needs_time: int
    untimed: int  # messages so far, while none has had a time
    last_time: float
    timekeeper: Rows[Timekeeper]  # one
    is_led: int  # it takes another pipeline's estimates, whose stamps are exact
    is_timed: int  # its messages' times were decided in another inbox
    staged: Rows[Array[float]]  # a row for each of `_ENVELOPE`, and then for each column


class Inbox:
    def __init__(
        self, sensors: Sequence[Sequence[Field]], columns: int, guess_time_unit: bool, needs_time: bool, keeper: Keeper
    ):
        rows = np.zeros(len(sensors), SensorFields.dtype(fields=max(MOST_FIELDS, *map(len, sensors))))
        for row, fields in zip(rows, sensors, strict=True):
            row["count"] = len(fields)
            row["is_sifted"] = any(field.is_dispensable or not np.isnan(field.codes).all() for field in fields)
            row["fields"][: len(fields)] = [tuple(vars(field).values()) for field in fields]
        self.columns = columns
        self.memory = memory = Memory(Batch.dtype())
        memory.bind("sensors", rows)
        memory.bind("messages", np.zeros(1, Message.dtype(columns=columns)))
        memory.bind("staged", np.zeros((len(_ENVELOPE) + columns, 1)))
        self._given = np.zeros(len(_ENVELOPE) + columns, bool)
        self._count, self._screen, self._fill = memory.word("count"), Direct(_screen), Direct(_fill)
        self.words = memory.tables["messages"].view(np.int64).data  # of the messages
        memory["sensor_count"], memory["columns"], memory["last_time"] = len(sensors), columns, math.nan
        memory["guess_time_unit"], memory["needs_time"] = guess_time_unit, needs_time
        self.count, self.keeper = 0, keeper
        memory.bind("timekeeper", keeper.memory.whole.reshape(1))
        self.scans: dict[int, Floats] = {}  # by row: each detection's values, then its age in seconds and its strength
        self._sensors, self.is_context = sensors, np.ones(columns, bool)
        self.is_context[[field.column for fields in sensors for field in fields if field.is_reading]] = False
        # Most feeds never say where their sensors are. Context at the end of a sensor's fields rests until it is used.
        self._resting = set(np.flatnonzero(self.is_context).tolist())
        rows["count"] = [
            max((at + 1 for at, field in enumerate(own) if field.is_reading), default=0) for own in sensors
        ]

    def expect(self, column: int | None = None) -> None:
        """Before a message with a value in that column, or in any."""
        if column is None or column in self._resting:
            self._resting.clear()
            self.memory.tables["sensors"]["count"] = list(map(len, self._sensors))

    def fields_of(self, sensor: int) -> Sequence[Field]:
        return self._sensors[sensor]

    def twin(self) -> Inbox:
        """For messages that the estimator makes itself."""
        twin = Inbox(self._sensors, self.columns, guess_time_unit=False, needs_time=True, keeper=self.keeper)
        twin.memory["is_timed"] = True
        twin.expect()
        return twin

    def open(self, count: int) -> NDArray[Any]:
        """Rows for the next batch, to be filled with time, arrival, slot, sensor, reason and values."""
        self.memory["count"] = self.count = count
        messages = self.memory.reserve("messages", count)
        self.words = messages.view(np.int64).data
        return messages[:count]

    def open_one(self) -> memoryview:
        self.memory.words[self._count] = self.count = 1
        self.scans = {}
        return self.words

    def fill(self, count: int, columns: Sequence[Any]) -> tuple[NDArray[Any], bool]:
        """Open a batch from `_ENVELOPE` and the values, None where absent. Says too whether any could not be read."""
        messages = self.open(count)
        if self.memory.tables["staged"].shape[1] < count:
            self.memory.bind("staged", np.empty((len(columns), 2 * count + 8)))
        staged = self.memory.tables["staged"]
        for index, column in enumerate(columns):
            if column is not None:
                staged[index, :count] = column
                self.expect(index - len(_ENVELOPE))
        self._given[:] = [column is not None for column in columns]
        return messages, self._fill.call(self.memory, self._given)

    def screen(self) -> None:
        """Settle each message's time and sensors, and reject what no estimator should see."""
        self._screen.call(self.memory)


@kernel
def _fill(inbox: Batch, given: NDArray[np.bool_]) -> bool:
    staged, unread = inbox.staged, False
    for first in range(0, inbox.count, _TILE):
        stop = min(first + _TILE, inbox.count)
        for row in range(first, stop):
            message, slot, sensor = inbox.messages[row], int(staged[2][row]), int(staged[3][row])
            message.time, message.arrival = staged[0][row], staged[1][row] if given[1] else math.nan
            message.stamp, message.fold = staged[4][row] if given[4] else math.nan, staged[5][row] if given[5] else 0.0
            message.slot, message.sensor, message.is_scan, message.keyless = slot, sensor, 0, KEYED
            reason = Reason.UNKNOWN_SENSOR.value if sensor == UNKNOWN else 0
            message.reason = Reason.BAD_KEY.value if slot == UNKNOWN else reason
        for column in range(inbox.columns):
            source, is_given = staged[len(_ENVELOPE) + column], given[len(_ENVELOPE) + column]
            for row in range(first, stop):
                inbox.messages[row].values[column] = value = source[row] if is_given else math.nan
                unread |= abs(value) == math.inf
    return unread


@inline
def value_of(inbox: Batch, values: Array[float], sensor: int, quantity: int) -> float:
    """NaN where the sensor or the message lacks it."""
    known = inbox.sensors[sensor]
    for index in range(known.count):
        if known.fields[index].quantity == quantity:
            return values[known.fields[index].column]
    return math.nan


@inline
def is_new(inbox: Batch, row: int) -> bool:
    """Whether an estimator should look at this message. An id is spent only by a message that was counted."""
    message = inbox.messages[row]
    if message.twin:
        twin = inbox.messages[row - message.twin].reason
        if twin in SPENDING:
            message.reason = Reason.DUPLICATE.value
    return message.reason == Reason.ACCEPTED


@inline
def _in_seconds(time: float) -> float:
    if time >= _LATEST_SECONDS * 1e6:
        return time / 1e9
    if time >= _LATEST_SECONDS * 1e3:
        return time / 1e6
    return time / 1e3 if time >= _LATEST_SECONDS else time


@kernel
def _rescale(times: Floats) -> None:
    for row in range(len(times)):
        times[row] = _in_seconds(times[row])


def all_in_seconds(times: Floats) -> Floats:
    """Rescale, in place, the times that can only be in ms, us or ns."""
    _rescale(times)
    return times


@inline
def _settle_time(inbox: Batch, message: Message) -> Reason:
    message.has_time = not math.isnan(message.time)
    if not message.has_time:
        message.time = message.stamp
    if not math.isnan(message.time):
        if inbox.guess_time_unit:
            message.time = _in_seconds(message.time)
        if not abs(message.time) < _LATEST_SECONDS:
            return Reason.BAD_TIME
        inbox.last_time = message.time
    elif not math.isnan(message.arrival):
        message.time = message.arrival
    elif math.isnan(inbox.last_time):
        message.time = inbox.untimed
        inbox.untimed += 1
    elif inbox.needs_time:
        return Reason.BAD_TIME
    else:
        message.time = inbox.last_time
    return Reason.ACCEPTED


@inline
def _is_code(field: _Field, value: float) -> bool:
    found = False
    for at in range(MOST_CODES):
        found |= abs(value - field.codes[at]) < _CODE_TOLERANCE
    return found


@routine
def _sift(known: SensorFields, message: Message, sensor: int) -> None:
    """Blank the codes for "no data", and the impossible values that the message can do without."""
    values, zeros, has_no_fix = message.values, 0, False
    for index in range(known.count):
        field = known.fields[index]
        if field.is_fix:
            zeros += values[field.column] == 0.0
            has_no_fix |= _is_code(field, values[field.column])
    sound = 0
    for index in range(known.count):
        field = known.fields[index]
        # A receiver that says 0, 0 has solved for nothing. One that sends codes has one for each thing it lacks.
        if zeros == 2 or (field.is_fix and has_no_fix) or _is_code(field, values[field.column]):
            values[field.column] = math.nan
        sound += field.is_reading and field.low <= values[field.column] <= field.high
    for index in range(known.count if sound else 0):
        field = known.fields[index]
        value = values[field.column]
        if field.is_dispensable and math.isfinite(value) and not field.low <= value <= field.high:
            values[field.column] = math.nan
            message.left_out, message.left_out_of = message.left_out + 1, sensor


@inline
def _check_key(inbox: Batch, message: Message) -> Reason:
    """Where a sensor names its targets, a reading with no key could be of any. Only earlier messages can show that."""
    for sensor in range(message.sensor, message.sensor_stop):
        known = inbox.sensors[sensor]
        if message.keyless == KEYED:
            known.has_keys = 1
        elif known.has_keys or (known.names_key and message.keyless == KEY_BLANK):
            return Reason.BAD_KEY
    return Reason.ACCEPTED


@inline
def _claim(inbox: Batch, message: Message) -> Reason:
    named = message.sensor != ANY_SENSOR
    first, stop = (message.sensor, message.sensor + 1) if named else (0, inbox.sensor_count)
    message.sensor, message.sensor_stop, message.readings = first, first + 1, 0
    for sensor in range(first, stop):
        if inbox.sensors[sensor].is_sifted and not message.is_scan:
            _sift(inbox.sensors[sensor], message, sensor)
        for index in range(inbox.sensors[sensor].count):
            field = inbox.sensors[sensor].fields[index]
            value = message.values[field.column]
            if math.isnan(value):
                continue
            if not field.low <= value <= field.high:
                message.culprit, message.sensor = field.column, sensor
                return Reason.BAD_VALUE if math.isinf(value) else Reason.IMPOSSIBLE_VALUE
            if field.is_reading:
                if field.contested and not named:
                    message.culprit = field.column
                    return Reason.AMBIGUOUS_SENSOR
                if message.readings == 0:
                    message.sensor = sensor
                message.sensor_stop = sensor + 1
                message.readings += 1
    return _check_key(inbox, message) if message.readings and not message.is_scan else Reason.ACCEPTED


@kernel
def _screen(inbox: Batch) -> None:
    for row in range(inbox.count):
        message = inbox.messages[row]
        message.culprit, message.twin, message.disordered, message.left_out = NO_COLUMN, 0, 0, 0
        message.rewinds, message.skipped, message.awaited = 0, 0.0, 0.0
        if message.reason == Reason.ACCEPTED:
            message.reason = _settle_time(inbox, message).value
        if message.reason == Reason.ACCEPTED:
            message.reason = _claim(inbox, message).value
