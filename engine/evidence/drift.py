"""The two-rate estimator of a drifting probability, from the entropy coder of VVC."""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import Array, Memory, sized
from kalmix.engine.evidence.beliefs import Beliefs, Common, Places
from kalmix.engine.evidence.driver import Belief, Table
from kalmix.engine.stream.estimator import FIRST_COLUMN
from kalmix.engine.stream.history import Node
from kalmix.engine.stream.inbox import Batch, value_of

VALUE = 0
_PROBABILITY, _FAST, _SLOW, _SURPRISE = range(FIRST_COLUMN, FIRST_COLUMN + 4)


@inline
def chance(p: Array[float]) -> float:
    return 0.5 * (p[0] + p[1])


@inline
def adapt(p: Array[float], rates: Array[float], bit: float) -> None:
    """p += rate (bit - p), at each rate. Packed files are coded by this arithmetic, so it cannot change."""
    p[0] += rates[0] * (bit - p[0])
    p[1] += rates[1] * (bit - p[1])


class DriftTable(Table):
    rates: Array[float] = sized(2)

    @staticmethod
    @inline
    def update(table: DriftTable, inbox: Batch, node: Node, state: Belief, estimate: Array[float]) -> None:
        p, bits = state.numbers, 0.0
        for sensor in range(node.sensor, node.sensor_stop):
            bit = value_of(inbox, node.values, sensor, VALUE)
            if bit >= 0.0:
                estimate[_SURPRISE] = bits = bits - math.log2(max(abs(1.0 - bit - chance(p)), 1e-300))
                adapt(p, table.rates, bit)

    @staticmethod
    @inline
    def report(table: DriftTable, inbox: Batch, state: Belief, estimate: Array[float]) -> float:
        p = state.numbers
        estimate[_PROBABILITY], estimate[_FAST], estimate[_SLOW] = chance(p), p[0], p[1]
        return 0.0


class Drift(Beliefs):
    headline = "probability"

    def __init__(self, common: Common, rates: list[float]) -> None:
        layout = {"probability": _PROBABILITY, "fast": _FAST, "slow": _SLOW, "surprise": _SURPRISE}
        super().__init__(Memory(DriftTable.dtype()), common, [0.5, 0.5], layout)
        self._table["rates"], self._table["ordered"] = rates, True

    def _places(self) -> Places:
        return {"fast": 0, "slow": 1}
