"""What the broker lost on the way to us, as far as a client can tell."""

import logging
from collections.abc import Sequence

from kalmix.adapters.transport.mqtt import Delivery

log = logging.getLogger("kalmix")

_IDS = 0xFFFF  # packet ids run from 1 to this, and round again
_TELLING_RUN = 100  # ids in a row. A full queue comes before any gap, and no stock Mosquitto's is shorter
_QUEUE_REMEDY = "raise max_queued_messages in the broker's settings"
_SESSION_REMEDY = "set `persistence true` at the broker, and leave persistent_client_expiration unset"


class Losses:
    """Mosquitto numbers a message before it finds the queue full, so a gap in the ids counts what it dropped.

    Other brokers hand out any id that is free. So a gap is believed only while the ids have been counting upwards.
    """

    def __init__(self) -> None:
        self.dropped = self.sessions = 0
        self._last = self._run = self._logged = 0

    def connected(self) -> None:
        self._last = self._run = 0

    def hear(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            if not delivery.packet_id:
                continue
            gap, self._last = (delivery.packet_id - self._last - 1) % _IDS, delivery.packet_id
            if not gap:
                self._run += 1
            elif self._run < _TELLING_RUN or gap > _IDS // 2:  # the latter is a step back
                self._run = 0
            elif not delivery.duplicate:  # or the gap may have been counted the first time
                self.dropped += gap

    def report(self) -> None:
        """Called now and then, because one burst leaves many gaps."""
        if new := self.dropped - self._logged:
            log.error("the broker dropped messages meant for us", extra={"count": new, "remedy": _QUEUE_REMEDY})
            self._logged = self.dropped

    def lose_session(self) -> None:
        self.sessions += 1
        log.warning(
            "the broker has lost our session, and with it anything sent while we were away",
            extra={"remedy": _SESSION_REMEDY},
        )

    def in_words(self) -> list[str]:
        dropped = f"The broker dropped {self.dropped:,} of our messages: {_QUEUE_REMEDY}."
        session = f"The broker lost our session, and anything sent while we were away: {_SESSION_REMEDY}."
        return [text for text, count in ((dropped, self.dropped), (session, self.sessions)) if count]
