"""Markov switching between modes, over any length of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.lanes import Lanes, Number, anywhere, where
from kalmix.engine.compiled.struct import Matrix, Struct, sized
from kalmix.engine.stream.estimator import Floats

_TAYLOR_TERMS = 9
_TAYLOR_REACH = 0.05  # with nine terms, the series is exact to rounding while rate * dt stays below this
_TIME_SLACK = 1e-6  # Unix times carry 0.2 us of rounding


@dataclass(frozen=True)
class Switching:
    generator: Floats
    matrix: Floats | None = None  # raised to a power at whole multiples of `interval`
    interval: float = 0.0

    @classmethod
    def from_durations(cls, durations: Sequence[float]) -> Switching:
        count = len(durations)
        shares = (1 - np.eye(count)) / (count - 1) - np.eye(count) if count > 1 else np.zeros((1, 1))
        return cls(shares / np.array(durations)[:, None])

    @classmethod
    def from_matrix(cls, rows: Sequence[Sequence[float]], interval: float) -> Switching:
        matrix = np.array(rows, float)
        matrix /= matrix.sum(axis=1, keepdims=True)
        return cls(np.array([_nearest_rates(row, i) for i, row in enumerate(_logarithm(matrix))]) / interval,
                   matrix, interval)  # fmt: skip

    @classmethod
    def toward(cls, prior: Sequence[float], half_life: float) -> Switching:
        return cls((np.array(prior) / sum(prior) - np.eye(len(prior))) * np.log(2) / half_life)

    def write(self, fields: Any) -> None:
        """Fill a `Transitions`, or a mapping with the same names."""
        fields["generator"], fields["rate"] = self.generator, -self.generator.diagonal().min()
        fields["interval"] = self.interval
        fields["matrix"] = 0.0 * self.generator if self.matrix is None else self.matrix


def _logarithm(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eig(matrix.astype(complex))
    # A zero or negative eigenvalue has no real logarithm; the nearest behaviour is to mix very fast.
    values[(values.real < 1e-9) & (abs(values.imag) < 1e-9)] = 1e-9
    if np.linalg.cond(vectors) < 1e6:
        return np.asarray((vectors * np.log(values) @ np.linalg.inv(vectors)).real)
    from scipy.linalg import logm  # slow to import, and only a defective matrix needs it

    return np.asarray(logm(matrix * (1 - 1e-9) + 1e-9 * np.eye(len(matrix))).real)


def _nearest_rates(row: Floats, own: int) -> Floats:
    """The nearest row that sums to zero and is negative only at `own`."""
    free = np.ones(len(row), bool)
    while True:
        rates = np.where(free, row - row[free].mean(), 0.0)
        negative = rates < 0
        negative[own] = False
        if not negative.any():
            return rates
        free &= ~negative


class Transitions(Struct):
    """A `Switching` as a kernel sees it, with room to work."""

    p: Matrix[Lanes] = sized("modes", "modes")
    base: Matrix[Lanes] = sized("modes", "modes")
    product: Matrix[Lanes] = sized("modes", "modes")
    generator: Matrix[float] = sized("modes", "modes")
    matrix: Matrix[float] = sized("modes", "modes")
    rate: float  # the fastest at which any mode is left
    interval: float


@inline
def _multiply(chain: Transitions, left: Matrix[Number], right: Matrix[Number], count: int) -> None:
    for i in range(count):
        for j in range(count):
            total = left[i, 0] * right[0, j]
            for k in range(1, count):
                total += left[i, k] * right[k, j]
            chain.product[i, j] = total


@inline
def transition(chain: Transitions, dt: Number, count: int) -> None:
    """Set `chain.p[l, m]`, the chance of going from mode l to m in dt: a short step raised to a power."""
    multiple = np.floor(dt / chain.interval + 0.5)
    whole = abs(dt - multiple * chain.interval) <= _TIME_SLACK  # never, with no interval
    power = where(whole, multiple, 1.0)
    needed = where(whole, 0.0, dt * chain.rate / _TAYLOR_REACH)
    while anywhere(power < needed):
        power = where(power < needed, power * 2.0, power)

    for i in range(count):
        for j in range(count):
            chain.base[i, j] = chain.p[i, j] = 1.0 if i == j else 0.0
    if anywhere(~whole):
        for term in range(_TAYLOR_TERMS, 0, -1):  # expm by Horner's rule
            _multiply(chain, chain.generator, chain.base, count)
            factor = dt / (power * term)
            for i in range(count):
                for j in range(count):
                    chain.base[i, j] = chain.p[i, j] + chain.product[i, j] * factor
    for i in range(count):
        for j in range(count):
            chain.base[i, j] = where(whole, chain.matrix[i, j], chain.base[i, j])

    while True:
        half = np.floor(power * 0.5)
        odd = power > half * 2.0
        if anywhere(odd):
            _multiply(chain, chain.p, chain.base, count)
            for i in range(count):
                for j in range(count):
                    chain.p[i, j] = where(odd, chain.product[i, j], chain.p[i, j])
        power = half
        if not anywhere(power > 0.0):
            break
        _multiply(chain, chain.base, chain.base, count)
        for i in range(count):
            for j in range(count):
                chain.base[i, j] = chain.product[i, j]
