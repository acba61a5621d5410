"""Keys and sensors by name."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.adapters.tables import Cells
from kalmix.engine.stream.inbox import ANY_SENSOR, FOREIGN, KEY_ABSENT, KEY_BLANK, KEYED, UNKNOWN
from kalmix.intake.cells import as_text

DEFAULT_KEY = "default"
LONGEST_KEY = 256
_MOST_FOREIGN = 1 << 18


class _Index:
    """Numbers by name. A cell is read as text only when the cell itself is not known."""

    known: dict[Any, int]  # a plain dict, which is the quickest to look in

    def _find(self, cell: Any) -> int:
        raise NotImplementedError

    def __getitem__(self, cell: Any) -> int:
        found = self.known.get(cell)
        return self._find(cell) if found is None else found

    def column(self, cells: Cells) -> NDArray[np.int64]:
        if isinstance(cells, np.ndarray):
            if cells.dtype.kind in "iu":
                distinct, back = np.unique(cells, return_inverse=True)
                return self.column(distinct.tolist())[back]
            cells = cells.tolist()
        try:
            found = itemgetter(*cells)(self.known) if len(cells) > 1 else [self[cell] for cell in cells]
        except KeyError:
            found = self._with_new(cells)
        except TypeError:
            found = self._with_odd(cells)
        return np.frombuffer(struct.pack(f"{len(cells)}q", *found), np.int64)

    def _with_new(self, cells: Sequence[Any]) -> Sequence[int]:
        if not set(map(type, cells)) <= {str, int, type(None)}:
            return self._with_odd(cells)
        distinct = {cell: self[cell] for cell in dict.fromkeys(cells)}
        return itemgetter(*cells)(distinct)  # type: ignore[no-any-return]

    def _with_odd(self, cells: Sequence[Any]) -> Sequence[int]:
        """A list or an object cannot be hashed, and True would pass for 1."""
        return [UNKNOWN if as_text(cell) is None else self[cell] for cell in cells]


class Sensors(_Index):
    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self.known = {None: ANY_SENSOR, "": ANY_SENSOR} | {name: i for i, name in enumerate(self.names)}

    def _find(self, cell: Any) -> int:
        if not self.names:
            return ANY_SENSOR
        return self.known.get(as_text(cell) or cell, UNKNOWN if as_text(cell) != "" else ANY_SENSOR)


class Keys(_Index):
    """Gives each key a slot, the index of its belief, and reuses the slots of keys that are gone."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = np.array([*names, None], object)
        self.slots = len(self.names) - 1
        self.known = {name: slot for slot, name in enumerate(self.names[:-1])}
        self.get = self.known.get
        self._free: list[int] = []
        self._is_own: Callable[[str], bool] | None = None
        self._foreign: list[str] = []  # other partitions' keys, which are in `known` only to be found quickly
        self.fresh: list[int] = []  # handed out since the last `release`

    def __len__(self) -> int:
        return len(self.known) - len(self._foreign)

    def __iter__(self) -> Iterator[str]:
        return (key for key, slot in self.known.items() if slot != FOREIGN)

    def __contains__(self, key: object) -> bool:
        return self.known.get(key, FOREIGN) != FOREIGN

    def taken(self) -> NDArray[np.intp]:
        """The slots in use."""
        return np.delete(np.arange(self.slots), self._free)

    def keep_to(self, is_own: Callable[[str], bool]) -> None:
        """From now on, give a slot only to a key that passes."""
        self._is_own = is_own
        while self._foreign:
            del self.known[self._foreign.pop()]

    def _find(self, cell: Any) -> int:
        if (key := as_key(cell)) is None:
            return UNKNOWN
        if key in self.known:
            return self.known[key]
        if self._is_own and not self._is_own(key):
            if len(self._foreign) >= _MOST_FOREIGN:
                self.keep_to(self._is_own)
            self._foreign.append(key)
            self.known[key] = FOREIGN
            return FOREIGN
        if not self._free:
            self._free.append(self.slots)
            self.slots += 1
            if self.slots > len(self.names):
                self.names = np.concatenate([self.names, np.full(len(self.names), None)])
        self.known[key] = slot = self._free.pop()
        self.names[slot] = key
        self.fresh.append(slot)
        return slot

    def lacking(self, cells: Cells | None, slots: NDArray[np.int64]) -> NDArray[np.int64] | int:
        """`how_keyless` for each cell, given the slots that they have just had."""
        if cells is None:
            return KEY_ABSENT
        if DEFAULT_KEY not in self.known:
            return KEYED
        found, rows = np.full(len(slots), KEYED), np.flatnonzero(slots == self.known[DEFAULT_KEY])
        found[rows] = [how_keyless(cells[row]) for row in rows.tolist()]
        return found

    def release(self, slots: list[int]) -> None:
        for slot in slots:
            del self.known[self.names[slot]]
            self.names[slot] = None
        self._free += slots
        self.fresh = []


def as_key(cell: Any) -> str | None:
    key = as_text(cell)
    if key is None or isinstance(cell, bool) or len(key) > LONGEST_KEY or not _is_unicode(key):
        return None
    return key or DEFAULT_KEY


def how_keyless(cell: Any) -> int:
    if isinstance(cell, str):
        return KEYED if cell.strip() else KEY_BLANK
    return KEY_ABSENT if cell is None or as_text(cell) == "" else KEYED


def _is_unicode(text: str) -> bool:
    """Python's text can hold half a surrogate pair, which JSON and MQTT cannot."""
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)
