"""What snapshots are made of: named columns of plain numbers, copied to and from the kernels' structs by name.

No struct is ever stored, so its layout is free to change. A field that a snapshot does not name starts at zero.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray

from kalmix.engine.compiled.jit import kernel

type Snapshot = dict[str, NDArray[Any]]
type Fields = Mapping[str, str]  # each stored name, and the dotted path of its field in a struct
type Indexes = NDArray[np.intp]


@dataclass(frozen=True)
class Rewiring:
    """How today's config lines up with the one that a snapshot was taken under."""

    keys: int
    sensors: Sequence[int]  # each sensor's index then, or -1 for one that is new
    columns: Sequence[int] | None  # the same for a message's values; None if the kept messages cannot be read

    def values(self, stored: NDArray[np.float64]) -> NDArray[np.float64]:
        """Stored messages' values in today's columns."""
        return np.column_stack([stored, np.full(len(stored), np.nan)])[:, self.columns or []]


def fields(*names: str, **renamed: str) -> Fields:
    return {name: name for name in names} | renamed


def text_column(texts: Iterable[str]) -> NDArray[np.uint8]:
    """A JSON array. NumPy's own strings would all take the room of the longest."""
    return np.frombuffer(orjson.dumps(list(texts)), np.uint8)


def texts_in(column: NDArray[np.uint8]) -> list[str]:
    texts: list[str] = orjson.loads(column.tobytes())
    return texts


def columns_of(rows: NDArray[Any], named: Fields) -> Snapshot:
    """Views, so the rows must be a copy already."""
    return {name: reduce(lambda inner, step: inner[step], path.split("."), rows) for name, path in named.items()}


def fill(rows: NDArray[Any], named: Fields, stored: Snapshot) -> None:
    for name, column in columns_of(rows, named).items():
        column[...] = stored[name]


def under(prefix: str, columns: Snapshot) -> Snapshot:
    return {prefix + name: column for name, column in columns.items()}


def part(prefix: str, snapshot: Snapshot) -> Snapshot:
    return {name.removeprefix(prefix): snapshot[name] for name in snapshot if name.startswith(prefix)}


def runs(column: NDArray[Any], lengths: ArrayLike) -> list[NDArray[Any]]:
    """The arrays that were stored end to end."""
    return np.split(column.copy(), np.cumsum(lengths, dtype=np.intp))[:-1]


def positions(slots: Indexes, among: Indexes) -> Indexes:
    """Where each slot is among all the stored ones, which rise."""
    places = np.zeros(among.max(initial=0) + 1, np.intp)
    places[among] = np.arange(len(among))
    return places[slots]


@kernel
def _walk(links: Indexes, firsts: Indexes, lengths: Indexes, out: Indexes) -> None:
    at = 0
    for index in range(len(firsts)):
        row = firsts[index]
        for _ in range(lengths[index]):
            out[at], row = row, links[row]
            at += 1


def walk(links: ArrayLike, firsts: ArrayLike, lengths: ArrayLike) -> Indexes:
    """The rows of some linked lists, end to end."""
    links, firsts, lengths = (np.array(each, np.intp, ndmin=1) for each in (links, firsts, lengths))
    _walk(links, firsts, lengths, out := np.empty(lengths.sum(), np.intp))
    return out
