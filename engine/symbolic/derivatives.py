"""Exact derivatives, by the chain rule."""

from collections.abc import Callable, Sequence

from kalmix.engine.symbolic.expressions import (
    Expression,
    Value,
    apply,
    cos,
    divide,
    finite,
    in_order,
    is_constant,
    log,
    power,
    sin,
    where,
)

# Each takes the result, the operands, and then the operands' derivatives. Any other operation has none.
_RULES: dict[str, Callable[..., Value]] = {
    "add": lambda _, a, b, da, db: da + db,
    "subtract": lambda _, a, b, da, db: da - db,
    "multiply": lambda _, a, b, da, db: 2.0 * (a * da) if a is b else a * db + b * da,
    "negative": lambda _, a, da: -da,
    "reciprocal": lambda r, a, da: -(r * r) * da,
    "power": lambda r, a, b, da, db: b * power(a, b - 1.0) * da + (0.0 if is_constant(db, 0) else r * log(a) * db),
    "sqrt": lambda r, a, da: divide(_half(da), r),
    "norm": lambda r, a, da: _half(da) * where(r > 0.0, 1.0 / r, 0.0),
    "exp": lambda r, a, da: r * da,
    "log": lambda _, a, da: divide(da, a),
    "sin": lambda _, a, da: cos(a) * da,
    "cos": lambda _, a, da: -sin(a) * da,
    "atan2": lambda _, y, x, dy, dx: divide(x * dy - y * dx, x * x + y * y),
    "sinh": lambda _, a, da: apply("cosh", a) * da,
    "cosh": lambda _, a, da: apply("sinh", a) * da,
    "tanh": lambda r, a, da: (1.0 - r * r) * da,
    "fabs": lambda _, a, da: where(a < 0.0, -da, da),
    "where": lambda _, condition, a, b, __, da, db: where(condition, da, db),
    "finite": lambda _, a, da: finite(da),
    "variable": lambda _, a, da: da,
    "follows": lambda _, value, like, __, dlike: dlike,
}


def _half(value: Value) -> Value:
    """A square's derivative is a double, which this undoes for nothing."""
    if isinstance(value, Expression) and value.operation == "multiply" and is_constant(value.operands[1], 2):
        return value.operands[0]
    return 0.5 * value


def jacobian(values: Sequence[Value], by: Sequence[Expression]) -> list[list[Value]]:
    """A row for each value."""
    order, columns = list(in_order(values)), []
    for unknown in by:
        known: dict[Value, Value] = {unknown: 1.0}
        for each in order:
            if each not in known and each.operation in _RULES and any(map(known.__contains__, each.operands)):
                slopes = (known.get(operand, 0.0) for operand in each.operands)
                if not is_constant(slope := _RULES[each.operation](each, *each.operands, *slopes), 0):
                    known[each] = slope
        columns.append([known.get(value, 0.0) for value in values])
    return [[column[row] for column in columns] for row in range(len(values))]
