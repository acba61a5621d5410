"""The bridge: MQTT messages into the partitions' streams, each acknowledged only once it is stored there."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Sequence

from kalmix.adapters.store.journal import Entry, Kind, entry
from kalmix.adapters.transport.jetstream import JetStream
from kalmix.adapters.transport.mqtt import Broker, Connection, Delivery, connect
from kalmix.core.engine import Engine
from kalmix.live.cluster.frames import Serial
from kalmix.live.cluster.lease import Lease
from kalmix.live.cluster.partitioner import Partitioner
from kalmix.live.cluster.stream import StreamWriter, identity
from kalmix.live.link import stay_connected
from kalmix.live.recording import entry_for, filters_of
from kalmix.live.tasks import until_one_ends

log = logging.getLogger("kalmix")

_TICK = 1.0


class Bridge:
    """For as long as it holds the lease."""

    def __init__(self, engine: Engine, store: JetStream, lease: Lease, broker: Broker) -> None:
        self._engine, self._lease, self._broker, self._partitioner = engine, lease, broker, Partitioner(engine)
        count, backlog = engine.config.jetstream.partitions, engine.config.jetstream.backlog_megabytes * 1e6
        self._lanes = [StreamWriter(store, index, lease.epoch, backlog / count) for index in range(count)]
        self._repeats = 0  # batches with a delivery that was sent again
        self._needs_ticks = any(pipeline.estimator.needs_ticks for pipeline in engine.pipelines.values())
        self._input: Connection | None = None
        self._wake, self._coming = asyncio.Event(), list[Entry]()

    async def run(self, stopping: asyncio.Event) -> None:
        self._partitioner.keep_whole(self._lease.record.get("scanned", ()))
        await until_one_ends(self._lease.keep(), self._serve(stopping))
        await self._lease.release()

    async def _serve(self, stopping: asyncio.Event) -> None:
        await asyncio.gather(*(lane.recover() for lane in self._lanes))
        try:
            await until_one_ends(stay_connected(self._broker, "input", self._open), self._work(stopping))
            if self._input and not self._input.closed.is_set():
                self._input.publish(self._engine.config.topics.status, b"offline", retain=True)
                with contextlib.suppress(OSError):
                    await asyncio.wait_for(self._input.round_trip(), _TICK)
                await self._input.close()
        finally:
            if self._input:
                self._input.abort()

    async def _open(self) -> Connection:
        config, lease = self._engine.config, self._lease
        await lease.write()  # connecting takes the session from any successor, so first make sure that there is none
        client_id, will = f"kalmix{config.jetstream.name}", (config.topics.status, b"offline")
        connection = await connect(self._broker, client_id, self._wake.set, True, will)
        try:
            wanted, had = filters_of(config), lease.record.get("filters", [])
            if had and not connection.session_present:
                log.warning("the broker has lost our session, and with it anything sent while we were away")
                await lease.write(filters=(had := []))
            self._input = connection
            # Subscribing brings the retained messages again, so it is done only for what is new to the session.
            if new := [pattern for pattern in wanted if pattern not in had]:
                await connection.subscribe(new, [pattern for pattern in had if pattern not in wanted])
                await lease.write(filters=wanted)
            connection.publish(config.topics.status, b"online", retain=True)
            connection.flush()
        except BaseException:
            connection.abort()
            raise
        self._coming += [entry(time.time(), Kind.RESTATE)] * config.shown_at_home()
        self._wake.set()
        return connection

    async def _work(self, stopping: asyncio.Event) -> None:
        ticked, settling = time.monotonic(), None
        while not stopping.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TICK / 4):
                    await self._wake.wait()
            self._wake.clear()
            if not (connection := self._input) or connection.closed.is_set():
                continue
            if ticks := (passed := time.monotonic() - ticked) >= _TICK:
                ticked = time.monotonic()
                self._coming += [
                    entry(time.time(), Kind.TICK, payload=b"%.3f" % min(passed, 2 * _TICK))
                ] * self._needs_ticks
            await self._store(deliveries := connection.take())
            connection.acknowledge(deliveries)
            if ticks and (settling is None or settling.done()):
                settling = asyncio.create_task(self._settle(connection, [lane.serial for lane in self._lanes]))
            if connection.deliveries:
                self._wake.set()

    async def _store(self, deliveries: Sequence[Delivery]) -> None:
        now, before = time.time(), self._partitioner.partitioning.whole
        found = [(new, each.duplicate) for each in deliveries if (new := entry_for(self._engine, each, now))]
        flagged = {identity(new) for new, duplicate in found if duplicate}
        entries, self._coming = [*(new for new, _ in found), *self._coming], []
        hands, whole = self._partitioner.deal(entries), sorted(self._partitioner.partitioning.whole)
        self._repeats += bool(flagged)
        if scanned := set(whole) - before:
            await self._lease.write(scanned=sorted(scanned.union(self._lease.record.get("scanned", ()))))
        if flagged:
            stored = [flagged & lane.holds() for lane in self._lanes]
            hands = [[e for e in hand if identity(e) not in own] for hand, own in zip(hands, stored, strict=True)]
        sending = (lane.send(whole, hand) for lane, hand in zip(self._lanes, hands, strict=True) if hand)
        if not all(await asyncio.gather(*sending)):
            await self._lease.write()  # if that was a successor, our frames are void and must not be acknowledged

    async def _settle(self, connection: Connection, serials: Sequence[Serial]) -> None:
        """Learn that the broker has had our acknowledgements. What it sends again comes before its answer to this."""
        repeats = self._repeats
        with contextlib.suppress(OSError):
            await connection.round_trip()
            if self._repeats == repeats and not any(delivery.duplicate for delivery in connection.deliveries):
                for lane, serial in zip(self._lanes, serials, strict=True):
                    lane.settle(serial)
