"""Keys and sensors by name."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.adapters.tables import Cells
from kalmix.engine.inbox import ANY_SENSOR
from kalmix.intake.cells import as_text

DEFAULT_KEY = "default"
LONGEST_KEY = 256
UNKNOWN = -2


class _Index(dict[Any, int]):
    """A dict that reads a cell as text only when the cell itself is not in it."""

    def column(self, cells: Cells) -> NDArray[np.int64]:
        if isinstance(cells, np.ndarray):
            if cells.dtype.kind in "iu":
                distinct, back = np.unique(cells, return_inverse=True)
                return self.column(distinct.tolist())[back]
            cells = cells.tolist()
        try:
            return np.fromiter(map(self.__getitem__, cells), np.int64, len(cells))
        except TypeError:  # a list or an object, which cannot be hashed
            return np.array([UNKNOWN if as_text(cell) is None else self[cell] for cell in cells])


class Sensors(_Index):
    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        super().__init__({None: ANY_SENSOR, "": ANY_SENSOR} | {name: i for i, name in enumerate(self.names)})

    def __missing__(self, cell: Any) -> int:
        return (
            self.get(as_text(cell) or cell, UNKNOWN if as_text(cell) != "" else ANY_SENSOR)
            if self.names
            else ANY_SENSOR
        )


class Keys(_Index):
    """Gives each key a slot, the index of its belief, and reuses the slots of keys that are gone."""

    def __init__(self, names: Iterable[str | None] = ()) -> None:
        self.names = np.array([*names, None], object)
        self.slots = len(self.names) - 1
        super().__init__({name: slot for slot, name in enumerate(self.names) if name is not None})
        self._free = [slot for slot in range(self.slots) if self.names[slot] is None]
        self.fresh: list[int] = []  # handed out since the last `release`

    def __missing__(self, cell: Any) -> int:
        key = as_text(cell)
        if key is None or isinstance(cell, bool) or len(key) > LONGEST_KEY or not _is_unicode(key):
            return UNKNOWN
        key = key or DEFAULT_KEY
        if key in self:
            return self[key]
        if not self._free:
            self._free.append(self.slots)
            self.slots += 1
            if self.slots > len(self.names):
                self.names = np.concatenate([self.names, np.full(len(self.names), None)])
        self[key] = slot = self._free.pop()
        self.names[slot] = key
        self.fresh.append(slot)
        return slot

    def release(self, slots: list[int]) -> None:
        for slot in slots:
            del self[self.names[slot]]
            self.names[slot] = None
        self._free += slots
        self.fresh = []


def _is_unicode(text: str) -> bool:
    """Python's text can hold half a surrogate pair, which JSON and MQTT cannot."""
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)
