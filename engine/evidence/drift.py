"""The two-rate estimator of a drifting probability, from the entropy coder of VVC."""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import FLOAT, Memory, Ref, array
from kalmix.engine.evidence.beliefs import Beliefs, Common, Places
from kalmix.engine.evidence.driver import always_ordered, stay, table_dtype
from kalmix.engine.stream.estimator import FIRST_COLUMN
from kalmix.engine.stream.inbox import value_of
from kalmix.engine.stream.reasons import Reason

VALUE = 0
_PROBABILITY, _FAST, _SLOW, _SURPRISE = range(FIRST_COLUMN, FIRST_COLUMN + 4)


@inline
def chance(p: Ref) -> float:
    return float(0.5 * (p[0] + p[1]))


@inline
def adapt(p: Ref, rates: Ref, bit: float) -> None:
    """Packed files are coded by this arithmetic, so it cannot change."""
    p[0] += rates[0] * (bit - p[0])
    p[1] += rates[1] * (bit - p[1])


@inline
def _check(table: Ref, inbox: Ref, message: Ref, state: Ref) -> Reason:
    return Reason.ACCEPTED


@inline
def _update(table: Ref, inbox: Ref, node: Ref, state: Ref, estimate: Ref) -> None:
    p, bits = state.numbers, 0.0
    for sensor in range(node.sensor, node.sensor_stop):
        bit = value_of(inbox, node.values, sensor, VALUE)
        if bit >= 0.0:
            estimate[_SURPRISE] = bits = bits - math.log2(max(abs(1.0 - bit - chance(p)), 1e-300))
            adapt(p, table.rates, bit)


@inline
def _report(table: Ref, inbox: Ref, state: Ref, estimate: Ref) -> float:
    p = state.numbers
    estimate[_PROBABILITY], estimate[_FAST], estimate[_SLOW] = chance(p), p[0], p[1]
    return 0.0


_TABLE = table_dtype(
    {"check": _check, "is_ordered": always_ordered, "update": _update, "coast": stay, "report": _report},
    rates=array(FLOAT, 2),
)


class Drift(Beliefs):
    headline = "probability"

    def __init__(self, common: Common, rates: list[float]) -> None:
        layout = {"probability": _PROBABILITY, "fast": _FAST, "slow": _SLOW, "surprise": _SURPRISE}
        super().__init__(Memory(_TABLE), common, [0.5, 0.5], layout)
        self._table["rates"], self._table["ordered"] = rates, True

    def _places(self) -> Places:
        return {"fast": 0, "slow": 1}
