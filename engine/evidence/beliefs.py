"""What the evidence estimators share on the Python side: the memory that the driver works on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from kalmix.engine.compiled.jit import Direct
from kalmix.engine.compiled.struct import Memory
from kalmix.engine.estimator import FIRST_COLUMN, Floats, Layout, Slots, Snapshot, leaves
from kalmix.engine.evidence import driver
from kalmix.engine.evidence.driver import BLANK, KEY, SPARE, state_dtype
from kalmix.engine.history import NONE, history_snapshot, node_dtype, reserve_history, restore_history
from kalmix.engine.inbox import Inbox
from kalmix.engine.silence import EMPTY, NO_SLOT

_LEAP = 30 * 86400.0  # evidence can be sparse, so only a step this long is doubted
_REFRESHES = 20  # in the quickest time scale
_SPARE = 128  # messages that there is room for beyond a batch, so that a small one need not check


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

    def __init__(self, store: Memory, common: Common, blank: Sequence[float], layout: Layout, private: int = 0) -> None:
        self._store, self._inbox, self._common, self._slots = store, common.inbox, common, 0
        self._baseline: str | None = None
        self._room, self._kernel = -1, Direct(driver.advance)
        self._places = [store.word(name) for name in ("estimate_count", "next_row", "room")]
        self.layout, self.needs_ticks = layout, False
        self.width = 1 + max(leaf if isinstance(leaf, int) else leaf.column for _, leaf in leaves(layout))
        store.bind("keys", np.zeros(1, KEY))
        store.bind("nodes", np.zeros(1, node_dtype(common.inbox.columns + 2)))  # see the driver's `_take`
        store.bind("states", np.zeros(SPARE + 1, state_dtype(len(blank))))
        store.bind("estimates", np.zeros((2, self.width + private)))
        store.tables["states"]["numbers"][BLANK] = self._blank = blank
        store["state_pool"]["top"], store["size"], store["width"] = SPARE, len(blank), self.width + private
        store["ledger"]["queue"], store["baseline"], store["needs_reading"] = EMPTY, NO_SLOT, True
        store["ledger"]["clock"]["now"], store["ledger"]["clock"]["near"] = math.nan, _LEAP
        store["lateness"], store["max_keys"] = common.lateness, common.max_keys

    def _drifts(self, quickest: float, settles_after: float) -> None:
        """Say that beliefs change with time alone, so that order matters and they are published as they do."""
        store, chosen = self._store, self._common.refresh
        store["refresh"] = max(quickest / _REFRESHES, 1.0) if chosen is None else chosen
        store["ordered"], store["refresh_in_logs"], store["settles_after"] = True, bool(chosen), settles_after
        self.needs_ticks = True

    def _finish(self, estimates: Floats) -> None:
        """Fill in what is worked out for a whole batch at once."""

    def _advance(self, count: int, ticking: bool = False, restating: int = 0, forgetting: int = NO_SLOT) -> Floats:
        store, room, words = self._store, count + restating + 1, self._store.words
        self._room -= count
        if self._room < 0:
            reserve_history(store, count + _SPARE)
            self._room = _SPARE
        made, next_row, free = self._places
        words[made] = words[next_row] = 0
        while True:
            estimates = store.reserve("estimates", room + 2, words[made] + 1)
            words[free] = len(estimates) - 2
            if self._kernel.call(store, self._inbox.memory, count, ticking, restating, forgetting):
                break
            room = 2 * len(estimates)
        estimates = estimates[1 : words[made] + 1]
        if len(estimates):
            self._finish(estimates)
        return estimates

    def feed(self, keys: Slots) -> Floats:
        self._store.reserve("keys", keys.slots, self._slots)
        self._slots = keys.slots
        if self._baseline is not None:
            self._store["baseline"] = keys.get(self._baseline, NO_SLOT)
        return self._advance(self._inbox.count)

    def tick(self, seconds: float, now: float) -> Floats:
        if self.needs_ticks:
            self._store["ledger"]["clock"]["elapsed"] += seconds
        return self._advance(0, ticking=True)

    def restate(self) -> Floats:
        return self._advance(0, restating=self._slots)

    def vacant(self, slots: list[int]) -> list[int]:
        if not slots:
            return slots
        heads = self._store.tables["keys"]["chain"]["head"]
        vacant = [slot for slot in slots if heads[slot] == NONE]
        if self._store["baseline"] in vacant:
            self._store["baseline"] = NO_SLOT
        return vacant

    def forget(self, slot: int) -> Floats:
        return self._advance(0, forgetting=slot)

    def _names(self) -> list[str]:
        """What each of a state's numbers means, so that it can be found again under another config."""
        return [str(index) for index in range(len(self._blank))]

    def _translate(self, numbers: Floats, snapshot: Snapshot) -> bool:
        """Mend restored numbers whose coding has changed. Returns whether the coding is as it was."""
        return True

    def snapshot(self) -> Snapshot:
        store = self._store
        own = {"ledger": store["ledger"], "baseline": store["baseline"], "keys": store.tables["keys"][: self._slots]}
        return own | {"fields": self._inbox.wiring(), "numbers": np.array(self._names())} | history_snapshot(store)

    def restore(self, snapshot: Snapshot, sensors: Sequence[int]) -> None:
        store, old, was = self._store, snapshot["states"], snapshot["numbers"].tolist()
        states = np.zeros(len(old), store.tables["states"].dtype)
        states["window"], states["time"], states["numbers"] = old["window"], old["time"], self._blank
        for index, name in enumerate(self._names()):
            if name in was:
                states["numbers"][SPARE:, index] = old["numbers"][SPARE:, was.index(name)]
        same = self._translate(states["numbers"][SPARE:], snapshot) and self._inbox.is_wired_as(
            snapshot["fields"], sensors
        )
        restore_history(store, snapshot | {"states": states}, same)
        self._room = -1
        store.bind("keys", snapshot["keys"].copy())
        store["ledger"], self._slots = snapshot["ledger"], len(snapshot["keys"])
        store["baseline"] = NO_SLOT if self._baseline is None else snapshot["baseline"]
        if not same:
            driver.forget_messages(store, self._slots, self._inbox.columns)
