"""What every estimator kind offers, and the shape of what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Snapshot = dict[str, NDArray[Any]]

# An estimator answers with a matrix, a row an estimate. It starts with these columns; its layout names the others.
ROW, SLOT, TIME, FIRST_COLUMN = 0, 1, 2, 3


@dataclass(frozen=True)
class Choice:
    """A column that holds an index into `options`."""

    column: int
    options: tuple[str | bool, ...]


Shape = int | Choice | list["Shape"] | Mapping[str, "Shape"]
Layout = Mapping[str, Shape]  # an estimate's fields, with a column at each leaf. A field that is NaN is left out


class Estimator(Protocol):
    """Beliefs by slot. It reads messages from the inbox that it was made with, and marks there those it rejects.

    A returned matrix is only good until the next call. Results do not depend on how messages are batched.
    """

    layout: Layout
    needs_ticks: bool

    def feed(self, slots: int) -> Floats:
        """Take the screened inbox, whose slots are all below `slots`."""

    def tick(self, seconds: float, now: float) -> Floats:
        """Let live time pass; `now` is the wall clock."""

    def vacant(self, slots: list[int]) -> list[int]:
        """Those of `slots` that hold no belief, and any that have lost theirs since the last call."""

    def forget(self, slot: int) -> Floats:
        """Drop a belief, with a last estimate if the kind has one for that."""

    def snapshot(self) -> Snapshot:
        """The whole state as arrays of plain numbers, which may be views."""

    def restore(self, snapshot: Snapshot, sensors: Sequence[int]) -> None:
        """`sensors` gives each sensor's index when the snapshot was taken, or -1 for one that is new."""
