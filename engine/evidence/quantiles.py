"""Quantiles of beta and gamma posteriors, and the chance that one exceeds another, for whole columns.

scipy's inverses take up to 1.5 us each, several times the rest of a message's cost. With large parameters, the logit
of a beta and the logarithm of a gamma are so nearly normal that a series in their cumulants is as good, to 1e-8.
With smaller ones it is still so near that one correction is enough.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from kalmix.engine.compiled.jit import Direct, inline, kernel
from kalmix.engine.stream.estimator import Floats

_LARGE = 200.0
_CLOSE = 1e-6  # the square of a correction, in standard deviations, after which the error is below 1e-9
_HUGE = 1e6  # beyond it the density loses digits
_FEW = 32
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
_LEVELS, _WEIGHTS = special.ndtr(_NODES), _WEIGHTS / _WEIGHTS.sum()

type Rows = NDArray[np.int64]
type Cumulants = tuple[float, float, float, float, float, float]


@inline
def _cumulants(a: float) -> Cumulants:
    """Of the logarithm of a gamma variable: the polygamma functions, by their asymptotic series."""
    r = 1.0 / a
    r2 = r * r
    return (
        math.log(a) - r * (0.5 + r * (1 / 12 - r2 / 120)),
        r * (1.0 + r * (0.5 + r * (1 / 6 - r2 / 30))),
        -r2 * (1.0 + r * (1.0 + r * (0.5 - r2 / 6))),
        r2 * r * (2.0 + r * (3.0 + 2.0 * r)),
        -r2 * r2 * (6.0 + r * (12.0 + 10.0 * r)),
        r2 * r2 * r * (24.0 + 60.0 * r),
    )


@inline
def _less(a: Cumulants, b: Cumulants) -> Cumulants:
    return a[0] - b[0], a[1] + b[1], a[2] - b[2], a[3] + b[3], a[4] - b[4], a[5] + b[5]


@inline
def _cornish_fisher(k: Cumulants, z: float) -> float:
    sigma, v, z2 = math.sqrt(k[1]), 1.0 / k[1], z * z
    g1, g2, g3, g4 = k[2] * v / sigma, k[3] * v * v, k[4] * v * v / sigma, k[5] * v * v * v
    z4, s = z2 * z2, g1 * g1
    even = g1 * (z2 - 1) / 6 + g3 * (z4 - 6 * z2 + 3) / 120 - g1 * g2 * (z4 - 5 * z2 + 2) / 24
    even += s * g1 * (12 * z4 - 53 * z2 + 17) / 324
    odd = 1.0 + g2 * (z2 - 3) / 24 - s * (2 * z2 - 5) / 36 + g4 * (z4 - 10 * z2 + 15) / 720
    odd -= g2 * g2 * (3 * z4 - 24 * z2 + 29) / 384 + g1 * g3 * (2 * z4 - 17 * z2 + 21) / 180
    odd += s * g2 * (14 * z4 - 103 * z2 + 107) / 288 - s * s * (252 * z4 - 1688 * z2 + 1511) / 7776
    return k[0] + sigma * (even + z * odd)


@kernel
def _by_series(a: Floats, b: Floats, is_beta: bool, deviates: Floats, out: Floats, small: Rows) -> int:
    """Counts the rows whose parameters are too small for it, and lists them in `small`."""
    count = 0
    for row in range(len(a)):
        k = _less(_cumulants(a[row]), _cumulants(b[row])) if is_beta else _cumulants(a[row])
        for column in range(len(deviates)):
            odds = math.exp(_cornish_fisher(k, deviates[column]))
            out[row, column] = odds / (1.0 + odds) if is_beta else odds
        small[count] = row
        count += min(a[row], b[row]) < _LARGE
    return count


@kernel
def _refine(a: Floats, b: Floats, is_beta: bool, levels: Floats, below: Floats, x: Floats) -> bool:
    """One step of Halley's method, given the chance `below` each x. Leaves NaN, and says so, where one is too few."""
    failed = False
    for row in range(len(a)):
        p, q = a[row, 0], b[row, 0]
        scale = math.lgamma(p) + (math.lgamma(q) - math.lgamma(p + q) if is_beta else 0.0)
        for column in range(len(levels)):
            at = x[row, column]
            density = math.exp(p * math.log(at) + (q * math.log1p(-at) if is_beta else -at) - scale)
            step = (below[row, column] - levels[column]) / density
            factor = math.exp(-step / (1.0 - 0.5 * step * (p - at * (p + q if is_beta else 1.0))))
            close = step * step * min(p, q) < _CLOSE and max(p, q) < _HUGE and min(p, q) > 1.0
            x[row, column] = at * factor / (1.0 + at * (factor - 1.0) * is_beta) if close else math.nan
            failed |= not close
    return failed


