"""The bridge: an intake whose store is the partitions' streams."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from kalmix.adapters.store.journal import Entry
from kalmix.adapters.transport.jetstream import JetStream
from kalmix.adapters.transport.mqtt import Broker, Delivery
from kalmix.core.engine import Engine
from kalmix.live.cluster.lease import Lease
from kalmix.live.cluster.partitioner import Partitioner
from kalmix.live.cluster.stream import StreamWriter
from kalmix.live.intake import TICK, Intake
from kalmix.live.outages import Outage
from kalmix.live.recording import entries_for
from kalmix.live.sources import Source
from kalmix.live.tasks import every, until_one_ends


class Bridge:
    """For as long as it holds the lease, whose record keeps its notes."""

    knows_retained = False

    def __init__(
        self, engine: Engine, jetstream: JetStream, lease: Lease, broker: Broker, sources: Sequence[Source]
    ) -> None:
        self._engine, self._lease, self._settings = engine, lease, engine.config.jetstream
        count, backlog = self._settings.partitions, self._settings.backlog_megabytes * 1e6
        self._streams = [StreamWriter(jetstream, index, lease.epoch, backlog / count) for index in range(count)]
        self._partitioner = Partitioner(engine)
        self._partitioner.keep_whole(lease.record.get("scanned", ()))
        self.notes, self.skipped = dict(lease.record), 0
        self.needs_ticks = any(pipeline.estimator.needs_ticks for pipeline in engine.pipelines.values())
        self._entries: list[Entry] = []
        self._flagged: set[int] = set()  # the packet ids of those among them that had the DUP flag
        self._new_notes: dict[str, Any] = {}
        self._committing_since: float | None = None
        self.intake = Intake(engine.config, self, broker, sources)

    async def run(self, stopping: asyncio.Event) -> None:
        await until_one_ends(self._lease.keep(self.intake.outages.notes), self._serve(stopping))

    async def _serve(self, stopping: asyncio.Event) -> None:
        await asyncio.gather(*(stream.recover() for stream in self._streams))
        try:
            await until_one_ends(self._work(stopping), every(TICK / 4, self.intake.wake.set), *self.intake.jobs())
            await self.intake.hang_up()
        finally:
            self.intake.abort()

    async def _work(self, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            self.intake.wake.clear()
            await self.intake.step()
            await self.intake.wake.wait()

    @property
    def trouble(self) -> str | None:
        if not self._lease.is_fresh:
            return "JetStream is not answering"
        stuck = self._committing_since and time.monotonic() - self._committing_since > self._settings.patience
        return "a partition's stream is full or not answering" if stuck else None

    async def claim_session(self) -> str:
        await self._lease.write()
        return f"kalmix{self._settings.name}"

    async def note_filters(self, filters: list[str]) -> None:
        await self._lease.write(filters=filters)
        self.notes["filters"] = filters

    def reconnected(self, first_id: int) -> None:
        for stream in self._streams:
            stream.history.reconnected(first_id)

    def receive(self, deliveries: Sequence[Delivery], resumed: bool, now: float, outage: Outage | None = None) -> None:
        """A repeat may be in only some of its streams, so it is skipped once it has been split."""
        found = entries_for(self._engine, deliveries, now, outage)
        self._flagged |= {new.packet_id for new, each in found if each.duplicate and new.packet_id}
        self.take([new for new, _ in found])

    def take(self, entries: Sequence[Entry]) -> None:
        self._entries += entries

    def note(self, name: str, value: Any) -> None:
        if self.notes.get(name) != value:
            self.notes[name] = self._new_notes[name] = value

    async def commit(self) -> None:
        if not self._entries:
            return
        entries, flagged, notes = self._entries, self._flagged, self._new_notes
        self._entries, self._flagged, self._new_notes, self._committing_since = [], set(), {}, time.monotonic()
        before = self._partitioner.partitioning.whole
        shares, whole = self._partitioner.split(entries), sorted(self._partitioner.partitioning.whole)
        if scanned := set(whole) - before:
            await self._lease.write(scanned=sorted(scanned.union(self._lease.record.get("scanned", ()))))
        if flagged:
            stored = [stream.holds(share, flagged) for stream, share in zip(self._streams, shares, strict=True)]
            shares = [[e for e in share if e.packet_id not in own] for share, own in zip(shares, stored, strict=True)]
            self.skipped += len(set().union(*stored))
        sending = (stream.send(whole, share) for stream, share in zip(self._streams, shares, strict=True) if share)
        # If another writer was a successor, this raises: our frames are void and must not be acknowledged.
        if not all(await asyncio.gather(*sending)) or notes:
            await self._lease.write(**notes)
        self._committing_since = None

    def settlement(self) -> Callable[[], None]:
        serials = [stream.serial for stream in self._streams]

        def settle() -> None:
            for stream, serial in zip(self._streams, serials, strict=True):
                stream.settle(serial)

        return settle
