"""What a process shows of itself in its metrics, its readiness and its page."""

from collections.abc import Callable

from kalmix.core.engine import Engine
from kalmix.live.board import Board
from kalmix.live.intake import Intake
from kalmix.live.processor import Processor
from kalmix.live.sender import Sender
from kalmix.live.state_folder import StateFolder


class Status:
    """The daemon has an intake and one processor, a bridge only an intake, and a worker a processor a partition."""

    def __init__(self, engine: Engine, not_ready: Callable[[], str | None] = lambda: "starting") -> None:
        self.engine, self.not_ready = engine, not_ready  # every processor counts into this engine's tally
        self.intake: Intake | None = None
        self.folder: StateFolder | None = None
        self.processors: dict[int | None, tuple[Processor, Sender]] = {}  # by partition, if there are any
        self.boards: dict[int | None, Board] = {}
        self._has_page, self._refused = False, 0

    @property
    def waiting(self) -> int:
        return self.intake.waiting if self.intake else 0

    @property
    def backlog(self) -> int:
        return self.folder.backlog if self.folder else 0

    @property
    def losses(self) -> list[str]:
        refusals = [f"The broker would not take {self.refused:,} publications; the log says why."] * bool(self.refused)
        return (self.intake.losses.in_words() if self.intake else []) + refusals

    @property
    def refused(self) -> int:
        return self._refused + sum(sender.refused for _, sender in self.processors.values())

    def add(self, partition: int | None, processor: Processor, sender: Sender) -> None:
        self.processors[partition], processor.engine.tally = (processor, sender), self.engine.tally
        if self._has_page:
            board = self.boards[partition] = Board(processor.engine)
            processor.watcher = board.take

    def remove(self, partition: int) -> None:
        if partition in self.processors:
            self._refused += self.processors.pop(partition)[1].refused
            self.boards.pop(partition, None)

    def keep_boards(self) -> None:
        """They cost time, so only for a page."""
        self._has_page = True
        for partition, stages in self.processors.items():
            self.add(partition, *stages)
