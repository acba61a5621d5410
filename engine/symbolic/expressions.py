"""Expressions, built by running ordinary arithmetic on symbols.

Equal expressions are one object, so whatever two formulas share is worked out once. Plain numbers are folded as they
meet, and zeros and ones drop out, which is what makes a sparse Jacobian cheap.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

type Value = Any  # an `Expression`, or a float

# What each operation means, on numbers or arrays of them. A truth value is 1 or 0.
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "negative", "reciprocal", "power", "sqrt")},
    **{name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "atan2", "sinh", "cosh", "tanh", "fabs")},
    **{name: getattr(np, name) for name in ("floor", "less", "equal", "logical_and", "logical_or", "where")},
    "norm": np.sqrt,  # the root of a sum of squares, whose gradient at zero is taken as zero
    "finite": lambda value: np.where(np.isfinite(value), value, 0.0),
    "variable": operator.pos,
    "follows": lambda value, _: value,
}
_KNOWN: WeakValueDictionary[tuple[Any, ...], Expression] = WeakValueDictionary()
_LARGEST_PRODUCT = 16  # a whole power up to this is multiplied out


class Expression:
    __slots__ = ("__weakref__", "name", "operands", "operation")
    __array_ufunc__ = None  # so that numpy's scalars leave the arithmetic to us
    operation: str
    operands: tuple[Value, ...]
    name: Any  # of a symbol

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value yet; use `where`")

    def __add__(self, other: Value) -> Value:
        return self if is_constant(other, 0) else apply("add", self, other)

    def __sub__(self, other: Value) -> Value:
        return self if is_constant(other, 0) else apply("subtract", self, other)

    def __rsub__(self, other: Value) -> Value:
        return -self if is_constant(other, 0) else apply("subtract", other, self)

    def __mul__(self, other: Value) -> Value:
        if isinstance(other, Expression) or other not in (0, 1, -1):
            return apply("multiply", self, other)
        return {0: 0.0, 1: self, -1: -self}[other]

    def __neg__(self) -> Value:
        return self.operands[0] if self.operation == "negative" else apply("negative", self)

    def __truediv__(self, other: Value) -> Value:
        return divide(self, other)

    def __rtruediv__(self, other: Value) -> Value:
        return divide(other, self)

    def __pow__(self, other: Value) -> Value:
        return power(self, other)

    def __abs__(self) -> Value:
        return apply("fabs", self)

    def __lt__(self, other: Value) -> Value:
        return apply("less", self, other)

    def __gt__(self, other: Value) -> Value:
        return apply("less", other, self)

    def __and__(self, other: Value) -> Value:
        return apply("logical_and", self, other) if isinstance(other, Expression) else self if other else False

    def __or__(self, other: Value) -> Value:
        return apply("logical_or", self, other) if isinstance(other, Expression) else True if other else self

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__


def is_constant(value: Value, number: float) -> bool:
    return not isinstance(value, Expression) and bool(value == number)


def _expression(operation: str, operands: tuple[Value, ...], name: Hashable = None) -> Expression:
    if (found := _KNOWN.get(key := (operation, name, *operands))) is None:
        found = _KNOWN[key] = Expression()
        found.operation, found.operands, found.name = operation, operands, name
    return found


def symbol(name: Hashable) -> Value:
    return _expression("symbol", (), name)


def apply(operation: str, *operands: Value) -> Value:
    operands = tuple(each if isinstance(each, Expression) else float(each) for each in operands)
    if any(isinstance(each, Expression) for each in operands):
        if operation in ("add", "multiply") and (swapped := _KNOWN.get((operation, None, *operands[::-1]))) is not None:
            return swapped
        return _expression(operation, operands)
    with np.errstate(all="ignore"):
        return float(OPERATIONS[operation](*operands))


def variable(value: Value, name: Hashable) -> Value:
    """The same value, as something to differentiate by."""
    return _expression("variable", (value,), name)


def follows(value: Value, like: Value) -> Value:
    """One value, with the derivatives of another. With a `like` of 0 it counts as a constant."""
    return apply("follows", value, like)


def where(condition: Value, chosen: Value, otherwise: Value) -> Value:
    if not isinstance(condition, Expression):
        return chosen if condition else otherwise
    return chosen if chosen is otherwise or chosen == otherwise else apply("where", condition, chosen, otherwise)


def divide(top: Value, bottom: Value) -> Value:
    """By the reciprocal, which a gradient needs again. Division is the slowest of the four operations."""
    return top * apply("reciprocal", bottom)


def power(base: Value, exponent: Value) -> Value:
    if is_constant(exponent, 0.5):
        return sqrt(base)
    if isinstance(exponent, Expression) or exponent not in range(-_LARGEST_PRODUCT, _LARGEST_PRODUCT + 1):
        return apply("power", base, exponent)
    product = math.prod([base] * abs(int(exponent)), start=1.0)
    return product if exponent >= 0 else divide(1.0, product)


def _of_one(operation: str) -> Callable[[Value], Value]:
    return lambda value: apply(operation, value)


sqrt, exp, log, sin, cos, floor = map(_of_one, ("sqrt", "exp", "log", "sin", "cos", "floor"))
finite = _of_one("finite")  # 0 in place of what is not, and so in its derivatives


def atan2(y: Value, x: Value) -> Value:
    return apply("atan2", y, x)


def dot(left: Iterable[Value], right: Iterable[Value]) -> Value:
    return sum(map(operator.mul, left, right, strict=True), 0.0)


def minus(left: Iterable[Value], right: Iterable[Value]) -> tuple[Value, ...]:
    return tuple(map(operator.sub, left, right, strict=True))


def hypot(*sides: Value) -> Value:
    return apply("norm", dot(sides, sides))


def minimum(*values: Value) -> Value:
    return reduce(lambda least, other: where(other < least, other, least), values)


def maximum(*values: Value) -> Value:
    return reduce(lambda most, other: where(other > most, other, most), values)


def is_number(value: Value) -> Value:
    return apply("equal", value, value)


def polynomial(x: Value, coefficients: Iterable[float]) -> Value:
    """The constant comes first."""
    return reduce(lambda total, coefficient: total * x + coefficient, [*coefficients][::-1])


def in_order(values: Iterable[Value]) -> Iterator[Expression]:
    """Each expression within them once, after its operands."""
    seen, stack = set(), [(value, False) for value in values][::-1]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            yield value
        elif isinstance(value, Expression) and value not in seen:
            seen.add(value)
            stack += [(value, True), *((operand, False) for operand in value.operands[::-1])]


def symbols_in(values: Iterable[Value]) -> list[Expression]:
    return [each for each in in_order(values) if each.operation == "symbol"]


def evaluate(values: Iterable[Value], given: Mapping[Expression, Any]) -> list[Any]:
    """With numpy, from a number or an array for each symbol."""
    values, known = list(values), dict(given)
    with np.errstate(all="ignore"):
        for each in in_order(values):
            if each not in known:
                known[each] = OPERATIONS[each.operation](*(known.get(operand, operand) for operand in each.operands))
    return [known.get(value, value) for value in values]
