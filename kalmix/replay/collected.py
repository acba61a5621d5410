"""A replay's estimates, held in memory."""

from collections.abc import Sequence

from kalmix.engine.stream.estimates import Estimates, joined


class Collected:
    def __init__(self) -> None:
        self._blocks: dict[str, list[Estimates]] = {}

    def write(self, blocks: Sequence[Estimates]) -> None:
        for block in filter(None, blocks):
            self._blocks.setdefault(block.pipeline, []).append(block.copy())

    def whole(self) -> list[Estimates]:
        """One block for each pipeline."""
        return list(map(joined, self._blocks.values()))
