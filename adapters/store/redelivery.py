"""Recognise what the broker sends again, without dropping two real events that look alike."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kalmix.adapters.store.journal import Entry, Kind
from kalmix.engine.stream.estimator import Snapshot

_RECALL = 30_000  # deliveries: far more than can be unacknowledged, and under half a lap of the packet ids


class _Stored(NamedTuple):
    """These names are stored."""

    number: int
    packet_id: int
    digest: int


def overlap(settled: Sequence[int], unsettled: Sequence[int], flagged: Sequence[int]) -> int:
    """How many of a connection's flagged deliveries are stored already, judged by digests alone.

    Acknowledgements go in order, so a broker resends the last few that were stored, and then some that never were.
    Events that look alike would fit anywhere. So a fit counts only if it holds a message that has no look-alike,
    and at most one fit can.
    """
    before, now = Counter([*settled, *unsettled]), Counter(flagged)
    places = {digest: place for place, digest in enumerate(unsettled)}
    for at, digest in enumerate(flagged):
        if before[digest] == now[digest] == 1 and (start := places.get(digest, -1) - at) >= 0:
            shared = range(min(len(flagged), len(unsettled) - start))
            if all(unsettled[start + step] == flagged[step] for step in shared):
                return len(unsettled) - start
    return 0


class History:
    """The recent deliveries of a journal or of a partition's stream, in their order."""

    _holds_retained = True

    def __init__(self) -> None:
        self.count = 0  # of stored deliveries that had a packet id
        self.settled = 0  # the broker is known to have had our acknowledgements of this many
        self._recent: deque[_Stored] = deque(maxlen=_RECALL)
        self.reconnected(first_id=0)

    def reconnected(self, first_id: int) -> None:
        """Before a connection's first delivery. A broker that renumbers, as RabbitMQ does, begins again at 1."""
        self._earlier = self.count  # deliveries that came by earlier connections
        self._may_renumber = first_id == 1
        self._flagged: list[int] = []  # this connection's digests, while the overlap is sought
        self._resent: deque[int] | None = None  # once it is found, the digests still to come

    def note(self, entries: Iterable[Entry]) -> None:
        for each in entries:
            if each.packet_id:
                self.count += 1
                if each.kind != Kind.RETAINED or self._holds_retained:
                    self._recent.append(_Stored(self.count, each.packet_id, each.digest))
            elif each.kind == Kind.NEW_SESSION:
                self._recent.clear()

    def settle(self, count: int) -> None:
        self.settled = max(self.settled, count)

    def resent(self, flagged: Sequence[Entry]) -> list[bool]:
        """Which of a batch's deliveries with the DUP flag are stored. The flag only says that the broker tried."""
        if not flagged:
            return []
        unsettled = [stored for stored in self._recent if stored.number > self.settled]
        # An id names one delivery within a connection, and beyond it if the broker neither renumbers nor reuses ids.
        by_id = not self._may_renumber and len({stored.packet_id for stored in unsettled}) == len(unsettled)
        named = {stored.packet_id: stored.digest for stored in unsettled if by_id or stored.number > self._earlier}
        known = [named.get(each.packet_id) == each.digest for each in flagged]
        if by_id:
            return known
        aligned = iter(self._align([each.digest for each, done in zip(flagged, known, strict=True) if not done]))
        return [done or next(aligned) for done in known]

    def _align(self, digests: list[int]) -> list[bool]:
        if self._resent is None:
            earlier = [stored for stored in self._recent if stored.number <= self._earlier]
            unsettled = [stored.digest for stored in earlier if stored.number > self.settled]
            settled = [stored.digest for stored in earlier if stored.number <= self.settled]
            passed = len(self._flagged)
            self._flagged += digests
            count = overlap(settled, unsettled, self._flagged)
            if count or len(self._flagged) >= len(unsettled):
                self._resent = deque(unsettled[len(unsettled) - count + passed :])
        return [self._is_next(digest) for digest in digests]

    def _is_next(self, digest: int) -> bool:
        if self._resent and self._resent.popleft() == digest:
            return True
        if self._resent:  # the fit was chance
            self._resent.clear()
        return False


class Redeliveries(History):
    """The daemon's history, which knows retained messages too. It follows from the journal alone, through `note`."""

    _holds_retained = False  # the stale ones are not stored, so the others must stay out of the order too

    def __init__(self) -> None:
        super().__init__()
        self.topics: dict[str, list[int]] = {}  # not yet in the store: the last digest, and the last retained one

    def note(self, entries: Iterable[Entry]) -> None:
        super().note(entries := list(entries))
        for _, kind, topic, _, _, digest, _ in entries:
            if kind == Kind.RETAINED:
                self.topics[topic] = [digest, digest]
            elif kind == Kind.MESSAGE or kind == Kind.OVERSIZED:
                self.topics.setdefault(topic, [0, 0])[0] = digest

    def is_stale(self, retained: Entry, resumed: bool, stored: Callable[[str], tuple[int, int]]) -> bool:
        """For a retained message, which comes again at each subscription."""
        recent = self.topics.get(retained.topic, (0, 0))
        last, last_retained = (new or old for new, old in zip(recent, stored(retained.topic), strict=True))
        # In a session that went on, anything published at QoS 1 has come to us already, live or from the queue.
        return retained.digest in (last, last_retained) or bool(last and resumed and retained.packet_id)

    def snapshot(self) -> Snapshot:
        table = np.array(self._recent, np.int64).reshape(-1, len(_Stored._fields))
        columns = dict(zip(_Stored._fields, table.T.copy(), strict=True)) | {"count": np.array(self.count)}
        return {f"deliveries.{name}": column for name, column in columns.items()}

    def restore(self, snapshot: Snapshot) -> None:
        self.count = int(snapshot["deliveries.count"])
        columns = (snapshot[f"deliveries.{name}"].tolist() for name in _Stored._fields)
        self._recent = deque(sorted(map(_Stored, *columns, strict=True)), _RECALL)
