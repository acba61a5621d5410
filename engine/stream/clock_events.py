"""Events that say when a source's clock is found to be off, and when it is right again."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.stream.decisions import ACTIVE, NAME, SENSOR, VALUE
from kalmix.engine.stream.estimator import ROW, TIME, Floats, Snapshot
from kalmix.engine.stream.stored import text_column, texts_in

_MOST_WAITING = 256  # for one estimate; the oldest make way


class ClockEvents:
    """An event is numbered and published with an estimate. If its message has none, it waits for the next."""

    def __init__(self, name: int, names_sensors: bool) -> None:
        self._name, self._names_sensors = name, names_sensors
        self.waiting: list[
            tuple[int, str, int, float, float]
        ] = []  # row in this batch or -1, key, sensor, offset, time

    def note(self, news: NDArray[Any], keys: list[str]) -> None:
        rows, *rest = (news[name].tolist() for name in ("row", "sensor", "offset", "time"))
        self.waiting += sorted(zip(rows, keys, *rest, strict=True), key=lambda each: each[0])

    def take(self, estimates: Floats) -> tuple[Floats, list[str]]:
        """The events that these estimates carry, and their keys."""
        rows, carried = estimates[:, ROW], dict[int, list[tuple[int, str, int, float, float]]]()
        for each, first in zip(self.waiting, np.searchsorted(rows, [row for row, *_ in self.waiting]), strict=True):
            # The last of a message's estimates, since those of tracks that it found ended come before its own.
            at = int(np.searchsorted(rows, rows[first], "right")) - 1 if first < len(rows) else -1
            carried.setdefault(at, []).append(each)
        self.waiting = [(-1, *each[1:]) for each in carried.pop(-1, [])[-_MOST_WAITING:]]
        due = [(at, *each[1:]) for at, own in carried.items() for each in own[-_MOST_WAITING:]]
        events = np.zeros((len(due), SENSOR + 1))
        for event, (at, _, sensor, offset, time) in zip(events, due, strict=True):
            named = sensor if self._names_sensors else math.nan
            event[[ROW, TIME, NAME, ACTIVE, VALUE, SENSOR]] = at, time, self._name, offset != 0, offset, named
        return events, [key for _, key, *_ in due]

    def snapshot(self) -> Snapshot:
        numbers = np.array([each[2:] for each in self.waiting], float).reshape(-1, 3)
        return {
            "time.events.key": text_column(key for _, key, *_ in self.waiting),
            "time.events.sensor": numbers[:, 0].astype(np.int64),
            "time.events.offset": numbers[:, 1].copy(),
            "time.events.time": numbers[:, 2].copy(),
        }

    def restore(self, snapshot: Snapshot, sensors: dict[int, int]) -> None:
        """`sensors` gives the present index of each stored one that remains."""
        columns = (snapshot[f"time.events.{name}"].tolist() for name in ("sensor", "offset", "time"))
        stored = zip(texts_in(snapshot["time.events.key"]), *columns, strict=True)
        self.waiting = [(-1, key, sensors[was], offset, time) for key, was, offset, time in stored if was in sensors]
