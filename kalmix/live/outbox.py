"""Estimates on their way out. Each stays here until the broker has confirmed it."""

from collections import OrderedDict, deque
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from kalmix.engine.stream.estimator import Snapshot
from kalmix.live.publications import Publication

_MOST_UNCONFIRMED = 4000
_NUMBERS = {"seq": "<i8", "interval": "<f8", "retain": "?", "batch": "<i8"}
_TEXTS = ("topic", "payload", "subject")


class Outbox:
    def __init__(self) -> None:
        self.waiting: deque[Publication] = deque()
        self.in_flight: dict[int, list[Publication]] = {}  # by packet id
        self.has_batches = False  # whether any publication so far may share a packet
        self._sent = 0
        self._held: dict[tuple[str, bytes], Publication] = {}  # each key's newest, until its interval is over
        self._quiet_until: dict[float, OrderedDict[tuple[str, bytes], float]] = {}  # by interval, soonest first

    def __len__(self) -> int:
        return len(self.waiting) + self._sent

    @property
    def is_full(self) -> bool:
        """Then no more input is taken."""
        return len(self) >= _MOST_UNCONFIRMED

    def add(self, new: Sequence[Publication], now: float) -> None:
        self.has_batches = self.has_batches or any(publication.batch for publication in new)
        for publication in new:
            if publication.interval:
                # Keys may share a topic, so the key is taken from the payload, where it comes just before `seq`.
                name = publication.topic, publication.payload.partition(b',"seq":')[0].partition(b',"pipeline":')[2]
                quiet = self._quiet_until.setdefault(publication.interval, OrderedDict())
                if name in quiet:
                    self._held[name] = publication
                    continue
                quiet[name] = now + publication.interval
            self.waiting.append(publication)

    def release(self, now: float) -> None:
        """Let through what has been held back for long enough."""
        due = []
        for quiet in self._quiet_until.values():
            while quiet and next(iter(quiet.values())) <= now:
                if held := self._held.pop(quiet.popitem(last=False)[0], None):
                    due.append(held)
        self.add(due, now)

    def requeue(self) -> None:
        """After a lost connection, what was in flight goes first."""
        self.waiting.extendleft(reversed([*chain(*self.in_flight.values())]))
        self.in_flight, self._sent = {}, 0

    def take(self, packets: int, largest: int) -> list[list[Publication]]:
        """What goes into each of the next packets. Those that may are put together, but none waits for company."""
        taken: list[list[Publication]] = []
        filling: dict[str, tuple[list[Publication], int]] = {}  # by topic, with its size
        while self.waiting:
            first = self.waiting[0]
            group, size = filling.pop(first.topic, ([], 0))
            size += len(first.payload) + 1
            if not (0 < len(group) < first.batch and size <= largest):
                if len(taken) >= packets:
                    break
                taken.append(group := [])
                size = len(first.topic.encode()) + len(first.payload) + 2
            group.append(self.waiting.popleft())
            if first.batch:
                filling[first.topic] = group, size
        return taken

    def note_sent(self, packet_id: int, group: list[Publication]) -> None:
        self.in_flight[packet_id] = group
        self._sent += len(group)

    def confirm(self, packet_id: int) -> list[Publication]:
        group = self.in_flight.pop(packet_id)
        self._sent -= len(group)
        return group

    def unconfirmed(self) -> list[Publication]:
        return [p for part in (*self.in_flight.values(), self.waiting, self._held.values()) for p in part if p.seq]

    def confirmed_through(self, newest: int) -> int:
        """The `seq` up to which nothing needs publishing again."""
        return min((publication.seq for publication in self.unconfirmed()), default=newest + 1) - 1

    def snapshot(self, coming: Sequence[Publication]) -> Snapshot:
        unsent = sorted([*self.unconfirmed(), *coming], key=lambda publication: publication.seq)
        return as_columns([publication for publication in unsent if publication.seq])


def payload_of(group: Sequence[Publication]) -> bytes:
    return b"[%b]" % b",".join([each.payload for each in group]) if group[0].batch else group[0].payload


def as_columns(publications: Sequence[Publication]) -> Snapshot:
    """A column of text is its cells' UTF-8 end to end, and where each ends."""
    columns = {name: np.array([getattr(each, name) for each in publications], kind) for name, kind in _NUMBERS.items()}
    for name in _TEXTS:
        cells = [each.payload if name == "payload" else getattr(each, name).encode() for each in publications]
        columns[name] = np.frombuffer(b"".join(cells), np.uint8)
        columns[f"{name}_end"] = np.cumsum([len(cell) for cell in cells], dtype="<i8")
    return {f"outbox.{name}": column for name, column in columns.items()}


def stored_publications(snapshot: Snapshot) -> list[Publication]:
    columns = {name: snapshot[f"outbox.{name}"].tolist() for name in _NUMBERS}
    for name in _TEXTS:
        text, ends = snapshot[f"outbox.{name}"].tobytes(), snapshot[f"outbox.{name}_end"].tolist()
        cells = [text[start:end] for start, end in pairwise([0, *ends])]
        columns[name] = cells if name == "payload" else [cell.decode() for cell in cells]
    return [Publication(*row) for row in zip(*(columns[name] for name in Publication._fields), strict=True)]
