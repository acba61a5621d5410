"""Exposure to loss from a stream of prices or returns (Kritzman, in Optimizing Optimization, 2010)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.struct import Array, Memory
from kalmix.engine.evidence import families
from kalmix.engine.evidence.beliefs import Beliefs, Common, Places
from kalmix.engine.evidence.driver import Belief
from kalmix.engine.stream.estimator import FIRST_COLUMN, Floats, Shape
from kalmix.engine.stream.history import Node
from kalmix.engine.stream.inbox import Batch, Message, value_of
from kalmix.engine.stream.reasons import Reason
from kalmix.engine.stream.time.decision import wait_of

PRICE, RETURN = range(2)
_LAST_PRICE = 3  # after the tally of log returns
_PERIODS, _MEAN, _DEVIATION, _CHANCE, _AT_RISK, _WIDER_CHANCE, _WIDER_AT_RISK = range(FIRST_COLUMN, FIRST_COLUMN + 7)


class LossTable(families.Family):
    @staticmethod
    @inline
    def check(table: LossTable, inbox: Batch, message: Message, state: Belief) -> Reason:
        price = value_of(inbox, message.values, message.sensor, PRICE)
        if (
            price == state.numbers[_LAST_PRICE]
            and message.time == state.time != message.arrival
            and not wait_of(inbox, message)
        ):
            return Reason.DUPLICATE
        return Reason.ACCEPTED

    @staticmethod
    @inline
    def is_ordered(table: LossTable, inbox: Batch, message: Message) -> bool:
        return bool(table.forgetting) or not math.isnan(value_of(inbox, message.values, message.sensor, PRICE))

    @staticmethod
    @inline
    def update(table: LossTable, inbox: Batch, node: Node, state: Belief, estimate: Array[float]) -> None:
        """Tally log(price / last price), or log(1 + return)."""
        numbers = state.numbers
        families.fade(table, numbers, 0, math.exp(-table.forgetting * (node.time - state.time)))
        for sensor in range(node.sensor, node.sensor_stop):
            price, growth = value_of(inbox, node.values, sensor, PRICE), value_of(inbox, node.values, sensor, RETURN)
            growth = math.log1p(growth) if math.isnan(price) else math.log(price / numbers[_LAST_PRICE])
            if not math.isnan(price):
                numbers[_LAST_PRICE] = price
            elif not math.isnan(growth):
                numbers[_LAST_PRICE] *= math.exp(growth)
            if not math.isnan(growth):
                table.seen[0], table.seen[1] = 1.0, growth
                families.add(table, numbers, 0, table.seen)

    @staticmethod
    @inline
    def report(table: LossTable, inbox: Batch, state: Belief, estimate: Array[float]) -> float:
        estimate[_PERIODS], estimate[_MEAN], estimate[_DEVIATION] = state.numbers[0], state.numbers[1], state.numbers[2]
        return 0.0


@dataclass(frozen=True)
class LossSpec:
    periods_per_year: float
    horizon: float  # years
    loss: float  # as a fraction
    confidence: float
    wealth: float
    half_life: float | None


class Loss(Beliefs):
    headline = "probability_of_loss"

    def __init__(self, common: Common, spec: LossSpec) -> None:
        layout: dict[str, Shape] = {"periods": _PERIODS, "mean": _MEAN, "deviation": _DEVIATION}
        layout |= {"probability_of_loss": _CHANCE, "value_at_risk": _AT_RISK}
        layout["predictive"] = {"probability_of_loss": _WIDER_CHANCE, "value_at_risk": _WIDER_AT_RISK}
        super().__init__(table := Memory(LossTable.dtype()), common, [0.0, 0.0, 0.0, math.nan], layout)
        table.bind("seen", np.zeros(3))
        table["family"], table["parts"], table["ordered"] = families.MEAN, 3, True
        table["forgetting"], self._spec = math.log(2) / (spec.half_life or math.inf), spec

    def _places(self) -> Places:
        return {"periods": 0, "mean": 1, "spread": 2, "last_price": _LAST_PRICE}

    @np.errstate(all="ignore")  # figures that are undefined at first are left out
    def _finish(self, estimates: Floats) -> None:
        spec, n = self._spec, estimates[:, _PERIODS]
        estimates[:, _MEAN] = mean = np.where(n > 0, estimates[:, _MEAN], np.nan) * spec.periods_per_year
        variance = np.where(n > 1, estimates[:, _DEVIATION] / (n - 1), np.nan) * spec.periods_per_year
        estimates[:, _DEVIATION] = np.sqrt(variance)
        centre, sigma = mean * spec.horizon, np.sqrt(variance * spec.horizon)
        shortfall = math.log1p(-spec.loss) - centre
        estimates[:, _CHANCE] = special.ndtr(shortfall / sigma)
        estimates[:, _AT_RISK] = -np.expm1(centre - special.ndtri(spec.confidence) * sigma) * spec.wealth
        # The mean's own error is the same in every period to come, and the deviation's makes the tails Student's.
        sigma *= np.sqrt(1 + spec.horizon * spec.periods_per_year / n)
        estimates[:, _WIDER_CHANCE] = special.stdtr(n - 1, shortfall / sigma)
        estimates[:, _WIDER_AT_RISK] = -np.expm1(centre - special.stdtrit(n - 1, spec.confidence) * sigma) * spec.wealth
