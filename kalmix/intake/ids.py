"""Recognise a `message_id` that has been counted already."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.adapters.tables import Cells
from kalmix.engine.stream.reasons import SPENDING, Reason
from kalmix.engine.stream.stored import Snapshot, text_column, texts_in
from kalmix.intake.cells import as_text
from kalmix.intake.keys import LONGEST_KEY

type Name = tuple[str, int, str]  # key, sensor and id
type Marked = list[tuple[int, Name, int]]  # row, name and turn


class MessageIds:
    def __init__(self, horizon: int) -> None:
        self._horizon = horizon
        self._turn = 0  # messages with an id so far
        self._seen: OrderedDict[Name, int] = OrderedDict()  # at which turn, oldest first

    def mark(self, messages: NDArray[Any], keys: Cells, ids: Cells) -> Marked:
        """Reject the repeats of earlier batches. One within this batch gets a `twin`, whose fate is not yet known."""
        marked: Marked = []
        latest: dict[Name, tuple[int, int]] = {}
        reasons, twins = messages["reason"], messages["twin"]
        rows = zip(ids, keys, messages["sensor"].tolist(), reasons.tolist(), strict=True)
        for row, (cell, key, sensor, reason) in enumerate(rows):
            if reason or cell is None or (text := as_text(cell)) == "":
                continue
            if text is None or len(text) > LONGEST_KEY:
                reasons[row] = Reason.BAD_ID
                continue
            self._turn += 1
            name, oldest = (key, sensor, text), max(self._turn - self._horizon, 1)
            if self._seen.get(name, 0) >= oldest:
                reasons[row] = Reason.DUPLICATE
            elif name in latest and latest[name][1] >= oldest:
                twins[row] = row - latest[name][0]
            latest[name] = row, self._turn
            marked.append((row, name, self._turn))
        return marked

    def spend(self, messages: NDArray[Any], marked: Marked) -> None:
        reasons, seen = messages["reason"].tolist() if marked else [], self._seen
        for row, name, turn in marked:
            if reasons[row] in SPENDING:
                seen[name] = turn
                seen.move_to_end(name)
        while len(seen) > self._horizon:
            seen.popitem(last=False)

    def snapshot(self) -> Snapshot:
        keys, sensors, ids = zip(*self._seen, strict=True) if self._seen else ((), (), ())
        ages = self._turn - np.fromiter(self._seen.values(), np.int64)
        return {"key": text_column(keys), "sensor": np.array(sensors, np.int64), "id": text_column(ids), "age": ages}

    def restore(self, stored: Snapshot, sensors: Mapping[int, int]) -> None:
        self._turn = 1 + int(stored["age"].max(initial=0))
        rows = texts_in(stored["key"]), stored["sensor"].tolist(), texts_in(stored["id"]), stored["age"].tolist()
        self._seen = OrderedDict(
            ((key, sensors[old], text), self._turn - age)
            for key, old, text, age in zip(*rows, strict=True)
            if old in sensors
        )
