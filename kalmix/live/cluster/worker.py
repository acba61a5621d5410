"""A worker: it holds its fair share of the partitions, and takes over those whose owners have gone quiet."""

import asyncio
import logging
import math
import secrets
import time

from kalmix.adapters.transport.jetstream import JetStream
from kalmix.adapters.transport.mqtt import Broker
from kalmix.live.cluster.lease import BEATS, Lease, LeaseLostError
from kalmix.live.cluster.partition import Partition
from kalmix.live.status import Status

log = logging.getLogger("kalmix")

_CHECKS = 4  # in a beat


class Worker:
    def __init__(self, status: Status, store: JetStream, broker: Broker, resets: bool) -> None:
        self._status, self._store, self.broker, self._resets = status, store, broker, resets
        config, status.not_ready = status.engine.config, self._not_ready
        self._patience, self._name = config.jetstream.patience, secrets.token_hex(8).encode()
        self._leases = [Lease(store, f"partition-{i}", self._patience) for i in range(config.jetstream.partitions)]
        self._held: dict[int, tuple[Partition, asyncio.Task[bool]]] = {}
        self._peers: dict[bytes, float] = {}  # when each was last heard; they decide only who takes how many

    def _not_ready(self) -> str | None:
        if not self._store.is_connected:
            return "not connected to NATS"
        idle = [index for index, (partition, _) in self._held.items() if not partition.is_ready]
        return f"partition {idle[0]} is waiting for JetStream or the broker" if idle else None

    def _hear(self, news: bytes) -> None:
        name, _, leaves = news.partition(b" ")
        self._peers[name] = -math.inf if leaves else time.monotonic()

    def _share(self) -> int:
        self._peers = {name: at for name, at in self._peers.items() if time.monotonic() - at < self._patience}
        names = sorted({*self._peers, self._name})
        return len(range(names.index(self._name), len(self._leases), len(names)))

    def _reap(self) -> None:
        for index in [index for index, (_, task) in self._held.items() if task.done()]:
            try:
                if self._held.pop(index)[1].result():
                    self._start(index)
                else:
                    log.info("gave up a partition", extra={"partition": index})
            except LeaseLostError:
                log.warning("another worker has taken a partition", extra={"partition": index})

    async def _balance(self) -> None:
        others = [index for index in range(len(self._leases)) if index not in self._held]
        free = await asyncio.gather(*(self._leases[index].is_free() for index in others))
        for index in (index for index, is_free in zip(others, free, strict=True) if is_free):
            if len(self._held) < self._share() and await self._leases[index].take():
                self._start(index)
        for partition, _ in list(self._held.values())[self._share() :]:
            partition.leaving = True

    def _start(self, index: int) -> None:
        partition = Partition(self._status, self._store, index, self._leases[index], self.broker, self._resets)
        self._held[index] = partition, asyncio.create_task(partition.run())

    def renew(self, broker: Broker) -> None:
        """Start each partition again under the status's new config. Its lease is kept from peers with the old one."""
        self.broker = broker
        for partition, _ in self._held.values():
            if not partition.leaving:
                partition.leaving = partition.renewing = True

    async def _announce(self) -> None:
        while True:
            await self._store.tell("workers", self._name)
            await asyncio.sleep(self._patience / BEATS)

    async def run(self, stopping: asyncio.Event) -> None:
        await self._store.listen("workers", self._hear)
        announcing = asyncio.create_task(self._announce())
        try:
            await asyncio.sleep(self._patience / BEATS)  # to hear of the others first
            while not stopping.is_set():
                self._reap()
                await self._balance()
                await asyncio.sleep(self._patience / BEATS / _CHECKS)
            announcing.cancel()
            await self._store.tell("workers", self._name + b" leaves")
            while self._held:  # twice, if a reload was under way
                for partition, _ in self._held.values():
                    partition.leaving = True
                await asyncio.gather(*(task for _, task in self._held.values()), return_exceptions=True)
                self._reap()
        finally:
            for task in (announcing, *(task for _, task in self._held.values())):
                task.cancel()
