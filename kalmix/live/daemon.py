"""The daemon: an intake and a processor in one process, over a state folder."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial

from kalmix.adapters.store.database import explained
from kalmix.adapters.transport.mqtt import Broker, is_open
from kalmix.live.intake import TICK, Intake
from kalmix.live.publications import Publication
from kalmix.live.sender import POLL, Sender
from kalmix.live.sources import Source
from kalmix.live.state_folder import StateFolder
from kalmix.live.status import Status
from kalmix.live.tasks import every, until_one_ends

type Sink = Callable[[Sequence[Publication]], object]

_GOODBYE = 5.0
_LULL = 0.005  # seconds without a crowd of deliveries that end a burst
_LONGEST_WAIT = 0.25  # seconds for which a burst can keep the engine from its next step
_TIDYING_SHARE = 0.5  # of a batch's time, so that snapshots and pruning keep up with the largest batches


class Daemon:
    def __init__(
        self, folder: StateFolder, broker: Broker | None, sources: Sequence[Source] = (), sinks: Sequence[Sink] = ()
    ):
        self._folder, self._broker, self._sinks, self._processor = folder, broker, sinks, folder.processor
        self._intake = Intake(folder.config, folder, broker, sources)
        self._wake, self._tidying = self._intake.wake, False
        self._crowded_at = self._followed_at = 0.0
        self._writing = False  # whether the sinks are busy with what the processor has ready
        self._to_write = asyncio.Event()
        self._sender = Sender(self._processor.outbox, self._wake.set)
        self.status = Status(folder.engine, self.not_ready)
        self.status.intake, self.status.folder = self._intake, folder
        self.status.add(None, self._processor, self._sender)

    def not_ready(self) -> str | None:
        connected = not self._broker or is_open(self._sender.connection)
        return self._intake.not_ready() or (None if connected else "not connected to the broker")

    def stop(self) -> None:
        self._folder.stopping = True
        self._wake.set()

    async def run(self) -> None:
        folder = self._folder
        holds_back = any(pipeline.publish_interval for pipeline in folder.config.pipelines.values())
        jobs = [self._work(), every(POLL if holds_back else TICK, self._wake.set), *self._intake.jobs()]
        jobs.append(self._write())
        if self._broker:
            jobs.append(self._sender.stay_connected(self._broker, "output", folder.notes["client_id"] + "out"))
        try:
            with explained(folder.store.path.parent):
                await until_one_ends(*jobs)
        finally:
            await asyncio.gather(self._intake.hang_up(), self._sender.hang_up())

    async def _work(self) -> None:
        folder = self._folder
        while not folder.stopping:
            self._wake.clear()
            now, began = time.time(), time.monotonic()
            if ticks := self._intake.tick_is_due:
                folder.note_progress()  # before there are new estimates, which under load there always would be
                if self._intake.outages.is_due(now):
                    self._note_hearing()
            if folder.is_full:
                await folder.commit()
            else:
                await self._take(ticks)
            self._follow()
            if ticks or self._tidying or folder.snapshot_is_due:
                await folder.persist(partial(self._tidy, now, (time.monotonic() - began) * _TIDYING_SHARE))
            await self._wake.wait()
        await self._written()
        self._publish(last=True)
        await self._written()
        await self._sender.drain(_GOODBYE)
        await self._intake.settle()
        self._note_hearing()
        folder.note_progress()
        await folder.persist(partial(folder.save, time.time()))

    def _note_hearing(self) -> None:
        for name, value in self._intake.outages.notes().items():
            self._folder.note(name, value)

    @property
    def _is_blocked(self) -> bool:
        return self._writing or self._processor.outbox.is_full

    async def _take(self, ticks: bool) -> None:
        """A broker drops what it cannot hand over, so its messages are stored whether or not the engine is free."""
        folder, intake = self._folder, self._intake
        folder.defers = (crowded := intake.is_crowded) or self._is_blocked
        polls = not self._is_blocked and (ticks or not folder.backlog)  # a file or a feed can wait where it is
        await intake.step(self._publish, hearing=not self.not_ready(), polls=polls)
        if crowded:
            self._crowded_at = time.monotonic()

    def _follow(self) -> None:
        """One step through the backlog, unless the time is better spent on a burst."""
        now, loop = time.monotonic(), asyncio.get_running_loop()
        if not self._folder.backlog:
            self._followed_at = now
        elif self._is_blocked:
            return
        elif now - self._crowded_at < _LULL and now - self._followed_at < _LONGEST_WAIT:
            loop.call_later(_LULL, self._wake.set)
        else:
            self._folder.follow()
            self._publish()
            self._followed_at = time.monotonic()
            loop.call_soon(self._wake.set)

    async def _written(self) -> None:
        while self._writing:
            self._wake.clear()
            await self._wake.wait()

    def _publish(self, last: bool = False) -> None:
        if self._writing:
            return
        self._processor.sum_up(time.monotonic(), last)
        if self._sinks and self._processor.ready:
            self._writing = self._folder.defers = True
            self._to_write.set()
        else:
            self._release()

    async def _write(self) -> None:
        """In a thread, because a pipe that nobody reads must not stop the intake."""
        while await self._to_write.wait():
            self._to_write.clear()
            for sink in self._sinks:
                await self._folder.persist(partial(asyncio.to_thread, sink, self._processor.ready), "estimates")
            self._writing = False
            self._release()
            self._wake.set()

    def _release(self) -> None:
        if self._broker is None:
            self._processor.ready = []
        self._processor.release(time.monotonic())
        self._sender.send()

    def _tidy(self, now: float, seconds: float) -> None:
        """At least one step. The rest wait for their turn between batches."""
        until, self._tidying = time.monotonic() + seconds, True
        while self._folder.tidy(now):
            if time.monotonic() >= until:
                asyncio.get_running_loop().call_soon(self._wake.set)
                return
        self._tidying = False
