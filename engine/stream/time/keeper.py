"""The memory that time is decided in, and its part of a snapshot."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.struct import Memory, array
from kalmix.engine.stream.stored import Indexes, Rewiring, Snapshot, columns_of, fields, fill, part, under
from kalmix.engine.stream.time.records import Clock, News, Sensor, Source, Timekeeper, Timeline, Wall

_LEAST_TOLERANCE = 2.0  # many captures and devices give whole seconds
_NEAR = 30 * 86400.0  # evidence can be sparse, so by default only a step this long is a leap
_SPARE = 128  # messages and keys that there is room for beyond a batch, so that a small one need not check
_CLOCK, _WALL, _SOURCE, _SENSOR = (fields(*each.dtype().names or ()) for each in (Clock, Wall, Source, Sensor))
_TIMELINE = fields("newest", "received", "sensor", "step", "gap_from", "gap_to", "gap_sensor", "heard")


class Keeper:
    def __init__(self, sensors: int, lateness: float) -> None:
        self.memory = memory = Memory(Timekeeper.dtype())
        memory.bind("timelines", np.zeros(1, Timeline.dtype()))
        memory.bind("sources", np.zeros(1, array(Source.dtype(), sensors)))
        memory.bind("sensors", np.zeros(sensors, Sensor.dtype()))
        memory.bind("news", np.zeros(1, News.dtype()))
        memory["sensor_count"], memory["lateness"], memory["tolerance"] = (
            sensors,
            lateness,
            max(lateness, _LEAST_TOLERANCE),
        )
        self.clock = memory["clock"]
        self.clock["now"] = memory.tables["timelines"]["newest"] = math.nan
        self.expect(_NEAR, math.inf, math.inf)
        self._news, self._room, self._slots = memory.word("news_count"), -1, 0

    def expect(self, near: float, doubts_after: float, doubts_scans_after: float) -> None:
        """An estimator's time scales, as `Timekeeper` describes them."""
        self.memory["near"], self.memory["doubts_after"] = near, doubts_after
        self.memory["doubts_scans_after"] = min(doubts_scans_after, doubts_after)

    def make_room(self, slots: int, messages: int) -> None:
        """Before each batch."""
        memory = self.memory
        memory.words[self._news] = 0
        self._room -= messages
        if self._room < 0 or slots > self._slots:
            memory.reserve("timelines", slots + _SPARE + 1, self._slots + 1)
            memory.reserve("sources", (used := int(memory["source_rows"]) + 1) + messages + _SPARE, used)
            memory.reserve("news", 2 * (messages + _SPARE))
            self._room, self._slots = _SPARE, slots + _SPARE

    def news(self) -> NDArray[Any] | None:
        """The offsets that the last batch found or lost, as `News`."""
        count = self.memory.words[self._news]
        return self.memory.tables["news"][:count] if count else None

    def offsets(self) -> list[float]:
        """For each sensor, the last that was found, or 0."""
        return self.memory.tables["sensors"]["offset"].tolist()  # type: ignore[no-any-return]

    def snapshot(self, slots: Indexes) -> Snapshot:
        """The timeline of the scans comes first. A source is stored only if there is something to say of it."""
        self.make_room(int(slots.max(initial=0)) + 1, 0)
        tables = self.memory.tables
        lines = tables["timelines"][np.append(0, slots + 1)]
        sources = tables["sources"][lines["sources"]]
        owners, sensors = np.nonzero((sources["offset"] != 0) | (sources["last"] != 0))
        return {
            **under("clock.", columns_of(self.clock.copy(), _CLOCK)),
            **under("time.wall.", columns_of(self.memory["wall"].copy(), _WALL)),
            **under("time.sensors.", columns_of(tables["sensors"].copy(), _SENSOR)),
            **under("time.lines.", columns_of(lines, _TIMELINE)),
            **under(
                "time.sources.", columns_of(sources[owners, sensors], _SOURCE) | {"line": owners, "sensor": sensors}
            ),
        }

    def restore(self, snapshot: Snapshot, rewiring: Rewiring) -> None:
        stored, tables, then = part("time.sources.", snapshot), self.memory.tables, np.array(rewiring.sensors)
        self.make_room(rewiring.keys, len(stored["line"]))
        fill(self.clock, _CLOCK, part("clock.", snapshot))
        fill(self.memory["wall"], _WALL, part("time.wall.", snapshot))
        for name, column in part("time.sensors.", snapshot).items():
            tables["sensors"][name][then >= 0] = column[then[then >= 0]]
        fill(lines := tables["timelines"][: rewiring.keys + 1], _TIMELINE, part("time.lines.", snapshot))
        if not np.array_equal(then, np.arange(len(snapshot["time.sensors.offset"]))):
            lines["heard"], lines["sensor"], lines["gap_from"] = -1, -1, math.nan
        kept, sensors = np.nonzero(stored["sensor"][:, None] == then)
        owners, rows = np.unique(stored["line"][kept], return_inverse=True)
        lines["sources"][owners], self.memory["source_rows"], self._room = np.arange(len(owners)) + 1, len(owners), -1
        for name in _SOURCE:
            tables["sources"][name][rows + 1, sensors] = stored[name][kept]
