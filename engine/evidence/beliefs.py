"""What the evidence kinds share: a row of numbers for each key, updated one message at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import FLOAT, INT, Dtype, Memory, Ref, array, struct, table
from kalmix.engine.estimator import ROW, SLOT, TIME, Floats, Layout, Snapshot
from kalmix.engine.inbox import Inbox, is_new
from kalmix.engine.reasons import Reason


def belief_dtype(numbers: int) -> Dtype:
    return struct(held=INT, time=FLOAT, numbers=array(FLOAT, numbers))


def store_dtype(**settings: Dtype) -> Dtype:
    return struct(
        beliefs=table(belief_dtype(0)),
        prior=table(FLOAT),
        size=INT,
        held=INT,
        max_keys=INT,
        lateness=FLOAT,
        estimates=table(array(FLOAT, 0)),
        estimate_count=INT,
        **settings,
    )


@inline
def is_open(store: Ref, inbox: Ref, row: int) -> bool:
    """Whether the message is still to be taken. If so, its key's numbers are ready to update."""
    if not is_new(inbox, row):
        return False
    message = inbox.messages[row]
    belief = store.beliefs[message.slot]
    if message.readings == 0:
        message.reason = Reason.NO_READING.value
    elif not belief.held:
        if store.held >= store.max_keys:
            message.reason = Reason.TOO_MANY_KEYS.value
        belief.time = message.time
        for i in range(store.size):
            belief.numbers[i] = store.prior[i]
    return bool(message.reason == Reason.ACCEPTED)


@inline
def accept(store: Ref, message: Ref, row: int) -> Ref:
    """Keep the updated belief, and begin its estimate."""
    belief, estimate = store.beliefs[message.slot], store.estimates[store.estimate_count]
    store.held += 1 - belief.held
    store.estimate_count += 1
    belief.held, belief.time = 1, max(belief.time, message.time)
    estimate[ROW], estimate[SLOT], estimate[TIME] = row, message.slot, belief.time
    return estimate


class Beliefs:
    layout: Layout
    needs_ticks = False
    _update: Callable[[Memory, Memory], None]

    def __init__(self, store: Memory, inbox: Inbox, prior: Sequence[float], width: int, max_keys: int) -> None:
        self._store, self._inbox, self._slots = store, inbox, 0
        store.bind("beliefs", np.zeros(1, belief_dtype(len(prior))))
        store.bind("prior", np.array(prior, float))
        store.bind("estimates", np.zeros((1, width)))
        store["size"], store["max_keys"] = len(prior), max_keys

    def feed(self, slots: int) -> Floats:
        store = self._store
        store.reserve("beliefs", slots, self._slots)
        self._slots, store["estimate_count"] = slots, 0
        estimates = store.reserve("estimates", self._inbox.count)
        self._update(store, self._inbox.memory)
        return estimates[: store["estimate_count"]]

    def tick(self, seconds: float, now: float) -> Floats:
        return self._store.tables["estimates"][:0]

    def vacant(self, slots: list[int]) -> list[int]:
        held = self._store.tables["beliefs"]["held"]
        return [slot for slot in slots if not held[slot]]

    def forget(self, slot: int) -> Floats:
        self._store.tables["beliefs"]["held"][slot] = 0
        self._store["held"] -= 1
        return self._store.tables["estimates"][:0]

    def snapshot(self) -> Snapshot:
        return {"beliefs": self._store.tables["beliefs"][: self._slots]}

    def restore(self, snapshot: Snapshot, sensors: Sequence[int]) -> None:
        beliefs = snapshot["beliefs"].copy()
        self._store.bind("beliefs", beliefs)
        self._slots, self._store["held"] = len(beliefs), beliefs["held"].sum()
