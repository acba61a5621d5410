"""The stream from a broker, cut into packets. Publications are read here, because paho takes ten times as long."""

from collections.abc import Iterator
from typing import NamedTuple

from kalmix.adapters.formats.payloads import MOST_BYTES

_PUBLISH = 3


class Delivery(NamedTuple):
    topic: str
    payload: bytes
    packet_id: int  # 0 at QoS 0
    duplicate: bool
    retained: bool


def _sized(data: bytes, at: int) -> tuple[int, int]:
    """The start and the end of what follows the length that is written here, seven bits to a byte."""
    length = 0
    for shift in (0, 7, 14, 21):
        length |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return at, at + length
    raise ValueError("a length of more than four bytes")


class Packets:
    def __init__(self, has_properties: bool) -> None:
        self._has_properties = has_properties  # none of which bears on us, so they are passed over
        self._unread, self._wanted = bytearray(), 0  # the start of a packet, and its whole size if that is known

    def read(self, more: bytes) -> Iterator[Delivery | bytes]:
        """Each packet that is now whole; other kinds come as they are. Raises ValueError if this is not MQTT."""
        self._unread += more
        if len(self._unread) < self._wanted:
            return
        data, at, self._wanted = bytes(self._unread), 0, 0
        while at < len(data):
            try:
                start, end = _sized(data, at + 1)
            except IndexError:
                break
            if end > len(data):
                self._wanted = end - at
                break
            yield self._delivery(data, data[at], start, end) if data[at] >> 4 == _PUBLISH else data[at:end]
            at = end
        del self._unread[:at]

    def _delivery(self, data: bytes, flags: int, start: int, end: int) -> Delivery:
        at = start + 2 + int.from_bytes(data[start : start + 2])
        topic, packet_id = data[start + 2 : at].decode(errors="replace"), 0
        if flags & 0b110:  # the QoS, which is never above the 1 that we subscribe with
            packet_id, at = int.from_bytes(data[at : at + 2]), at + 2
        if self._has_properties:
            try:
                at = _sized(data, at)[1]
            except IndexError:
                at = end + 1
        if at > end:
            raise ValueError("a publication is shorter than its header")
        return Delivery(topic, data[at : min(end, at + MOST_BYTES + 1)], packet_id, bool(flags & 8), bool(flags & 1))
