"""Recognise what the broker sends again, without dropping two real events that look alike."""

from collections.abc import Callable, Iterable

import numpy as np

from kalmix.adapters.store.journal import Entry, Kind
from kalmix.engine.stream.estimator import Snapshot

_IDS = 1 << 16
_RECALL = 30_000  # deliveries: far more than can be unacknowledged, and under half a lap of the packet ids


class Redeliveries:
    """Its state follows from the journal alone, through `note`."""

    def __init__(self) -> None:
        self.count = 0  # of stored deliveries that had a packet id
        self.settled = 0  # the broker is known to have had our acknowledgements of this many
        self.topics: dict[str, list[int]] = {}  # not yet in the store: the last digest, and the last retained one
        self._numbers, self._digests = [0] * _IDS, [0] * _IDS  # by packet id
        self._reused_at = -_RECALL

    def note(self, entries: Iterable[Entry]) -> None:
        for _, kind, topic, _, packet_id, digest in entries:
            if packet_id:
                self.count += 1
                if self._recalls(packet_id):
                    self._reused_at = self.count
                self._numbers[packet_id], self._digests[packet_id] = self.count, digest
            if kind == Kind.RETAINED:
                self.topics[topic] = [digest, digest]
            elif kind == Kind.MESSAGE or kind == Kind.OVERSIZED:
                self.topics.setdefault(topic, [0, 0])[0] = digest
            elif kind == Kind.NEW_SESSION:
                self._numbers = [0] * _IDS

    def settle(self, count: int) -> None:
        self.settled = max(self.settled, count)

    def _recalls(self, packet_id: int) -> bool:
        return self._numbers[packet_id] > max(self.count - _RECALL, 0)

    def is_resent(self, flagged: Entry) -> bool:
        """For a delivery with the DUP flag, which by itself only says that the broker tried before."""
        if not self._recalls(flagged.packet_id) or self._digests[flagged.packet_id] != flagged.digest:
            return False
        # A broker that hands the same id straight out again could be sending a new event that looks alike.
        return self.count - self._reused_at >= _RECALL or self._numbers[flagged.packet_id] > self.settled

    def is_stale(self, retained: Entry, resumed: bool, stored: Callable[[str], tuple[int, int]]) -> bool:
        """For a retained message, which comes again at each subscription."""
        recent = self.topics.get(retained.topic, (0, 0))
        last, last_retained = (new or old for new, old in zip(recent, stored(retained.topic), strict=True))
        # In a session that went on, anything published at QoS 1 has come to us already, live or from the queue.
        return retained.digest in (last, last_retained) or bool(last and resumed and retained.packet_id)

    def snapshot(self) -> Snapshot:
        numbers = np.array(self._numbers)
        ids = np.flatnonzero(numbers > max(self.count - _RECALL, 0))
        columns = {"packet_id": ids, "number": numbers[ids], "digest": np.array(self._digests)[ids]}
        counts = {"count": np.array(self.count), "reused_at": np.array(self._reused_at)}
        return {f"deliveries.{name}": column for name, column in (columns | counts).items()}

    def restore(self, snapshot: Snapshot) -> None:
        self.count, self._reused_at = int(snapshot["deliveries.count"]), int(snapshot["deliveries.reused_at"])
        columns = (snapshot[f"deliveries.{name}"].tolist() for name in ("packet_id", "number", "digest"))
        for packet_id, number, digest in zip(*columns, strict=True):
            self._numbers[packet_id], self._digests[packet_id] = number, digest
