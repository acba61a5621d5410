"""What the evidence estimators share on the Python side: the memory that the driver works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from kalmix.engine.compiled.jit import Direct
from kalmix.engine.compiled.struct import Memory
from kalmix.engine.evidence import driver
from kalmix.engine.evidence.driver import BLANK, SPARE, Belief, Key
from kalmix.engine.stream.estimator import FIRST_COLUMN, Floats, Layout, Slots, Snapshot, leaves
from kalmix.engine.stream.history import NONE, Node, reserve_history
from kalmix.engine.stream.inbox import Inbox
from kalmix.engine.stream.silence import EMPTY, NO_SLOT
from kalmix.engine.stream.stored import Indexes, Rewiring, columns_of, fields, fill, part, text_column, texts_in, under
from kalmix.engine.stream.stored_history import restore_history, rewired, store_history

_REFRESHES = 20  # in the quickest time scale
_SPARE = 128  # messages that there is room for beyond a batch, so that a small one need not check
_STORED_KEY = fields("spoke", last_published="level")
_STORED_STATE = fields("window", "time")

# Where each stored field is among a state's numbers. One with several parts has a label for each.
type Places = Mapping[str, int | Mapping[str, int]]


@dataclass(frozen=True)
class Common:
    inbox: Inbox
    lateness: float
    max_keys: int
    refresh: float | None  # None: as often as the drift needs, and only when live


class Columns:
    """Hands out the columns of an estimate."""

    def __init__(self, first: int = FIRST_COLUMN) -> None:
        self._next = count(first)

    def __call__(self) -> int:
        return next(self._next)

    def named(self, names: Sequence[str]) -> dict[str, int]:
        return {name: self() for name in names}


class Beliefs:
    headline: str

    def __init__(self, table: Memory, common: Common, blank: Sequence[float], layout: Layout, private: int = 0) -> None:
        self._table, self._inbox, self._common, self._slots = table, common.inbox, common, 0
        self._baseline: str | None = None
        self._room, self._kernel = -1, Direct(driver.advance)
        self._words_at = [table.word(name) for name in ("estimate_count", "next_row", "room")]
        self.layout, self.needs_ticks = layout, False
        self.width = 1 + max(leaf if isinstance(leaf, int) else leaf.column for _, leaf in leaves(layout))
        table.bind("keys", np.zeros(1, Key.dtype()))
        table.bind("nodes", np.zeros(1, Node.dtype(columns=common.inbox.columns + 2)))  # see the driver's `_take`
        table.bind("states", np.zeros(SPARE + 1, Belief.dtype(numbers=len(blank))))
        table.bind("estimates", np.zeros((2, self.width + private)))
        table.tables["states"]["numbers"][BLANK] = self._blank = blank
        table["state_pool"]["top"], table["size"], table["width"] = SPARE, len(blank), self.width + private
        table["queue"], table["baseline"], table["needs_reading"] = EMPTY, NO_SLOT, True
        table["lateness"], table["max_keys"] = common.lateness, common.max_keys

    def _drifts(self, quickest: float, settles_after: float) -> None:
        """Say that beliefs change with time alone, so that order matters and they are published as they do."""
        table, chosen = self._table, self._common.refresh
        table["refresh"] = max(quickest / _REFRESHES, 1.0) if chosen is None else chosen
        table["ordered"], table["refresh_in_logs"], table["settles_after"] = True, bool(chosen), settles_after
        self.needs_ticks = True

    def _finish(self, estimates: Floats) -> None:
        """Fill in what is worked out for a whole batch at once."""

    def _advance(self, count: int, ticking: bool = False, restating: int = 0, forgetting: int = NO_SLOT) -> Floats:
        table, room, words = self._table, count + restating + 1, self._table.words
        self._room -= count
        if self._room < 0:
            reserve_history(table, count + _SPARE)
            self._room = _SPARE
        made, next_row, free = self._words_at
        words[made] = words[next_row] = 0
        while True:
            estimates = table.reserve("estimates", room + 2, words[made] + 1)
            words[free] = len(estimates) - 2
            if self._kernel.call(table, self._inbox.memory, count, ticking, restating, forgetting):
                break
            room = 2 * len(estimates)
        estimates = estimates[1 : words[made] + 1]
        if len(estimates):
            self._finish(estimates)
        return estimates

    def feed(self, keys: Slots) -> Floats:
        self._table.reserve("keys", keys.slots, self._slots)
        self._slots = keys.slots
        if self._baseline is not None:
            self._table["baseline"] = keys.get(self._baseline, NO_SLOT)
        return self._advance(self._inbox.count)

    def tick(self, seconds: float, now: float) -> Floats:
        if self.needs_ticks:
            self._inbox.keeper.clock["elapsed"] += seconds
        return self._advance(0, ticking=True)

    def restate(self) -> Floats:
        return self._advance(0, restating=self._slots)

    def vacant(self, slots: list[int]) -> list[int]:
        if not slots:
            return slots
        heads = self._table.tables["keys"]["chain"]["head"]
        vacant = [slot for slot in slots if heads[slot] == NONE]
        if self._table["baseline"] in vacant:
            self._table["baseline"] = NO_SLOT
        return vacant

    def forget(self, slot: int) -> Floats:
        return self._advance(0, forgetting=slot)

    def _places(self) -> Places:
        raise NotImplementedError

    def _reads_alike(self, snapshot: Snapshot) -> bool:
        """Whether the stored messages' values still mean what they did."""
        return True

    def _translate(self, numbers: Floats, snapshot: Snapshot) -> None:
        """Mend restored numbers whose coding has changed."""

    def snapshot(self, slots: Indexes) -> Snapshot:
        snapshot, keys, states = store_history(self._table, self._table.tables["keys"], slots)
        values, numbers = snapshot["messages.values"], states["numbers"]
        snapshot |= under("messages.", {"values": values[:, :-2], "own_time": values[:, -2], "unheard": values[:, -1]})
        for name, place in self._places().items():
            snapshot[f"states.{name}"] = numbers[:, place if isinstance(place, int) else list(place.values())]
            if not isinstance(place, int):
                snapshot[f"labels.{name}"] = text_column(place)
        snapshot |= under("keys.", columns_of(keys, _STORED_KEY))
        return snapshot | under("states.", columns_of(states, _STORED_STATE))

    def restore(self, snapshot: Snapshot, rewiring: Rewiring) -> None:
        rewiring = rewiring if self._reads_alike(snapshot) else replace(rewiring, columns=None)
        snapshot = rewired(snapshot, rewiring, self._inbox.columns)
        values = np.column_stack([snapshot[f"messages.{name}"] for name in ("values", "own_time", "unheard")])
        keys, states = restore_history(self._table, "keys", snapshot | {"messages.values": values})
        fill(keys, _STORED_KEY, part("keys.", snapshot))
        fill(states, _STORED_STATE, part("states.", snapshot))
        states["numbers"] = self._blank
        for name, place in self._places().items():
            if isinstance(place, int):
                states["numbers"][:, place] = snapshot[f"states.{name}"]
                continue
            for column, label in enumerate(texts_in(snapshot[f"labels.{name}"])):
                if label in place:
                    states["numbers"][:, place[label]] = snapshot[f"states.{name}"][:, column]
        self._translate(states["numbers"], snapshot)
        self._slots, self._room = rewiring.keys, -1
