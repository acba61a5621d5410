"""An entry of the journal: anything that can change a belief."""

import zlib
from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    """These numbers are stored."""

    MESSAGE = 0
    RETAINED = 1
    RECORD = 2  # from a source with no topics; `topic` says where it came from
    TICK = 3  # the payload is the seconds that passed
    NEW_SESSION = 4  # the broker starts its packet ids afresh
    OVERSIZED = 5  # only the start of the payload is kept
    RESTATE = 6  # Home Assistant has started, and needs every state again
    UNREADABLE = 7  # a feed's bad line; the payload is what was wrong, a newline, and the line's start


class Entry(NamedTuple):
    time: float  # of arrival
    kind: int
    topic: str
    payload: bytes
    packet_id: int
    digest: int
    since: float | None = None  # if it waited out an outage: when that began


def digest_of(topic: str, payload: bytes) -> int:
    """Tells payloads apart, and shows damage to a stored one."""
    return zlib.crc32(payload, zlib.crc32(topic.encode())) | (zlib.adler32(payload) & 0x7FFFFFFF) << 32


def entry(time: float, kind: Kind, topic: str = "", payload: bytes = b"", packet_id: int = 0) -> Entry:
    return Entry(time, kind.value, topic, payload, packet_id, digest_of(topic, payload))
