"""From an outbox to the broker, within its window."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from kalmix.adapters.transport.mqtt import Broker, Connection, Form, connect, is_open
from kalmix.adapters.transport.packets import FIRST_REFUSAL, TEMPORARY, TOO_LARGE, reason_in_words
from kalmix.live.echo import largest_payload
from kalmix.live.link import stay_connected
from kalmix.live.outbox import Outbox, payload_of
from kalmix.live.publications import Publication
from kalmix.live.refusals import Refusals
from kalmix.live.tasks import until_one_ends

log = logging.getLogger("kalmix")

POLL = 0.05  # seconds between checks of the estimates that `publish_interval` holds back
_LONGEST_PAUSE = 2.0  # seconds before sending again to a broker that is over its quota


class Sender:
    def __init__(self, outbox: Outbox, on_room: Callable[[], object], may_send: Callable[[], bool] = lambda: True):
        self._outbox, self._on_room, self._may_send = outbox, on_room, may_send
        self.connection: Connection | None = None
        self.refused = 0  # publications that were set aside
        self._refusals, self._needs_measuring = Refusals(), asyncio.Event()
        self._window = math.inf  # packets; after a hang-up it starts at one, so that a culprit ends up alone
        self._alone: tuple[int, Form] | None = None  # the packet id and form of a packet on trial
        self._deferred = 0  # packets in flight that the broker has answered, and that are to be sent again
        self._pause, self._told_of_quota = POLL, False

    async def stay_connected(self, broker: Broker, role: str, client_id: str) -> None:
        async def open_one() -> Connection:
            ended, self.connection, connection = self.connection, None, None
            if self._outbox.in_flight:
                self._window = 1
            try:
                connection = await connect(broker, client_id, self.send)
                if ended:
                    self._judge(ended)
                if self._window == 1:
                    await asyncio.sleep(self._refusals.probation)
                    await connection.round_trip()
            except BaseException:
                self._refusals = Refusals()
                if connection:
                    connection.abort()
                raise
            self.connection, self._alone, self._deferred = connection, None, 0
            self._outbox.requeue()
            self.send()
            return connection

        await until_one_ends(stay_connected(broker, role, open_one), self._keep_measuring(broker))

    async def _keep_measuring(self, broker: Broker) -> None:
        while await self._needs_measuring.wait():
            refusals, connection = self._refusals, self.connection
            largest = await largest_payload(broker, refusals.largest_batch)
            if is_open(connection):  # or an outage may have spoilt it
                refusals.largest_batch, refusals.is_measured = largest, True
            self._needs_measuring.clear()
            self.send()

    def _judge(self, ended: Connection) -> None:
        """Once the broker is known to be there still."""
        if not self._alone or ended.went_silent or ended.confirmed:
            self._refusals.acquit()
            return
        packet_id, form = self._alone
        if self._refusals.blame(self._outbox.in_flight[packet_id], form, ended.granted):
            self._give_up(self._outbox.confirm(packet_id), "it hangs up on this, perhaps for its size or its topic")
            self._on_room()

    async def drain(self, seconds: float) -> None:
        """Before a stop. What is still unconfirmed then goes into the snapshot."""
        until = time.monotonic() + seconds
        self._outbox.release(math.inf)
        while len(self._outbox) and is_open(self.connection) and time.monotonic() < until:
            self.send()
            await asyncio.sleep(POLL / 5)

    async def hang_up(self) -> None:
        if self.connection and is_open(self.connection):
            await self.connection.close()

    def send(self) -> None:
        outbox, connection = self._outbox, self.connection
        if connection is None or not self._may_send():
            return
        if outbox.is_full and connection.confirmed:
            self._on_room()
        if connection.confirmed:
            self._take_answers(connection)
        if outbox.waiting and is_open(connection) and not self._deferred:
            if outbox.has_batches and not (connection.gives_reasons or self._refusals.is_measured):
                self._needs_measuring.set()
                return
            largest = min(connection.largest, self._refusals.largest_batch)
            while groups := outbox.take(int(min(connection.window, self._window)) - len(outbox.in_flight), largest):
                for group in groups:
                    self._publish(connection, group)
            connection.flush()

    def _publish(self, connection: Connection, group: list[Publication]) -> None:
        first, payload = group[0], payload_of(group)
        if len(first.topic.encode()) + len(payload) > connection.largest:
            self._give_up(group, "larger than its packet limit")
        elif self._refusals.is_banned(group):
            self._give_up(group, "it has just hung up on one like this")
        else:
            form = self._refusals.form_of(first, connection.granted)
            packet_id = connection.publish(first.topic, payload, form.retain, form.qos)
            self._outbox.note_sent(packet_id, group)
            if self._window == 1:
                self._alone = packet_id, form

    def _take_answers(self, connection: Connection) -> None:
        outbox = self._outbox
        if self._alone:
            before = self._refusals.form
            self._refusals.note_answer()
            self._alone = None
            if self._refusals.form != before:
                log.warning("the broker hangs up unless we publish with", extra=self._refusals.form._asdict())
        for packet_id, reason in connection.confirmed:
            if reason in TEMPORARY or (reason == TOO_LARGE and self._refusals.split(outbox.in_flight[packet_id])):
                self._deferred += 1
            elif reason >= FIRST_REFUSAL:
                self._give_up(outbox.confirm(packet_id), reason_in_words(reason))
            else:
                self._refusals.note_taken(outbox.confirm(packet_id)[0], connection.granted)
                self._pause = POLL
        self._window += len(connection.confirmed)
        connection.confirmed.clear()
        if 0 < self._deferred == len(outbox.in_flight):  # only now, so that they go again in their order
            asyncio.get_running_loop().call_later(self._pause, self._send_again, connection)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            if self._pause == _LONGEST_PAUSE and not self._told_of_quota:
                self._told_of_quota = True
                log.warning("the broker says that we are over its quota; trying again")

    def _send_again(self, connection: Connection) -> None:
        if connection is self.connection and is_open(connection):
            self._deferred, self._window = 0, 2  # not 1, for this connection has had no probation
            self._outbox.requeue()
            self.send()

    def _give_up(self, group: list[Publication], why: str) -> None:
        before, self.refused = self.refused, self.refused + len(group)
        if self.refused.bit_length() > before.bit_length():  # ever more rarely
            about = {"topic": group[0].topic, "seq": group[0].seq, "bytes": len(payload_of(group))}
            log.error("the broker refused to publish", extra=about | {"error": why, "count": self.refused})
