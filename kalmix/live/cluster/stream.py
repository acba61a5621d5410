"""The bridge's way into one partition's stream, and the deliveries there that the broker may yet send again."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import compress

from kalmix.adapters.store.journal import Entry, Kind
from kalmix.adapters.store.redelivery import History
from kalmix.adapters.transport.jetstream import JetStream
from kalmix.live.cluster import frames
from kalmix.live.cluster.frames import Frame, Serial

_HEADER_BYTES = 4096


class StreamWriter:
    def __init__(self, store: JetStream, index: int, epoch: int, capacity: float) -> None:
        self._store, self._index = store, index
        self.serial: Serial = epoch, -1
        self._position = 0
        self._settled: Serial = 0, 0
        self.history = History()
        self._unsettled: deque[tuple[Serial, int, int]] = deque()  # by frame: the history's count after it, its size
        self._room = capacity / 4  # for them: workers cannot drop them, so they must never fill the stream

    async def recover(self) -> None:
        """An empty frame shuts out any earlier bridge; then what that one stored can be read."""
        await self._append([], [])
        position, tail = self._position, []
        while position > 1 and (packed := await self._store.fetch(self._index, position := position - 1)):
            tail.append(frame := frames.unpacked(packed))
            self._settled = max(self._settled, frame.settled)
            if frame.serial == self._settled:
                break
        for frame in frames.in_force(reversed(tail)):
            self.history.note(frame.entries)
            if frame.serial <= self._settled:
                self.history.settle(self.history.count)
        self._unsettled.appendleft((self.serial, self.history.count, 0))

    def holds(self, share: Sequence[Entry], flagged: set[int]) -> set[int]:
        """Of one batch's flagged packet ids, those whose deliveries are in this stream already."""
        own = [each for each in share if each.packet_id in flagged]
        return {each.packet_id for each in compress(own, self.history.resent(own))}

    def settle(self, through: Serial) -> None:
        while self._unsettled and (self._unsettled[0][0] <= through or self._room < 0):
            self._settled, count, size = self._unsettled.popleft()
            self.history.settle(count)
            self._room += size

    async def _append(self, whole: list[str], entries: list[Entry]) -> bool:
        self.settle(self._settled)
        self.serial, before = (self.serial[0], self.serial[1] + 1), self._position
        packed = Frame(self.serial, self._settled, whole, entries).packed()
        self.history.note(entries)
        self._unsettled.append((self.serial, self.history.count, len(packed)))
        self._room -= len(packed)
        self._position = await self._store.append(self._index, packed)
        return self._position == before + 1

    def _loads(self, entries: Sequence[Entry]) -> Iterator[list[Entry]]:
        load: list[Entry] = []
        size, room = 0, self._store.largest - _HEADER_BYTES
        for each in entries:
            if frames.size_of(each) > room:
                each = each._replace(kind=Kind.OVERSIZED.value, payload=each.payload[:200])
            if (size := size + frames.size_of(each)) > room:
                yield load
                load, size = [], frames.size_of(each)
            load.append(each)
        if load:
            yield load

    async def send(self, whole: list[str], entries: Sequence[Entry]) -> bool:
        """False if anyone else has written to the stream since our last frame."""
        return all([await self._append(whole, load) for load in self._loads(entries)])
