"""One pipeline's estimates from one batch, as columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalmix.engine.estimator import TIME, Choice, Floats, Layout, Shape


@dataclass
class Estimates:
    pipeline: str
    layout: Layout
    numbers: Floats
    keys: NDArray[np.object_]
    rows: NDArray[np.int64]  # of the messages that they answer
    seq: NDArray[np.int64]
    events: "Estimates | None" = None  # their rows are indexes into these estimates, whose `seq` they share

    def __len__(self) -> int:
        return len(self.numbers)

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
                table[name] = self.numbers.take(np.array(shape), axis=1)
        return table
