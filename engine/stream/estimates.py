"""One pipeline's estimates from one batch, as columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.compiled.jit import kernel
from kalmix.engine.stream.estimator import TIME, Choice, Floats, Layout, Shape


@dataclass
class Estimates:
    pipeline: str
    layout: Layout
    numbers: Floats
    keys: NDArray[np.object_]
    rows: NDArray[np.int64]  # of the messages that they answer
    seq: NDArray[np.int64]
    events: Estimates | None = None  # their rows are indexes into these estimates, whose `seq` they share
    are_last: NDArray[np.bool_] | bool = False  # their keys have been forgotten

    def __len__(self) -> int:
        return len(self.numbers)

    def ended(self) -> NDArray[np.bool_]:
        """Which are the last of their key."""
        status = self.layout.get("status")
        if isinstance(status, Choice):
            return np.asarray(self.numbers[:, status.column] == status.options.index("ended"))
        return np.broadcast_to(self.are_last, len(self))

    def copy(self) -> Estimates:
        """One that stays good after its estimator is next called."""
        return replace(self, numbers=self.numbers.copy())

    def take(self, rows: NDArray[np.intp]) -> Estimates:
        """Without events."""
        return Estimates(
            self.pipeline, self.layout, self.numbers.take(rows, 0), self.keys[rows], self.rows[rows], self.seq[rows]
        )

    def columns(self) -> dict[str, NDArray[Any]]:
        """Name to array. A mapping's parts get dotted names; a list stays whole, as further axes."""
        table = {
            "time": self.numbers[:, TIME],
            "pipeline": np.broadcast_to(np.array(self.pipeline, object), len(self)),
            "key": self.keys,
            "seq": self.seq,
        }
        pending: list[tuple[str, Shape]] = list(self.layout.items())[::-1]
        while pending:
            name, shape = pending.pop()
            if isinstance(shape, Mapping):
                pending += [(f"{name}.{part}", inner) for part, inner in shape.items()][::-1]
            elif isinstance(shape, Choice):
                options = np.array(shape.options, bool if isinstance(shape.options[0], bool) else object)
                chosen = self.numbers[:, shape.column]
                missing = np.isnan(chosen)
                table[name] = (np.array([*options, None]) if missing.any() else options)[
                    np.where(missing, -1, chosen).astype(np.intp)
                ]
            elif isinstance(shape, int):
                table[name] = self.numbers[:, shape]
            else:
                columns = np.array(shape)
                run = slice(columns.flat[0], columns.flat[0] + columns.size)
                is_run = (np.diff(columns.ravel()) == 1).all()
                table[name] = self.numbers[:, run if is_run else columns].reshape(len(self), *columns.shape)
        return table


@kernel
def gather(numbers: Floats, columns: NDArray[np.int64], out: Floats, start: int) -> None:
    """Some columns, as rows of `out` from `start` on, a tile at a time."""
    for first in range(0, len(numbers), 64):
        for at in range(len(columns)):
            column, target = np.uintp(columns[at]), out[at, start:]
            for row in range(first, min(first + 64, len(numbers))):
                target[np.uintp(row)] = numbers[np.uintp(row), column]


def joined(blocks: Sequence[Estimates]) -> Estimates:
    """Of one pipeline."""
    parts = (np.concatenate([getattr(block, part) for block in blocks]) for part in ("numbers", "keys", "rows", "seq"))
    starts = np.cumsum([0, *map(len, blocks)])
    events = [replace(b.events, rows=b.events.rows + at) for b, at in zip(blocks, starts, strict=False) if b.events]
    whole = Estimates(blocks[0].pipeline, blocks[0].layout, *parts)  # type: ignore[arg-type]
    whole.events, whole.are_last = joined(events) if events else None, np.concatenate([b.ended() for b in blocks])
    return whole
