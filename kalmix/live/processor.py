"""The second stage of the live path: entries into an engine, and what it makes of them into an outbox.

It has no sockets and reads no clock. Recovery feeds it the entries since a snapshot, and so works the estimates out
again; that is why an input need not wait for its output's PUBACK.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import starmap

from kalmix.adapters.store.journal import Entry, Kind
from kalmix.adapters.tables import Rejection
from kalmix.config import Config
from kalmix.core.engine import Engine
from kalmix.core.outcome import Outcome
from kalmix.engine.stream.estimator import Snapshot
from kalmix.engine.stream.reasons import QUIET
from kalmix.errors import KalmixError
from kalmix.live.outbox import Outbox, stored_publications
from kalmix.live.publications import Publication, Publisher
from kalmix.live.recording import apply
from kalmix.live.reject_limit import RejectLimit


class Processor:
    def __init__(self, config: Config, published: int = 0) -> None:
        """`published` is the `seq` up to which the broker had confirmed everything before this start."""
        self.engine, self.outbox, self.published = Engine(config), Outbox(), published
        self.publisher = Publisher(self.engine)
        self._limit = RejectLimit()
        self.ready: list[Publication] = []  # made, but not to be sent before their entries are committed
        self.watcher: Callable[[Outcome, list[Publication], list[Rejection]], None] | None = None

    def restore(self, snapshot: Snapshot, config: Config) -> dict[str, str]:
        """From a snapshot taken under `config`. Returns the pipelines whose beliefs were left out, with the reasons."""
        self.ready = [each for each in stored_publications(snapshot) if each.seq > self.published]
        return self.engine.restore(snapshot, config)

    def feed(self, entries: Sequence[Entry], reports: bool = True) -> None:
        publisher, published = self.publisher, self.published
        if publisher.announced and any(each.kind == Kind.RESTATE for each in entries):
            publisher.announced.clear()
        for outcome in apply(self.engine, entries):
            if self.engine.seq >= published:
                publications = publisher.publications(outcome.estimates)
                rejections = [*outcome.rejections(QUIET, self._limit.admits)] if reports else []
                self.ready += [each for each in publications if each.seq > published]
                self.ready += map(publisher.report, rejections)
                if self.watcher:
                    self.watcher(outcome, publications, rejections)

    def sum_up(self, now: float, last: bool = False) -> None:
        """Report how many rejections were left out. To be called often, and with `last` before a stop."""
        self.ready += starmap(self.publisher.summary, self._limit.refill(now, last).items())

    def skip_used_numbers(self) -> None:
        """Another config or release may have made more estimates of the same entries."""
        self.engine.seq = max(self.engine.seq, self.published)

    def release(self, now: float) -> None:
        """After a commit, move what is ready to the outbox."""
        self.outbox.release(now)
        self.outbox.add(self.ready, now)
        self.ready = []

    def confirmed(self) -> int:
        """The `published` for the next start, if nothing is `ready`."""
        return max(self.published, self.outbox.confirmed_through(self.engine.seq))

    def snapshot(self) -> Snapshot:
        return self.engine.snapshot() | self.outbox.snapshot(self.ready)


def cannot_keep(lost: Mapping[str, str], *choices: str) -> KalmixError:
    return KalmixError(
        "the config has changed, and these beliefs cannot be kept:\n"
        + "".join(f"  {name}: {why}\n" for name, why in lost.items())
        + "Nothing has been touched. Put the config back, or start once with:\n"
        + "\n".join(f"  --on-change {choice}" for choice in (*choices, "reset     start them afresh"))
    )
