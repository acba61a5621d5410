"""`kalmix replay --smooth`: hold a replay's estimates back, and give the tracks' their later messages too."""

from kalmix.core.engine import Engine
from kalmix.engine.stream.estimates import Estimates
from kalmix.replay.collected import Collected


class Smoother(Collected):
    """Made before the engine's first message."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._smoothers = {name: pipeline.kind.smoother() for name, pipeline in engine.pipelines.items()}

    def smoothed(self) -> list[Estimates]:
        for block in (blocks := self.whole()):
            self._smoothers[block.pipeline](block)
        return blocks
