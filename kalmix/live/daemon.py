"""The daemon's loop: take whatever has arrived, store it, publish its estimates, acknowledge it."""

import asyncio
import contextlib
import logging
import math
import sqlite3
import time
from collections.abc import Callable, Sequence
from functools import partial

from kalmix.adapters.store.database import explained
from kalmix.adapters.store.journal import Kind, entry
from kalmix.adapters.transport.mqtt import Broker, Connection, connect
from kalmix.errors import KalmixError
from kalmix.live.ledger import Ledger
from kalmix.live.link import stay_connected
from kalmix.live.outbox import MOST_UNCONFIRMED
from kalmix.live.publications import Publication
from kalmix.live.recording import filters_of
from kalmix.live.sender import Sender
from kalmix.live.sources import Source

log = logging.getLogger("kalmix")

type Sink = Callable[[Sequence[Publication]], object]

_POLL = 0.05  # seconds between looks at held estimates
_TICK = 1.0
_GOODBYE = 5.0
_TIDYING_SHARE = 0.5  # of a batch's time, so that snapshots and pruning keep up with the largest batches


class Daemon:
    def __init__(
        self, ledger: Ledger, broker: Broker | None, sources: Sequence[Source] = (), sinks: Sequence[Sink] = ()
    ):
        self.ledger, self.broker = ledger, broker
        self.trouble: str | None = None  # why nothing can be stored just now
        self.sender = Sender(ledger.outbox)
        self._sources, self._sinks = sources, sinks
        self._input: Connection | None = None
        self._subscribed = self._stopping = self._tidying = False
        self._wake = asyncio.Event()
        self._ticked = time.monotonic()
        self._settling: asyncio.Task[None] | None = None

    @property
    def waiting(self) -> int:
        return len(self._input.deliveries) if self._input else 0

    def not_ready(self) -> str | None:
        if self.broker and not (self._subscribed and _is_open(self._input) and _is_open(self.sender.connection)):
            return self.trouble or "not connected to the broker"
        return self.trouble

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    async def run(self) -> None:
        tasks = [asyncio.create_task(self._work()), asyncio.create_task(self._poll())]
        tasks += [asyncio.create_task(source.listen(self._wake.set)) for source in self._sources]
        if broker := self.broker:
            for role, open_one in (("input", self._open_input), ("output", self._open_output)):
                tasks.append(asyncio.create_task(stay_connected(broker, role, partial(open_one, broker))))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            with explained(self.ledger.store.path.parent):
                done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._hang_up()

    async def _poll(self) -> None:
        quick = any(pipeline.publish_interval for pipeline in self.ledger.config.pipelines.values())
        while True:
            await asyncio.sleep(_POLL if quick else _TICK)
            self._wake.set()

    async def _open_input(self, broker: Broker) -> Connection:
        ledger, topics = self.ledger, self.ledger.config.topics
        self._subscribed, at_home = False, ledger.config.shown_at_home()
        connection = await connect(broker, ledger.notes["client_id"], self._wake.set, True, (topics.status, b"offline"))
        if not connection.session_present:
            if "filters" in ledger.notes:
                log.warning("the broker has lost our session, and with it anything sent while we were away")
            ledger.take([entry(time.time(), Kind.NEW_SESSION)])
        self._input = connection
        filters, before = filters_of(ledger.config), ledger.notes.get("filters", [])
        unwanted = [pattern for pattern in before if pattern not in filters]
        # Stored first, or a crash could leave the broker with a session or a subscription that we know nothing of.
        ledger.note("filters", filters + unwanted)
        await self._persist(ledger.commit)
        try:
            await connection.subscribe(filters, unwanted)
        except OSError:
            connection.abort()
            raise
        ledger.note("filters", filters)
        connection.publish(topics.status, b"online", retain=True)
        connection.flush()
        if at_home:  # it may have started while we were away, or the broker may have lost what was retained
            ledger.take([entry(time.time(), Kind.RESTATE)])
        self._subscribed = True
        self._wake.set()
        return connection

    async def _open_output(self, broker: Broker) -> Connection:
        connection = await connect(broker, self.ledger.notes["client_id"] + "out", self._on_output)
        self.sender.attach(connection)
        self._on_output()
        return connection

    def _on_output(self) -> None:
        blocked = len(self.ledger.outbox) >= MOST_UNCONFIRMED
        self._send()
        if blocked or self._stopping:
            self._wake.set()

    def _send(self) -> None:
        if self.broker is None:
            self.ledger.outbox.waiting.clear()
        self.sender.send()

    async def _persist(self, write: Callable[[], object]) -> None:
        """Nothing else is taken, published or acknowledged until this write has succeeded."""
        while True:
            try:
                write()
                break
            except (sqlite3.OperationalError, OSError) as error:
                trouble = f"cannot write to {getattr(error, 'filename', None) or self.ledger.store.path}: {error}"
                if self._stopping:
                    raise KalmixError(f"{trouble}. What was not stored was not acknowledged") from None
                if trouble != self.trouble:
                    log.error("acknowledgements have stopped; is the disk full?", extra={"error": trouble})
                self.trouble = trouble
                await asyncio.sleep(_TICK)
        if self.trouble:
            self.trouble = None
            log.info("writing works again")

    async def _work(self) -> None:
        ledger = self.ledger
        while not self._stopping:
            self._wake.clear()
            if len(ledger.outbox) < MOST_UNCONFIRMED:
                await self._step()
            await self._wake.wait()
        ledger.outbox.release(math.inf)
        self._send()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE):
                while len(ledger.outbox) and _is_open(self.sender.connection):
                    self._wake.clear()
                    await self._wake.wait()
        if _is_open(self._input):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._settle(ledger.redeliveries.count), _TICK)
        ledger.note_progress()
        await self._persist(partial(ledger.save, time.time()))

    async def _step(self) -> None:
        ledger, connection, now = self.ledger, self._input, time.time()
        ticks = (began := time.monotonic()) - self._ticked >= _TICK
        if ticks:
            ledger.note_progress()  # before there are new estimates, which under load there always would be
        deliveries = connection.take() if connection else []
        if connection and deliveries:
            ledger.receive(deliveries, connection.session_present, now)
            if connection.deliveries:
                asyncio.get_running_loop().call_soon(self._wake.set)
        for source in self._sources:
            if entries := source.poll(now):
                ledger.take(entries)
                ledger.note(source.name, source.cursor())
                asyncio.get_running_loop().call_soon(self._wake.set)  # there may be more
        if ticks:
            self._tick(now)
        await self._persist(ledger.commit)
        for sink in self._sinks:
            await self._persist(partial(sink, ledger.ready))
        ledger.release(time.monotonic())
        self._send()
        if connection and deliveries:
            connection.acknowledge(deliveries)
        if (
            ticks
            and ledger.redeliveries.settled < ledger.redeliveries.count
            and (not self._settling or self._settling.done())
        ):
            self._settling = asyncio.create_task(self._settle(ledger.redeliveries.count))
        if ticks or self._tidying or ledger.snapshot_is_due:
            await self._persist(partial(self._tidy, now, (time.monotonic() - began) * _TIDYING_SHARE))

    def _tidy(self, now: float, seconds: float) -> None:
        """At least one step. The rest wait for their turn between batches."""
        until, self._tidying = time.monotonic() + seconds, True
        while self.ledger.tidy(now):
            if time.monotonic() >= until:
                asyncio.get_running_loop().call_soon(self._wake.set)
                return
        self._tidying = False

    def _tick(self, now: float) -> None:
        # Time in which we could not have heard a sensor is not its silence.
        passed, self._ticked = min(time.monotonic() - self._ticked, 2 * _TICK), time.monotonic()
        if self.ledger.engine.needs_ticks and not self.not_ready():
            self.ledger.take([entry(now, Kind.TICK, payload=b"%.3f" % passed)])

    async def _settle(self, count: int) -> None:
        """Learn that the broker has had our acknowledgements of this many deliveries.

        What it sends again comes before its answer to this, and must first be recognised as unsettled.
        """
        repeats, connection = self.ledger.skipped, self._input
        with contextlib.suppress(OSError):
            if connection:
                await connection.round_trip()
                if self.ledger.skipped == repeats and not any(delivery.duplicate for delivery in connection.deliveries):
                    self.ledger.redeliveries.settled = max(count, self.ledger.redeliveries.settled)

    async def _hang_up(self) -> None:
        if self._input and _is_open(self._input):
            self._input.publish(self.ledger.config.topics.status, b"offline", retain=True)
            with contextlib.suppress(OSError):
                await asyncio.wait_for(self._input.round_trip(), _TICK)
        await asyncio.gather(
            *(each.close() for each in (self._input, self.sender.connection) if each and _is_open(each))
        )


def _is_open(connection: Connection | None) -> bool:
    return connection is not None and not connection.closed.is_set()
