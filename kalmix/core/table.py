"""Tables into and out of `Engine.feed_table`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.adapters.tables import Cells, Columns
from kalmix.engine.stream.estimates import Estimates, gather
from kalmix.engine.stream.estimator import TIME, Choice, Layout, Shape


def as_columns(frame: Any) -> Columns:
    names = getattr(frame, "column_names", None) or getattr(getattr(frame, "dtype", None), "names", None)
    columns: dict[str, Cells] = {}
    for name in names or getattr(frame, "columns", frame):
        cells = frame[name]
        columns[str(name)] = cells if isinstance(cells, list | tuple) else np.asarray(cells)
    lengths = {name: len(cells) if getattr(cells, "ndim", 1) else None for name, cells in columns.items()}
    if len(set(lengths.values())) > 1 or None in lengths.values():
        raise ValueError(f"the columns must be arrays of one length, not {lengths}")
    return Columns(columns, next(iter(lengths.values()), 0) or 0, nan_is_absent=True)


class Gathered:
    """One pipeline's estimates, copied once, while they are in the processor's cache, to where they will stay."""

    def __init__(self, layout: Layout, expected: int) -> None:
        self._order = [TIME] * (TIME + 1)
        self._layout = {name: self._renumbered(shape) for name, shape in layout.items()}
        self._columns = np.array(self._order[TIME:])
        self._numbers, self._count = np.empty((len(self._order), expected + expected // 8 + 16)), 0
        self._blocks: list[Estimates] = []

    def _renumbered(self, shape: Shape) -> Shape:
        """So that each list is a run of columns, and needs no second copy."""
        if isinstance(shape, Mapping):
            return {name: self._renumbered(part) for name, part in shape.items()}
        if isinstance(shape, list):
            return [self._renumbered(part) for part in shape]
        self._order.append(shape if isinstance(shape, int) else shape.column)
        return len(self._order) - 1 if isinstance(shape, int) else Choice(len(self._order) - 1, shape.options)

    def add(self, block: Estimates, first_row: int) -> None:
        start, self._count = self._count, self._count + len(block)
        if self._count > self._numbers.shape[1]:
            filled, self._numbers = self._numbers[:, :start], np.empty((len(self._order), 2 * self._count))
            self._numbers[:, :start] = filled
        gather(block.numbers, self._columns, self._numbers[TIME:], start)
        self._blocks.append(replace(block, rows=block.rows + first_row))

    def columns(self) -> dict[str, NDArray[Any]]:
        keys, rows, seq = (np.concatenate([getattr(b, part) for b in self._blocks]) for part in ("keys", "rows", "seq"))
        numbers = self._numbers[:, : self._count].T
        return Estimates(self._blocks[0].pipeline, self._layout, numbers, keys, rows, seq).columns() | {"row": rows}