_series, _halley = Direct(_by_series), Direct(_refine)


def _small_quantiles(a: Floats, b: Floats, is_beta: bool, levels: Floats, x: Floats) -> Floats:
    below = special.betainc(a, b, x) if is_beta else special.gammainc(a, x)
    if _halley.call(a, b, is_beta, levels, below, x):
        rows, columns = np.nonzero(np.isnan(x))
        a, b, levels = a[rows, 0], b[rows, 0], levels[columns]
        x[rows, columns] = special.betaincinv(a, b, levels) if is_beta else special.gammaincinv(a, levels)
    return x


def quantiles(a: Floats, b: Floats | None, levels: Floats) -> Floats:
    """Of beta(a, b), or with no b of gamma(a, 1): a row for each posterior and a column for each level."""
    out, small, is_beta = np.empty((len(a), len(levels))), np.empty(len(a), np.int64), b is not None
    a, b = a.copy(), (a if b is None else b).copy()
    count = _series.call(a, b, is_beta, special.ndtri(levels), out, small)
    if count or not len(a):  # a warm-up has no rows, and must reach every kernel
        small = rows = small[:count]
        back: Any = slice(None)
        if count > _FEW:  # many keys have the same counts
            _, first, back = np.unique(a[small] + 1j * b[small], return_index=True, return_inverse=True)
            rows = small[first]
        out[small] = _small_quantiles(a.take(rows)[:, None], b.take(rows)[:, None], is_beta, levels, out.take(rows, 0))[
            back
        ]
    return out


@kernel
def _large_exceeds(a: Floats, b: Floats, c: Floats, d: Floats, out: Floats) -> None:
    for row in range(len(a)):
        k = _less(_less(_cumulants(a[row]), _cumulants(b[row])), _less(_cumulants(c[row]), _cumulants(d[row])))
        z = -k[0] / math.sqrt(k[1])
        for _ in range(4 if abs(z) < 8.0 else 0):  # the deviate at which the difference is zero
            z -= _cornish_fisher(k, z) / math.sqrt(k[1])
        out[row] = 0.5 * math.erfc(z / math.sqrt(2.0))


def beta_exceeds(a: Floats, b: Floats, c: Floats, d: Floats) -> Floats:
    """The chance that beta(a, b) exceeds beta(c, d)."""
    out = np.empty(len(a))
    _large_exceeds(np.array(a), np.array(b), np.array(c), np.array(d), out)
    if (small := np.minimum(np.minimum(a, b), np.minimum(c, d)) < _LARGE).any():
        # Average the wider one's distribution function over the narrower one's quantiles, where it is smooth.
        a, b, c, d = a[small], b[small], c[small], d[small]
        swap = 1 / a + 1 / b > 1 / c + 1 / d
        a, b, c, d = np.where(swap, (c, d, a, b), (a, b, c, d))[..., None]
        chance = (special.betainc(c, d, special.betaincinv(a, b, _LEVELS)) * _WEIGHTS).sum(axis=1)
        out[small] = np.where(swap, 1 - chance, chance)
    return out
