"""Three-vectors as tuples, of floats or of lanes. Tuples stay in registers."""

import math

from kalmix.engine.compiled.jit import inline
from kalmix.engine.compiled.lanes import Number
from kalmix.engine.compiled.struct import Array

type Vector = tuple[Number, Number, Number]


@inline
def load(source: Array[Number]) -> Vector:
    return source[0], source[1], source[2]


@inline
def store(target: Array[Number], a: Vector) -> None:
    target[0], target[1], target[2] = a


@inline
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def scale(a: Vector, factor: Number) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def dot(a: Vector, b: Vector) -> Number:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def length(a: Vector) -> Number:
    return math.sqrt(dot(a, a))


@inline
def unit(a: Vector) -> Vector:
    return scale(a, 1.0 / length(a))
