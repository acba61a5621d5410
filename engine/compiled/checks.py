"""What a checked build asserts, beside its bounds. Any other build compiles it away."""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.pointers import CHECKED
from kalmix.engine.compiled.struct import Array


@inline
def assert_finite(values: Array[float], first: int, stop: int) -> None:
    if CHECKED:
        for at in range(first, stop):
            if not math.isfinite(values[at]):
                raise FloatingPointError("a number that must be finite is not")
