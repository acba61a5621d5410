"""`kalmix replay --smooth`: hold a replay's estimates back on disk, and give the tracks' their later messages too."""

import os
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from kalmix.core.engine import Engine
from kalmix.engine.stream.estimates import Estimates
from kalmix.replay.collected import Collected

_CHUNK = 4096  # estimates; a chunk ends with the batch that reaches this
_ON_DISK = "/var/tmp"  # /tmp is often held in memory


class _Stack:
    """In a temporary file that has no name, so nothing else writes it and no crash leaves it behind."""

    def __init__(self) -> None:
        folder = _ON_DISK if "TMPDIR" not in os.environ and os.access(_ON_DISK, os.W_OK) else None
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._starts: list[int] = []

    def push(self, item: Any) -> None:
        self._starts.append(self.file.tell())
        pickle.dump(item, self.file, pickle.HIGHEST_PROTOCOL)

    def drain(self) -> Iterator[Any]:
        """Last first. The disk is given back as it goes."""
        while self._starts:
            self.file.seek(start := self._starts.pop())
            item = pickle.load(self.file)
            self.file.truncate(start)
            yield item


class Smoother:
    """Made before the engine's first message."""

    def __init__(self, engine: Engine) -> None:
        self._smoothers = {name: pipeline.kind.smoother() for name, pipeline in engine.pipelines.items()}
        self._filtered, self._smoothed = _Stack(), _Stack()
        self._chunk, self._held = Collected(), 0

    def write(self, blocks: Sequence[Estimates]) -> None:
        self._chunk.write(blocks)
        self._held += sum(map(len, blocks))
        if self._held >= _CHUNK:
            self._spill()

    def _spill(self) -> None:
        blocks, self._chunk, self._held = self._chunk.whole(), Collected(), 0
        if blocks:
            self._filtered.push([(block, self._smoothers[block.pipeline].record(block)) for block in blocks])

    def smoothed(self) -> Iterator[list[Estimates]]:
        """A chunk at a time, in the order that they were written."""
        self._spill()
        for chunk in self._filtered.drain():
            for block, recorded in chunk:
                self._smoothers[block.pipeline].smooth(block, recorded)
            self._smoothed.push([block for block, _ in chunk])
        return self._smoothed.drain()

    def close(self) -> None:
        self._filtered.file.close()
        self._smoothed.file.close()
