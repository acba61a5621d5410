"""Bayes' rule over named hypotheses, in logarithms.

A key's numbers are the log weight of each hypothesis after the event sensors' evidence, then each sensor's last word
and its time. A state sensor's likelihood is applied only when an estimate is written, so a new state replaces the old.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from kalmix.engine.compiled.jit import inline, kernel
from kalmix.engine.compiled.struct import FLOAT, INT, Memory, Ref, array, table
from kalmix.engine.estimator import FIRST_COLUMN, Floats, Snapshot
from kalmix.engine.evidence.beliefs import Beliefs, accept, belief_dtype, is_open, store_dtype
from kalmix.engine.inbox import Inbox, value_of
from kalmix.engine.reasons import Reason

VALUE = 0
_SILENT = -1.0

_STORE = store_dtype(count=INT, words=INT, is_state=table(INT), log_likelihoods=table(array(FLOAT, 0)))


@inline
def _check(store: Ref, inbox: Ref, message: Ref, numbers: Ref) -> Reason:
    for sensor in range(message.sensor, message.sensor_stop):
        word = value_of(inbox, message.values, sensor, VALUE)
        if math.isnan(word):
            continue
        if math.isnan(store.log_likelihoods[sensor * store.words + int(word)][0]):
            message.sensor, message.culprit = sensor, inbox.sensors[sensor].fields[0].column
            return Reason.UNKNOWN_VALUE
        if store.is_state[sensor] and numbers[store.count + 2 * sensor + 1] - message.time > store.lateness:
            return Reason.LATE
    return Reason.ACCEPTED


@inline
def _take(store: Ref, inbox: Ref, message: Ref, numbers: Ref) -> None:
    for sensor in range(message.sensor, message.sensor_stop):
        word, last = value_of(inbox, message.values, sensor, VALUE), store.count + 2 * sensor
        if math.isnan(word):
            continue
        if not store.is_state[sensor]:
            for h in range(store.count):
                numbers[h] += store.log_likelihoods[sensor * store.words + int(word)][h]
        elif message.time >= numbers[last + 1]:
            numbers[last], numbers[last + 1] = word, message.time
    top = -math.inf  # keeping the largest at zero keeps the differences precise
    for h in range(store.count):
        top = max(top, numbers[h])
    for h in range(store.count):
        numbers[h] -= top


@inline
def _report(store: Ref, inbox: Ref, numbers: Ref, estimate: Ref) -> None:
    top, total = -math.inf, 0.0
    for h in range(store.count):
        weight = numbers[h]
        for sensor in range(inbox.sensor_count):
            word = numbers[store.count + 2 * sensor]
            if word != _SILENT:
                weight += store.log_likelihoods[sensor * store.words + int(word)][h]
        estimate[FIRST_COLUMN + h], top = weight, max(top, weight)
    for h in range(FIRST_COLUMN, FIRST_COLUMN + store.count):
        estimate[h] = math.exp(estimate[h] - top)
        total += estimate[h]
    for h in range(FIRST_COLUMN, FIRST_COLUMN + store.count):
        estimate[h] /= total


@kernel
def _update(store: Ref, inbox: Ref) -> None:
    for row in range(inbox.count):
        message = inbox.messages[row]
        if is_open(store, inbox, row):
            numbers = store.beliefs[message.slot].numbers
            message.reason = _check(store, inbox, message, numbers).value
            if message.reason == Reason.ACCEPTED:
                _take(store, inbox, message, numbers)
                _report(store, inbox, numbers, accept(store, message, row))


class Hypotheses(Beliefs):
    def __init__(
        self,
        prior: Mapping[str, float],
        likelihoods: Floats,  # by sensor, word and hypothesis; NaN for a word that the sensor does not have
        words: Sequence[str],
        is_state: Sequence[bool],
        lateness: float,
        inbox: Inbox,
        max_keys: int,
    ) -> None:
        store = Memory(_STORE)
        store["count"], store["words"], store["lateness"] = len(prior), likelihoods.shape[1], lateness
        store.bind("is_state", np.array(is_state, np.int64))
        store.bind("log_likelihoods", np.log(likelihoods).reshape(-1, len(prior)))
        numbers = [*map(math.log, prior.values()), *[_SILENT, -math.inf] * len(is_state)]
        super().__init__(store, inbox, numbers, FIRST_COLUMN + len(prior), max_keys)
        self.layout = {"posterior": {name: FIRST_COLUMN + h for h, name in enumerate(prior)}}
        self._update = _update
        self._hypotheses, self._words, self._prior = list(prior), list(words), numbers
        self._stateful = ~np.isnan(likelihoods[:, :, 0]) & np.array(is_state)[:, None]

    def snapshot(self) -> Snapshot:
        return super().snapshot() | {"hypotheses": np.array(self._hypotheses), "words": np.array(self._words)}

    def restore(self, snapshot: Snapshot, sensors: Sequence[int]) -> None:
        """By name. A state that its sensor no longer has a likelihood for is withdrawn."""
        old, count = snapshot["beliefs"], len(self._hypotheses)
        beliefs = np.zeros(len(old), belief_dtype(len(self._prior)))
        beliefs["held"], beliefs["time"], beliefs["numbers"] = old["held"], old["time"], self._prior
        order = [snapshot["hypotheses"].tolist().index(name) for name in self._hypotheses]
        beliefs["numbers"][:, :count] = old["numbers"][:, order]
        codes = np.array([*(self._words.index(w) if w in self._words else -1 for w in snapshot["words"].tolist()), -1])
        for sensor, was in enumerate(sensors):
            if was >= 0:
                word = codes[old["numbers"][:, count + 2 * was].astype(int)]
                beliefs["numbers"][:, count + 2 * sensor] = np.where(self._stateful[sensor, word], word, _SILENT)
                beliefs["numbers"][:, count + 2 * sensor + 1] = old["numbers"][:, count + 2 * was + 1]
        super().restore({"beliefs": beliefs}, sensors)
