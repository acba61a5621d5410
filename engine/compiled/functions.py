"""The exponential and the logarithm on lanes, to within a few units in the last place. libm takes one at a time."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.lanes import VECTOR, WIDTH, Number, every_lane, lanes_type, where

_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_LN2, _LN2_REST = 0.6931471803691238, 1.9082149292705877e-10  # the first has room to be multiplied exactly
_LEAST_POWER = -700.0
_EXP = tuple(1 / math.factorial(term) for term in range(13, -1, -1))
_ATANH = tuple(2 / (2 * term + 1) for term in range(11, -1, -1))


@intrinsic
def _power_of_two(_: Any, exponent: Any) -> Any:
    def emit(_: Any, builder: Any, signature: Any, values: Any) -> Any:
        biased = builder.fadd(values[0], VECTOR([2.0**52 + 1023] * WIDTH))  # which leaves it in the lowest bits
        return builder.bitcast(builder.shl(builder.bitcast(biased, _INTEGERS), _INTEGERS([52] * WIDTH)), VECTOR)

    return lanes_type(lanes_type), emit


@intrinsic
def _binary_exponent(_: Any, value: Any) -> Any:
    def emit(_: Any, builder: Any, signature: Any, values: Any) -> Any:
        biased = builder.lshr(builder.bitcast(values[0], _INTEGERS), _INTEGERS([52] * WIDTH))
        return builder.fsub(builder.sitofp(biased, VECTOR), VECTOR([1023.0] * WIDTH))

    return lanes_type(lanes_type), emit


@inline
def _polynomial(x: Number, terms: tuple[float, ...]) -> Number:
    """Highest first. Odd and even powers are summed apart, which halves the wait."""
    square, odd, even = x * x, every_lane(0.0), every_lane(0.0)
    for at in range(0, len(terms), 2):
        odd = terms[at] + odd * square
        even = terms[at + 1] + even * square
    return even + odd * x


@inline
def decay(power: Number) -> Number:
    """exp(power) where that is below 1, else 1."""
    twos = np.floor(0.5 + power * (1.0 / math.log(2.0)))
    value = _polynomial(power - twos * _LN2 - twos * _LN2_REST, _EXP) * _power_of_two(twos)
    return where(power < 0.0, where(power > _LEAST_POWER, value, 0.0), 1.0)


@inline
def log2(value: Number) -> Number:
    """NaN unless the value is positive and far from the ends of the range of floats."""
    twos = _binary_exponent(value * math.sqrt(2.0))
    rest = value * _power_of_two(-twos)
    ratio = (rest - 1.0) / (rest + 1.0)
    found = twos + _polynomial(ratio * ratio, _ATANH) * (ratio * (1.0 / math.log(2.0)))
    return where((value > 1e-307) & (value < 1e307), found, math.nan)
