"""The functions that lanes have of their own."""

import numpy as np
import pytest

from kalmix.engine.compiled.functions import decay, log2
from kalmix.engine.compiled.jit import kernel
from kalmix.engine.compiled.lanes import every_lane


@kernel
def apply(powers, values):
    for at in range(len(powers)):
        powers[at], values[at] = decay(every_lane(powers[at]))[1], log2(every_lane(values[at]))[1]


def test_the_exponential_and_the_logarithm_are_numpys():
    rng = np.random.default_rng(0)
    powers, values = (
        -np.exp(rng.uniform(-20, 6.5, 10_000)),
        np.exp(rng.uniform(-700, 700, 10_000) * rng.random(10_000) ** 8),
    )
    expected = np.exp(powers), np.log2(values)
    apply(powers, values)
    assert powers == pytest.approx(expected[0], rel=1e-15, abs=0)
    assert values == pytest.approx(expected[1], rel=1e-15, abs=1e-300)


def test_their_edges():
    powers, values = np.array([0.0, 3.0, -800.0, -np.inf, np.nan]), np.array([1.0, 0.0, -1.0, np.inf, np.nan])
    apply(powers, values)
    assert powers.tolist() == [1, 1, 0, 0, 1]
    assert (values[0], np.isnan(values[1:]).all()) == (0, True)
