"""Bands and alarms over any pipeline's estimates, and the events that say when an alarm changes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.jit import Direct, kernel
from kalmix.engine.stream.estimator import FIRST_COLUMN, ROW, SLOT, TIME, Choice, Floats, Layout, Shape, Snapshot
from kalmix.engine.stream.stored import Indexes, text_column, texts_in

# An event's `ROW` is the index of the estimate that caused it.
NAME, ACTIVE, VALUE, SENSOR = range(FIRST_COLUMN, FIRST_COLUMN + 4)
_FLAG = (False, True)


@dataclass(frozen=True)
class Bands:
    column: int
    edges: Sequence[float]
    names: Sequence[str]


@dataclass(frozen=True)
class Alarm:
    """Raised beyond `level`, and cleared only back at `clear`."""

    name: str
    column: int
    level: float
    clear: float
    sign: float  # 1 for above, -1 for below


@kernel
def _decide(
    estimates: Floats,
    rules: Floats,
    edges: Floats,
    columns: tuple[int, ...],
    latches: Floats,
    out: Floats,
    flips: Floats,
) -> bool:
    """Copy the estimates to `out` with their alarms and band. Returns whether any rule has flipped.

    A rule is a column, a level, a clearing level and a sign. One with a sign of 0 fires when a count goes up.
    """
    (width, banded, status, ended), flipped = columns, False
    for row in range(len(estimates)):
        estimate, slot = estimates[row], int(estimates[row, SLOT])
        for column in range(width):
            out[row, column] = estimate[column]
        if banded >= 0:
            band = 0
            while band < len(edges) and edges[band] <= estimate[banded]:
                band += 1
            out[row, -1] = math.nan if math.isnan(estimate[banded]) else band
        for rule in range(len(rules)):
            value, sign, was = estimate[int(rules[rule, 0])], rules[rule, 3], latches[slot, rule]
            if sign == 0.0:
                now = max(was, value)
            else:
                holds = not sign * value <= sign * rules[rule, 2] if was else sign * value > sign * rules[rule, 1]
                now = out[row, width + rule] = 1.0 if holds and (status < 0 or estimate[status] != ended) else 0.0
            latches[slot, rule], flips[row, rule] = now, now - was
            flipped |= now != was
    return flipped


class Decisions:
    def __init__(
        self,
        layout: Layout,
        width: int,
        bands: Bands | None,
        alarms: Sequence[Alarm],
        changes: tuple[int, int] | None,  # the columns of a count of changes, and of the figure that changed
        sensors: Sequence[str] | None,  # of a tracker, whose estimates end with news of their fit
        named_sensors: Sequence[str] = (),  # of any kind
    ) -> None:
        self._width, self._decided_width, self._sensors = width, width + len(alarms) + bool(bands), sensors
        self.given_width = width + 3 * bool(sensors)
        status = layout.get("status")
        ended = (status.column, status.options.index("ended")) if isinstance(status, Choice) else (-1, -1)
        self._columns = (width, bands.column if bands else -1, *ended)
        self._edges, self._kernel = np.array(bands.edges if bands else (), float), Direct(_decide)
        self._decides = bool(bands or alarms or changes)
        self._names = [*(alarm.name for alarm in alarms), *["change"] * bool(changes)]
        rules = [(alarm.column, alarm.level, alarm.clear, alarm.sign) for alarm in alarms]
        self._rules = np.array(rules + ([(changes[0], 0, 0, 0)] if changes else []), float).reshape(-1, 4)
        self._shown = np.array([*(alarm.column for alarm in alarms), *(changes or ())[1:]], int)
        self._latches = np.zeros((0, len(self._rules)))
        added: dict[str, Shape] = {"band": Choice(width + len(alarms), tuple(bands.names))} if bands else {}
        if alarms:
            added["alarms"] = {alarm.name: Choice(width + i, _FLAG) for i, alarm in enumerate(alarms)}
        self.layout = {**layout, **added}
        self.clock_event = "clock"
        while self.clock_event in self._names:  # a user's alarm keeps its name, and must not seem to be raised
            self.clock_event = "_" + self.clock_event
        self.event_names = (*self._names, "misfit", self.clock_event)
        self.event_layout: dict[str, Shape] = {"event": Choice(NAME, self.event_names)}
        self.event_layout |= {"active": Choice(ACTIVE, _FLAG), "value": VALUE}
        if sensors or named_sensors:
            self.event_layout["sensor"] = Choice(SENSOR, tuple(sensors or named_sensors))

    def uneventful(self, estimate: Floats, slots: int) -> list[float] | None:
        """What `decide` would make of one estimate; or None, with nothing changed, if it would raise an event."""
        (row,) = estimate.tolist()
        if self._sensors and row[self._width] >= 0:
            return None
        if not self._decides:
            return row[: self._width]  # type: ignore[no-any-return]
        decided, flips = self._apply(estimate, slots)
        if flips is None:
            return decided.tolist()[0]  # type: ignore[no-any-return]
        self._latches[int(row[SLOT])] -= flips[0]
        return None

    def decide(self, estimates: Floats, slots: int) -> tuple[Floats, Floats | None]:
        """The estimates with their decisions and without private columns, and any events."""
        found: list[NDArray[np.generic]] = []
        if self._sensors and not np.isnan(news := estimates[:, self._width]).all():
            rows = np.flatnonzero(~np.isnan(news))
            sensor, active, value = estimates[rows, self._width :].T
            found.append(np.array([rows, np.full(len(rows), len(self._names)), active, value, sensor]))
        estimates, flips = self._apply(estimates, slots) if self._decides else (estimates[:, : self._width], None)
        if flips is not None:
            rows, rules = np.nonzero(flips)
            values = estimates[rows, self._shown[rules]]
            found.append(np.array([rows, rules, flips[rows, rules] > 0, values, np.full(len(rows), math.nan)]))
        if not found:
            return estimates, None
        parts = np.hstack(found)
        parts = parts[:, np.argsort(parts[0], kind="stable")]
        events = np.empty((parts.shape[1], SENSOR + 1))
        events[:, :NAME], events[:, NAME:] = estimates[parts[0].astype(int), : TIME + 1], parts[1:].T
        events[:, ROW] = parts[0]
        return estimates, events

    def _apply(self, estimates: Floats, slots: int) -> tuple[Floats, Floats | None]:
        if len(self._latches) < slots:
            self._latches = np.vstack([self._latches, np.zeros((2 * slots - len(self._latches), len(self._rules)))])
        out, flips = np.empty((len(estimates), self._decided_width)), np.empty((len(estimates), len(self._rules)))
        flipped = self._kernel.call(
            np.ascontiguousarray(estimates), self._rules, self._edges, self._columns, self._latches, out, flips
        )
        return out, flips if flipped else None

    def release(self, slots: list[int]) -> None:
        if slots and len(self._latches):
            self._latches[[slot for slot in slots if slot < len(self._latches)]] = 0

    def snapshot(self, slots: Indexes) -> Snapshot:
        latches, decided = np.zeros((len(slots), len(self._rules))), slots[slots < len(self._latches)]
        latches[: len(decided)] = self._latches[decided]
        return {"alarms": text_column(self._names), "keys.alarms": latches}

    def restore(self, snapshot: Snapshot) -> None:
        stored, was = snapshot["keys.alarms"], texts_in(snapshot["alarms"])
        self._latches = np.zeros((len(stored), len(self._rules)))
        for index, name in enumerate(self._names):
            if name in was:
                self._latches[:, index] = stored[:, was.index(name)]
