"""From an outbox to the broker, within its window."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from kalmix.adapters.transport.mqtt import Broker, Connection, connect, is_open
from kalmix.live.link import stay_connected
from kalmix.live.outbox import Outbox, payload_of
from kalmix.live.publications import Publication

log = logging.getLogger("kalmix")

POLL = 0.05  # seconds between checks of the estimates that `publish_interval` holds back
_LARGEST_BATCH = 120_000  # bytes; some hosted brokers allow 128 kB, and MQTT 3.1.1 has no way to say so


class Sender:
    def __init__(self, outbox: Outbox, on_room: Callable[[], object], may_send: Callable[[], bool] = lambda: True):
        self._outbox, self._on_room, self._may_send = outbox, on_room, may_send
        self.connection: Connection | None = None
        self.refused = 0  # publications that the broker turned down

    async def stay_connected(self, broker: Broker, role: str, client_id: str) -> None:
        async def open_one() -> Connection:
            self.connection = await connect(broker, client_id, self.send)
            self._outbox.requeue()
            self.send()
            return self.connection

        await stay_connected(broker, role, open_one)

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
        for packet_id, refusal in connection.confirmed:
            group = outbox.confirm(packet_id)
            if refusal:
                self._give_up(group[0], refusal)
        connection.confirmed.clear()
        if outbox.waiting and is_open(connection):
            largest = min(connection.largest, _LARGEST_BATCH)
            while groups := outbox.take(connection.window - len(outbox.in_flight), largest):
                for group in groups:
                    first, payload = group[0], payload_of(group)
                    if len(first.topic.encode()) + len(payload) <= connection.largest:
                        outbox.note_sent(connection.publish(first.topic, payload, first.retain), group)
                    else:  # a broker hangs up on it, and would do so at each new try
                        self._give_up(first, "larger than its packet limit")
            connection.flush()

    def _give_up(self, publication: Publication, why: str) -> None:
        self.refused += 1
        if self.refused.bit_count() == 1:  # ever more rarely
            log.error(
                "the broker refused to publish", extra={"topic": publication.topic, "error": why, "count": self.refused}
            )
