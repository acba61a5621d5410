"""From an outbox to the broker, within its window."""

import logging

from kalmix.adapters.transport.mqtt import Connection
from kalmix.live.outbox import Outbox, payload_of
from kalmix.live.publications import Publication

log = logging.getLogger("kalmix")

_LARGEST_BATCH = 120_000  # bytes; some hosted brokers allow 128 kB, and MQTT 3.1.1 has no way to say so


class Sender:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self.connection: Connection | None = None
        self.refused = 0  # publications that the broker turned down

    def attach(self, connection: Connection) -> None:
        self._outbox.requeue()
        self.connection = connection

    def send(self) -> None:
        outbox, connection = self._outbox, self.connection
        if connection is None:
            return
        for packet_id, refusal in connection.confirmed:
            group = outbox.confirm(packet_id)
            if refusal:
                self._give_up(group[0], refusal)
        connection.confirmed.clear()
        if outbox.waiting and not connection.closed.is_set():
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
