"""The circular functions as plain arithmetic, so that all lanes take them at once. libm takes one at a time."""

import math
from collections.abc import Callable

from kalmix.engine.symbolic.expressions import Value, floor, maximum, minimum, polynomial, where

_QUARTER = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)  # pi / 2, in parts that multiply exactly
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(9)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(9)]
_ARCTANGENT = [(-1) ** k / (2 * k + 1) for k in range(11)]
_LEAST = 1e-300


def _sine(angle: Value, ahead: int) -> Value:
    """Of the angle plus so many quarter turns, by Taylor's series about the nearest quarter turn."""
    quarters = floor(angle * (2 / math.pi) + 0.5)
    rest = angle - quarters * _QUARTER[0] - quarters * _QUARTER[1] - quarters * _QUARTER[2]
    sine, cosine = rest * polynomial(rest * rest, _SINE), polynomial(rest * rest, _COSINE)
    halves = (quarters + ahead) * 0.5
    value = where(halves > floor(halves), cosine, sine)
    return where(halves * 0.5 - floor(halves * 0.5) > 0.4, -value, value)


def _arctangent(y: Value, x: Value) -> Value:
    """Folded into an eighth of a turn, and then by Taylor's series about 0, pi / 8 or pi / 4."""
    steep = abs(y) > abs(x)
    low, high = minimum(abs(y), abs(x)), maximum(abs(x), abs(y), _LEAST)
    beyond = [low > high * math.tan(sixteenths * math.pi / 16) for sixteenths in (1, 3)]
    about = where(beyond[1], math.pi / 4, where(beyond[0], math.pi / 8, 0.0))
    tangent = where(beyond[1], 1.0, where(beyond[0], math.tan(math.pi / 8), 0.0))
    rest = (low - tangent * high) / (high + tangent * low)
    angle = about + rest * polynomial(rest * rest, _ARCTANGENT)
    angle = where(steep, math.pi / 2 - angle, angle)
    angle = where(x < 0.0, math.pi - angle, angle)
    return where(y < 0.0, -angle, angle)


SERIES: dict[str, Callable[..., Value]] = {
    "sin": lambda angle: _sine(angle, 0),
    "cos": lambda angle: _sine(angle, 1),
    "atan2": _arctangent,
}
