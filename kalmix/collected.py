"""A replay's estimates, held in memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kalmix.engine.estimates import Estimates


class Collected:
    def __init__(self) -> None:
        self._blocks: dict[str, list[Estimates]] = {}

    def write(self, blocks: Sequence[Estimates]) -> None:
        for block in filter(None, blocks):
            self._blocks.setdefault(block.pipeline, []).append(replace(block, numbers=block.numbers.copy()))

    def whole(self) -> list[Estimates]:
        """One block for each pipeline."""
        found = []
        for name, blocks in self._blocks.items():
            numbers, keys, rows, seq = (
                np.concatenate([getattr(block, part) for block in blocks])
                for part in ("numbers", "keys", "rows", "seq")
            )
            found.append(Estimates(name, blocks[0].layout, numbers, keys, rows, seq))
        return found
