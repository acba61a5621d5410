"""The first stage of the live path: messages from the broker and the sources into a store, and then acknowledged."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from kalmix.adapters.store.journal import Entry, Kind, entry
from kalmix.adapters.transport.mqtt import Broker, Connection, Delivery, connect, is_open
from kalmix.config import Config
from kalmix.live.link import stay_connected
from kalmix.live.losses import Losses
from kalmix.live.outages import BROKER, Outage, Outages
from kalmix.live.recording import filters_of
from kalmix.live.sources import FileSource, Source
from kalmix.live.tasks import Job

TICK = 1.0  # seconds
_LULL = 0.1  # seconds without a delivery, after which the broker is taken to have resent all that it will


class Store(Protocol):
    """Where entries are made durable: the daemon's state folder, or the partitions' streams."""

    notes: dict[str, Any]
    skipped: int  # deliveries recognised as sent before
    knows_retained: bool  # whether it recognises the retained messages that each subscription brings again

    @property
    def needs_ticks(self) -> bool: ...

    @property
    def trouble(self) -> str | None:
        """Why nothing can be stored just now."""

    async def claim_session(self) -> str:
        """The MQTT client id, once it is certain that connecting takes it from no successor."""

    async def note_filters(self, filters: list[str]) -> None:
        """Stored when it returns."""

    def reconnected(self, first_id: int) -> None:
        """Before a connection's first delivery with a packet id is received."""

    def receive(self, deliveries: Sequence[Delivery], resumed: bool, now: float, outage: Outage | None) -> None:
        """Take those that are not repeats."""

    def take(self, entries: Sequence[Entry]) -> None: ...

    def note(self, name: str, value: Any) -> None:
        """Something to remember, stored no sooner than the entries taken so far."""

    async def commit(self) -> None:
        """Returns once all that was taken is durable, however long that takes."""

    def settlement(self) -> Callable[[], None] | None:
        """What to call when the broker is known to have every acknowledgement so far, if that would be news."""


