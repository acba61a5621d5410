"""What every estimator kind offers, and the shape of what it answers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.stream.stored import Indexes, Rewiring
from kalmix.engine.stream.stored import Snapshot as Snapshot

type Floats = NDArray[np.float64]

# An estimator answers with a matrix, a row an estimate. It starts with these columns; its layout names the others.
ROW, SLOT, TIME, FIRST_COLUMN = 0, 1, 2, 3


@dataclass(frozen=True)
class Choice:
    """A column that holds an index into `options`."""

    column: int
    options: tuple[str | bool, ...]


class Whole(int):
    """A column that holds a whole number, which is written with no point."""


type Shape = int | Choice | list[Shape] | Mapping[str, Shape]
type Layout = Mapping[str, Shape]  # an estimate's fields, with a column at each leaf. A field that is NaN is left out


def leaves(shape: Shape, path: str = "") -> Iterator[tuple[str, int | Choice]]:
    """Each leaf with its dotted path."""
    if isinstance(shape, int | Choice):
        yield path, shape
    else:
        for name, part in enumerate(shape) if isinstance(shape, list) else shape.items():
            yield from leaves(part, f"{path}.{name}" if path else str(name))


class Slots(Protocol):
    slots: int  # every slot is below this
    names: Any  # by slot

    def get(self, key: str, default: int, /) -> int: ...

    def __getitem__(self, key: str, /) -> int:
        """A new key is given a slot."""


class Estimator(Protocol):
    """Beliefs by slot. It reads messages from the inbox that it was made with, and marks there those it rejects.

    A returned matrix is only good until the next call. Results do not depend on how messages are batched.
    """

    layout: Layout
    width: int  # the columns that the layout uses; any after them are the estimator's own
    headline: str  # the path of the figure that matters most
    needs_ticks: bool

    def feed(self, keys: Slots) -> Floats:
        """Take the screened inbox."""

    def tick(self, seconds: float, now: float) -> Floats:
        """Let live time pass; `now` is the wall clock."""

    def restate(self) -> Floats:
        """The present estimate of each belief that is kept for ever, for a consumer that has lost them."""

    def vacant(self, slots: list[int]) -> list[int]:
        """Those of `slots` that hold no belief, and any that have lost theirs since the last call."""

    def forget(self, slot: int) -> Floats:
        """Drop a belief, with a last estimate if the kind has one for that."""

    def snapshot(self, slots: Indexes) -> Snapshot:
        """A copy of the whole state, with the keys in the order of `slots`, which are all that hold a belief."""

    def restore(self, snapshot: Snapshot, rewiring: Rewiring) -> None:
        """Into a new estimator. The stored keys take the first slots."""
