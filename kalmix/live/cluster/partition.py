"""One partition, while a worker holds its lease: its stream into a processor, and the estimates out to MQTT."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections import deque
from itertools import groupby

import numpy as np
import orjson

from kalmix.adapters.transport.jetstream import JetStream
from kalmix.adapters.transport.mqtt import Broker, is_open
from kalmix.config import parse_config
from kalmix.core.partitioning import Partitioning, whole_pipelines
from kalmix.errors import KalmixError
from kalmix.live.cluster import frames
from kalmix.live.cluster.frames import Frame, Serial
from kalmix.live.cluster.lease import Lease
from kalmix.live.processor import Processor, cannot_keep
from kalmix.live.recording import config_text
from kalmix.live.sender import POLL, Sender
from kalmix.live.status import Status
from kalmix.live.tasks import every, until_one_ends
from kalmix.live.upgrade import RELEASE, up_to_date

log = logging.getLogger("kalmix")

_SEQ_BITS = 40  # each partition counts in a range of its own
_FETCHED = 16  # frames at a time
_UNHINTED = 0.5  # seconds between reads of a stream that has sent no hint
_SAVE_EVERY, _SAVING_RATE = 5.0, 5e6  # seconds at least, and the bytes a second that snapshots may average
_GOODBYE = 2.0


class Partition:
    def __init__(self, status: Status, store: JetStream, index: int, lease: Lease, broker: Broker, resets: bool):
        self._store, self._index, self._lease, self._broker, self._resets = store, index, lease, broker, resets
        self._processor = Processor(status.engine.config, lease.record.get("published", index << _SEQ_BITS))
        self._status, self._engine, self._wake = status, self._processor.engine, asyncio.Event()
        self._engine.seq = index << _SEQ_BITS
        # After a pause, old estimates could land on top of a successor's.
        self._sender = Sender(self._processor.outbox, self._wake.set, lambda: lease.is_fresh)
        self._position = self._saved = self._known_end = 0  # in the stream
        self._serial: Serial = 0, 0
        self._whole: list[str] | None = None
        self._unsettled: deque[tuple[Serial, int]] = deque()  # the frames that a new bridge would need, by position
        self._keep_from = 0  # a position before which none is needed
        self.leaving = False
        self.renewing = False  # if so, it leaves the lease to a successor in this process

    @property
    def is_ready(self) -> bool:
        return self._lease.is_fresh and is_open(self._sender.connection)

    async def run(self) -> bool:
        """Returns whether the lease is still held."""
        hints = await self._store.listen(f"stored.{self._index}", self._hear)
        try:
            await until_one_ends(self._lease.keep(self._progress), self._serve())
            await (self._lease.write if self.renewing else self._lease.release)(**self._progress())
            return self.renewing
        finally:
            self._status.remove(self._index)
            if self._sender.connection:
                self._sender.connection.abort()
            with contextlib.suppress(Exception):
                await hints.unsubscribe()

    async def _serve(self) -> None:
        await self._restore()
        self._status.add(self._index, self._processor, self._sender)
        link = self._sender.stay_connected(self._broker, f"partition {self._index}", f"kalmix{secrets.token_hex(8)}")
        await until_one_ends(link, self._work(), every(POLL, self._wake.set), self._keep_saving())
        await self._save()

    def _hear(self, position: bytes) -> None:
        self._known_end = max(self._known_end, int(position))
        self._wake.set()

    def _progress(self) -> dict[str, object]:
        """Spares a successor from publishing again what the broker has confirmed."""
        return {"published": self._processor.confirmed()}

    async def _restore(self) -> None:
        record, engine, text = self._lease.record, self._engine, config_text(self._engine.config)
        if "snapshot" in record:
            snapshot = await self._store.get_snapshot(record["snapshot"])
            old = parse_config(orjson.loads(snapshot["config"].tobytes()), "the stored config")
            snapshot = up_to_date(snapshot, old)
            moved = (whole_pipelines(old) ^ whole_pipelines(engine.config)) & engine.pipelines.keys() & {*old.pipelines}
            kept = old.model_copy(update={"pipelines": {n: p for n, p in old.pipelines.items() if n not in moved}})
            lost = self._processor.restore(snapshot, kept) | dict.fromkeys(
                moved, "it is no longer split by key as it was"
            )
            if lost and not self._resets:
                raise cannot_keep(lost)
            engine.forget_followers(lost)
            self._processor.release(0.0)
            self._position = self._saved = record["position"]
            self._serial, self._keep_from = tuple(record["serial"]), record["keep_from"]
            # Its last owner may have died just before this, and a full stream brings no later chance.
            await self._store.drop_before(self._index, self._keep_from, record["snapshot"])
            if config_text(old) != text or record.get("release") != RELEASE:
                # What follows may now give other estimates, so they are all published, under numbers not yet used.
                self._processor.skip_used_numbers()
                await self._save()
        self._known_end = (await self._store.extent(self._index)).stop - 1
        log.info("took a partition", extra={"partition": self._index, "behind": self._known_end - self._position})

    async def _work(self) -> None:
        read_at = 0.0
        while not self.leaving:
            self._wake.clear()
            self._processor.sum_up(now := time.monotonic())
            self._processor.release(now)
            self._sender.send()
            if not self._processor.outbox.is_full and (self._position < self._known_end or now > read_at):
                read_at = now + _UNHINTED
                self._take(await self._fetch())
                self._processor.release(time.monotonic())  # at once, because `_progress` sees only the outbox
            else:
                await self._wake.wait()
        self._processor.sum_up(now := time.monotonic(), last=True)
        self._processor.release(now)
        await self._sender.drain(_GOODBYE)

    async def _keep_saving(self) -> None:
        while True:
            size = self._lease.record.get("snapshot", {}).get("size", 0)
            await asyncio.sleep(max(_SAVE_EVERY, size / _SAVING_RATE))
            if self._position > self._saved:
                await self._save()

    async def _fetch(self) -> list[Frame]:
        first = self._position + 1
        stop = min(max(self._known_end, first), self._position + _FETCHED) + 1
        found = await asyncio.gather(*(self._store.fetch(self._index, at) for at in range(first, stop)))
        if found[0] is None and first <= self._known_end:
            await self._lease.write()  # if a successor has dropped it, this says so
            if first < (await self._store.extent(self._index)).start:
                raise KalmixError(f"the stream of partition {self._index} has lost its message {first}")
            await asyncio.sleep(POLL)  # a new leader is still catching up
        elif found[-1]:
            self._known_end = max(self._known_end, stop - 1)
        return [frames.unpacked(packed) for packed in found[: [*found, None].index(None)] if packed]

    def _take(self, fetched: list[Frame]) -> None:
        engine, taken = self._engine, []
        for frame in fetched:
            self._position += 1
            if frames.follows(frame, self._serial):
                self._serial = frame.serial
                taken.append(frame)
                self._unsettled.append((frame.serial, self._position))
                while self._unsettled[0][0] < frame.settled:
                    self._unsettled.popleft()
                if self._unsettled[0][0] == frame.settled:  # a new bridge's first frame says nothing of this
                    self._keep_from = self._unsettled[0][1]
        for whole, run in groupby((frame for frame in taken if frame.entries), lambda frame: frame.whole):
            if whole != self._whole:
                self._whole = whole
                engine.keep_to(Partitioning(engine.config.jetstream.partitions, frozenset(whole)), self._index)
            self._processor.feed([each for frame in run for each in frame.entries])

    async def _save(self) -> None:
        """The snapshot and the position come into force together, in one write that only the owner can make."""
        config = np.frombuffer(config_text(self._engine.config).encode(), np.uint8)
        # Both are taken before the first wait, because the stream goes on while the chunks are stored.
        snapshot = self._processor.snapshot() | {"config": config}
        position, serial, keep_from = self._position, self._serial, self._keep_from
        place = await self._store.put_snapshot(self._index, snapshot)
        reached = {"position": position, "serial": serial, "keep_from": keep_from, "release": RELEASE}
        await self._lease.write(snapshot=place, **reached, **self._progress())
        self._saved = position
        await self._store.drop_before(self._index, keep_from, place)
