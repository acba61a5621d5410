"""A message of a partition's stream: journal entries, under the serial of the bridge that sent them."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson

from kalmix.adapters.store.journal import Entry
from kalmix.errors import KalmixError

type Serial = tuple[int, int]  # the bridge's epoch, and its count of this partition's frames, from 0

_ENTRY = struct.Struct("<dBHqII")  # time, kind, packet id, the whole delivery's digest, and two lengths
_SINCE, _WAITED = struct.Struct("<d"), 0x80  # follows the payload, if the kind has this bit


class Frame(NamedTuple):
    serial: Serial
    settled: Serial  # the MQTT broker will send nothing again that is in the frames up to this one
    whole: list[str]  # the pipelines that are not split by key
    entries: list[Entry]

    def packed(self) -> bytes:
        parts = [orjson.dumps([self.serial, self.settled, self.whole]), b"\n"]
        for time, kind, topic, payload, packet_id, digest, since in self.entries:
            name, marked = topic.encode(), kind if since is None else kind | _WAITED
            parts += [_ENTRY.pack(time, marked, packet_id, digest, len(name), len(payload)), name, payload]
            if since is not None:
                parts.append(_SINCE.pack(since))
        return b"".join(parts)


def size_of(entry: Entry) -> int:
    return _ENTRY.size + len(entry.topic.encode()) + len(entry.payload) + _SINCE.size * (entry.since is not None)


def unpacked(packed: bytes) -> Frame:
    at = packed.index(b"\n") + 1
    (serial, settled, whole), entries = orjson.loads(packed[:at]), []
    while at < len(packed):
        time, kind, packet_id, digest, topic_size, payload_size = _ENTRY.unpack_from(packed, at)
        topic_at = at + _ENTRY.size
        payload_at, at = topic_at + topic_size, topic_at + topic_size + payload_size
        topic, payload, since = packed[topic_at:payload_at].decode(), packed[payload_at:at], None
        if kind & _WAITED:
            (since,), at = _SINCE.unpack_from(packed, at), at + _SINCE.size
        entries.append(Entry(time, kind & ~_WAITED, topic, payload, packet_id, digest, since))
    return Frame(tuple(serial), tuple(settled), whole, entries)


def follows(frame: Frame, last: Serial) -> bool:
    """Not if it is a repeat, or from a bridge that has been replaced."""
    if frame.serial <= last:
        return False
    if frame.serial[1] != (last[1] + 1 if frame.serial[0] == last[0] else 0):
        raise KalmixError(f"a partition's stream has lost the frames between {last} and {frame.serial}")
    return True


def in_force(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Those of a stretch of a stream that a worker takes."""
    last = (0, 0)
    for frame in frames:
        if frame.serial > last:
            last = frame.serial
            yield frame
