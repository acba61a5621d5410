"""The estimator of one noisy number that moves."""

import math

from kalmix.engine.compiled.checks import assert_finite
from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import Array, Memory
from kalmix.engine.evidence import level_bank, level_filter
from kalmix.engine.evidence.beliefs import Beliefs, Columns, Common, Places
from kalmix.engine.evidence.driver import Belief, Table
from kalmix.engine.stream.estimator import FIRST_COLUMN, Layout
from kalmix.engine.stream.history import Node
from kalmix.engine.stream.inbox import Batch, value_of

VALUE = 0
_MEAN, _LOW, _HIGH, _TREND, _NOISE, _OUTLIERS = range(FIRST_COLUMN, FIRST_COLUMN + 6)


class LevelTable(Table):
    @staticmethod
    @inline
    def update(table: LevelTable, inbox: Batch, node: Node, state: Belief, estimate: Array[float]) -> None:
        seconds = node.time - state.time
        for sensor in range(node.sensor, node.sensor_stop):
            value = value_of(inbox, node.values, sensor, VALUE)
            if not math.isnan(value):
                level_filter.take(state.numbers, value, seconds)
                seconds = 0.0
        assert_finite(state.numbers, 0, level_filter.SIZE)

    @staticmethod
    @inline
    def report(table: LevelTable, inbox: Batch, state: Belief, estimate: Array[float]) -> float:
        mean, half, estimate[_TREND], estimate[_NOISE] = level_filter.figures(state.numbers)
        estimate[_MEAN], estimate[_LOW], estimate[_HIGH] = mean, mean - half, mean + half
        estimate[_OUTLIERS] = state.numbers[level_filter.OUTLIERS]
        return 0.0


class Level(Beliefs):
    headline = "mean"

    def __init__(self, common: Common) -> None:
        layout: Layout = {
            "mean": _MEAN,
            "interval": [_LOW, _HIGH],
            "trend": _TREND,
            "noise": _NOISE,
            "outliers": _OUTLIERS,
        }
        super().__init__(Memory(LevelTable.dtype()), common, [0.0] * level_filter.SIZE, layout)
        self._table["ordered"] = True

    def _places(self) -> Places:
        at = Columns(0)
        filters = [f"walk {q:g}" for q in level_bank.WALKS] + [f"turn {q:g}" for q in level_bank.TURNS]
        return {
            "filters": at.named([f"{name} {part}" for name in filters for part in level_bank.PARTS]),
            **at.named(level_filter.FIELDS),
            "recent": at.named([str(age) for age in range(level_filter.RECENT)]),
        }