class Intake:
    def __init__(self, config: Config, store: Store, broker: Broker | None, sources: Sequence[Source]) -> None:
        self._config, self.store, self._broker, self._sources = config, store, broker, sources
        self.wake = asyncio.Event()  # set when a step may find something
        self.stored = 0  # deliveries and sources' records
        self.losses, self.outages = Losses(), Outages(store.notes)
        self._since: float | None = None  # the start of the outage that this connection ended
        self._connection: Connection | None = None
        self._subscribed, self._flagged = False, 0  # deliveries with the DUP flag
        self._ticked = self._opened = time.monotonic()
        self._numbered: Connection | None = None  # the last whose first packet id the store was told
        self._settling: asyncio.Task[None] | None = None

    @property
    def waiting(self) -> int:
        return len(self._connection.deliveries) if self._connection else 0

    @property
    def is_crowded(self) -> bool:
        return self._connection is not None and self._connection.is_crowded

    @property
    def tick_is_due(self) -> bool:
        return time.monotonic() - self._ticked >= TICK

    def not_ready(self) -> str | None:
        connected = not self._broker or (self._subscribed and is_open(self._connection))
        if connected and self._since and self._is_behind():
            return self.store.trouble or "taking what the broker kept during an outage"
        return self.store.trouble or (None if connected else "not connected to the broker")

    def _is_behind(self) -> bool:
        return bool(self._connection and (self._connection.handover.goes_on or self._connection.handover.waiting))

    def jobs(self) -> list[Job]:
        """To be run beside the steps."""
        link = [stay_connected(self._broker, "input", partial(self._open, self._broker))] if self._broker else []
        return [*(source.listen(self.wake.set) for source in self._sources), *link]

    async def step(self, publish: Callable[[], None] | None = None, hearing: bool = True, polls: bool = True) -> None:
        """One batch: skip repeats, commit, publish if the processor is in this process, acknowledge.

        Ticks are left out unless `hearing`: time in which we could not have heard a sensor is not its silence.
        Sources are left to wait unless it `polls`.
        """
        await self._await_resent()
        store, connection, now = self.store, self._connection, time.time()
        outage = Outage(self._since, bool(connection.handover.waiting)) if connection and self._since else None
        deliveries = connection.take() if connection else []
        if connection and deliveries:
            if connection is not self._numbered and (ids := [each.packet_id for each in deliveries if each.packet_id]):
                self._numbered = connection
                store.reconnected(ids[0])
            self._flagged += any(delivery.duplicate for delivery in deliveries)
            self.losses.hear(deliveries)
            store.receive(deliveries, connection.session_present, now, outage)
        if connection and self._subscribed and not self.waiting and not self._is_behind():
            self.outages.hear(BROKER, connection.heard_at)
        records = 0
        for source in self._sources if polls else ():
            if entries := self._poll(source, now):
                store.take(entries)
                store.note(source.name, source.cursor())
                records += len(entries)
        if ticks := self.tick_is_due:
            passed, self._ticked = min(time.monotonic() - self._ticked, 2 * TICK), time.monotonic()
            self.losses.report()
            if store.needs_ticks and hearing and not self.not_ready():
                store.take([entry(now, Kind.TICK, payload=b"%.3f" % passed)])
        await store.commit()
        self.stored += len(deliveries) + records
        if publish:
            publish()
        if connection and deliveries:
            connection.acknowledge(deliveries)
        if ticks and (not self._settling or self._settling.done()):
            self._settling = asyncio.create_task(self._settle(store.settlement()))
        if records or self.waiting:  # there may be more, after the other tasks' turn
            asyncio.get_running_loop().call_soon(self.wake.set)

    def _poll(self, source: Source, now: float) -> list[Entry]:
        if not isinstance(source, FileSource):  # nothing waits for us in a feed
            return source.poll(now)
        since = self.outages.since(source.name, now) if source.is_behind else None
        entries = source.poll(now)
        if not source.is_behind:
            self.outages.hear(source.name, now)
        return [each._replace(since=since) for each in entries] if since else entries

    async def _await_resent(self) -> None:
        """What a broker resends on a new connection is best recognised whole, so let it all arrive."""
        connection, seen = self._connection, 0
        while connection and connection is not self._numbered and seen < (seen := len(connection.deliveries)):
            if connection.deliveries[-1].duplicate:
                await asyncio.sleep(_LULL)

    async def _open(self, broker: Broker) -> Connection:
        store, status, self._subscribed = self.store, self._config.topics.status, False
        connection = await connect(broker, await store.claim_session(), self.wake.set, True, (status, b"offline"))
        try:
            if not connection.session_present:
                if store.notes.get("filters"):
                    self.losses.lose_session()
                store.take([entry(time.time(), Kind.NEW_SESSION)])
            self._connection, self._opened = connection, time.monotonic()
            self._since = self.outages.since(BROKER, time.time())
            self.losses.connected()
            await self._subscribe(connection)
        except BaseException:
            connection.abort()
            raise
        connection.publish(status, b"online", retain=True)
        connection.flush()
        if self._config.shown_at_home():  # it may have started meanwhile, or the broker lost what was retained
            store.take([entry(time.time(), Kind.RESTATE)])
        self._subscribed = True
        self.wake.set()
        return connection

    async def _subscribe(self, connection: Connection) -> None:
        store, wanted = self.store, filters_of(self._config)
        had = store.notes.get("filters", []) if connection.session_present else []
        unwanted = [pattern for pattern in had if pattern not in wanted]
        if store.knows_retained:  # noted first, or a crash could leave a subscription that we know nothing of
            await store.note_filters(wanted + unwanted)
            await connection.subscribe(wanted, unwanted)
        else:  # only what is new to the session, and noted last, or a crash could leave it out for good
            await store.note_filters(had)
            await connection.subscribe([pattern for pattern in wanted if pattern not in had], unwanted)
        await store.note_filters(wanted)

    async def _settle(self, settle: Callable[[], None] | None) -> None:
        """Learn that the broker has had our acknowledgements. What it sends again comes before its answer to this."""
        flagged, connection = self._flagged, self._connection
        if settle and connection:
            with contextlib.suppress(OSError):
                await asyncio.sleep(self._opened + TICK / 2 - time.monotonic())  # RabbitMQ resends in its own time
                await connection.round_trip()
                if self._flagged == flagged and not any(delivery.duplicate for delivery in connection.deliveries):
                    settle()

    async def settle(self) -> None:
        """Before a stop."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._settle(self.store.settlement()), TICK)

    async def hang_up(self) -> None:
        self.losses.report()
        if self._connection and is_open(self._connection):
            self._connection.publish(self._config.topics.status, b"offline", retain=True)
            with contextlib.suppress(OSError):
                await asyncio.wait_for(self._connection.round_trip(), TICK)
            await self._connection.close()

    def abort(self) -> None:
        if self._connection:
            self._connection.abort()
