"""Compiled expressions and their derivatives, against numpy and differences."""

import ctypes

import numpy as np
import pytest

from kalmix.engine.compiled.lanes import LANES, WIDTH
from kalmix.engine.symbolic import expressions as e
from kalmix.engine.symbolic.derivatives import jacobian
from kalmix.engine.symbolic.functions import compile_function, places

ROW = np.dtype((LANES, (3,)))
(X, Y, _), OUTPUTS = places(0, ROW), places(1, ROW)
CASES = {
    "sin": (e.sin(X * Y), lambda x, y: np.sin(x * y)),
    "cos": (e.cos(100 * X), lambda x, y: np.cos(100 * x)),
    "atan2": (e.atan2(Y, X), lambda x, y: np.atan2(y, x)),
    "hypot": (e.hypot(X, Y, 2.0) / Y, lambda x, y: np.sqrt(x * x + y * y + 4) / y),
    "powers": (X**3 + e.power(abs(X) + 1, Y) + e.sqrt(Y**-2), lambda x, y: x**3 + (abs(x) + 1) ** y + 1 / abs(y)),
    "exp": (e.exp(-X) - e.log(abs(Y)), lambda x, y: np.exp(-x) - np.log(abs(y))),
    "hyperbolic": (e.apply("tanh", X) * e.apply("sinh", Y), lambda x, y: np.tanh(x) * np.sinh(y)),
    "choices": (
        e.maximum(X, Y, 0.5) + e.finite(e.sqrt(X)),
        lambda x, y: np.fmax(np.fmax(x, y), 0.5) + x.clip(0) ** 0.5,
    ),
}


def run(values, x, y):
    function = compile_function(dict(zip(OUTPUTS, values, strict=False)))
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(function.address)
    given = np.stack([x.reshape(-1, WIDTH), y.reshape(-1, WIDTH)], axis=1)
    found = np.zeros((len(given), 3, WIDTH))
    for source, target in zip(given, found, strict=True):
        call(source.ctypes.data, target.ctypes.data)
    return found.transpose(1, 0, 2).reshape(3, -1)


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name):
    (value, plain), (x, y), step = CASES[name], np.random.default_rng(0).normal(0, 3, (2, 800)), 1e-7
    values = [value, *jacobian([value], [X, Y])[0]]
    found = run(values, x, y)
    assert found[0] == pytest.approx(plain(x, y), rel=1e-13, abs=1e-13)
    assert e.evaluate([value], {X: x, Y: y})[0] == pytest.approx(plain(x, y), rel=1e-13, abs=1e-13)
    assert found[1] == pytest.approx((plain(x + step, y) - plain(x - step, y)) / (2 * step), rel=1e-4, abs=1e-4)
    assert found[2] == pytest.approx((plain(x, y + step) - plain(x, y - step)) / (2 * step), rel=1e-4, abs=1e-4)


def test_the_arctangent_at_its_edges():
    x, y = np.array([[0, 1, -1, 0, 0, 1e-200, np.nan, 1], [0, 0, 0, 1, -1, 1e200, 1, np.nan]])
    assert run([e.atan2(Y, X)], x, y)[0] == pytest.approx(np.atan2(y, x), nan_ok=True)


def test_a_place_can_be_both_read_and_written():
    given, function = np.arange(3.0).repeat(WIDTH), compile_function({X: Y + 1, Y: X})
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(function.address)(given.ctypes.data, None)
    assert given[::WIDTH].tolist() == [2, 0, 2]
