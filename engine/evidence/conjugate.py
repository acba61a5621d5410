"""Conjugate families: a proportion (beta), a rate (gamma) and a mean (normal-inverse-gamma)."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from kalmix.engine.compiled.jit import inline, kernel
from kalmix.engine.compiled.struct import FLOAT, INT, Memory, Ref, array
from kalmix.engine.estimator import FIRST_COLUMN, Floats
from kalmix.engine.evidence.beliefs import Beliefs, accept, is_open, store_dtype
from kalmix.engine.inbox import Inbox, value_of
from kalmix.engine.reasons import Reason

PROPORTION, RATE, MEAN = range(3)
VALUE, COUNT, OUT_OF = range(3)  # successes out of trials, or a count out of an exposure
_MEAN, _LOW, _HIGH, _PARAMETERS = range(FIRST_COLUMN, FIRST_COLUMN + 4)
_TAILS = np.array([0.025, 0.975])

_STORE = store_dtype(family=INT, trial=array(FLOAT, 4))


@inline
def _observe(family: int, p: Ref, value: float, count: float, out_of: float) -> Reason:
    if family == MEAN:  # about the running mean, so that nothing cancels far from zero
        if not math.isnan(value):
            deviation = value - p[0]
            p[0] += deviation / (p[1] + 1.0)
            p[3] += 0.5 * p[1] / (p[1] + 1.0) * deviation * deviation
            p[1] += 1.0
            p[2] += 0.5
        return Reason.ACCEPTED
    if math.isnan(count) and math.isnan(out_of):
        count, out_of = (0.0, 0.0) if math.isnan(value) else (value, 1.0)
    if math.isnan(count) or math.isnan(out_of):
        return Reason.INCOMPLETE
    if count % 1.0 or (family == PROPORTION and (count > out_of or out_of % 1.0)):
        return Reason.IMPOSSIBLE_VALUE
    p[0] += count
    p[1] += out_of - count if family == PROPORTION else out_of
    return Reason.ACCEPTED


@kernel
def _update(store: Ref, inbox: Ref) -> None:
    for row in range(inbox.count):
        message = inbox.messages[row]
        if not is_open(store, inbox, row):
            continue
        numbers, values = store.beliefs[message.slot].numbers, message.values
        for i in range(store.size):
            store.trial[i] = numbers[i]
        for sensor in range(message.sensor, message.sensor_stop):
            if message.reason == Reason.ACCEPTED:
                count, out_of = value_of(inbox, values, sensor, COUNT), value_of(inbox, values, sensor, OUT_OF)
                value = value_of(inbox, values, sensor, VALUE)
                message.reason = _observe(store.family, store.trial, value, count, out_of).value
        if message.reason == Reason.ACCEPTED:
            estimate = accept(store, message, row)
            for i in range(store.size):
                estimate[_PARAMETERS + i] = numbers[i] = store.trial[i]


def _summary(family: int, p: Floats) -> tuple[Floats, Floats]:
    """The mean and the central 95% interval, from columns of parameters."""
    if family == PROPORTION:
        return p[0] / (p[0] + p[1]), special.betaincinv(p[0], p[1], _TAILS)
    if family == RATE:
        return p[0] / p[1], special.gammaincinv(p[0], _TAILS) / p[1]
    return p[0], p[0] + special.stdtrit(2 * p[2], _TAILS) * np.sqrt(p[3] / (p[2] * p[1]))


class Conjugate(Beliefs):
    def __init__(self, family: int, prior: Mapping[str, float], inbox: Inbox, max_keys: int) -> None:
        store = Memory(_STORE)
        store["family"] = self._family = family
        super().__init__(store, inbox, list(prior.values()), _PARAMETERS + len(prior), max_keys)
        parameters = {name: _PARAMETERS + i for i, name in enumerate(prior)}
        self.layout = {"parameters": parameters, "mean": _MEAN, "interval": [_LOW, _HIGH]}
        self._update = _update

    def feed(self, slots: int) -> Floats:
        estimates = super().feed(slots)
        with np.errstate(all="ignore"):  # a flat prior leaves these undefined at first, and they are left out
            estimates[:, _MEAN:_LOW], estimates[:, _LOW:_PARAMETERS] = _summary(
                self._family, estimates[:, _PARAMETERS:].T[..., None]
            )
        return estimates
