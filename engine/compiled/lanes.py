"""`Lanes`: one float for each of several tracks, held in a SIMD register.

Code written with ordinary arithmetic, `where` and `anywhere` runs on floats and on lanes alike. Every operation is
IEEE arithmetic on each lane by itself, so a result never depends on its lane or on its neighbours.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

type Lanes = Any  # a float for each of several tracks
type Number = Any  # a float, or lanes

WIDTH = 8 if llvmlite.binding.get_host_cpu_features().get("avx512f") else 4
LANES = np.dtype([("lanes", np.float64, (WIDTH,))])
VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)


class LanesType(types.Type):
    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Float) else None

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None


class MaskType(types.Type):
    """One truth value a lane."""

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Boolean) else None  # while inference still takes a sum for a float


lanes_type, mask_type = LanesType(f"Lanes{WIDTH}"), MaskType(f"Mask{WIDTH}")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))
register_model(MaskType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS))


@lower_cast(types.Number, LanesType)
def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    value = context.cast(builder, value, source, types.float64)
    first = builder.insert_element(VECTOR(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, WIDTH)(None))


def _define(function: Any, arity: int, operand: Any, result: Any, emit: Callable[..., Any]) -> None:
    """Teach numba `function` on lanes, broadcasting any plain numbers among its operands."""

    def type_one(a: Any) -> Any:
        return result(operand) if a == operand else None

    def type_two(a: Any, b: Any) -> Any:
        return result(operand, operand) if operand in (a, b) else None

    type_callable(function)(lambda _: type_one if arity == 1 else type_two)
    lower_builtin(function, *[operand] * arity)(lambda _, builder, signature, values: emit(builder, *values))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        kind = ir.FunctionType(VECTOR, [VECTOR] * len(values))
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64"), values)

    return emit


def _sum(negated: bool) -> Callable[..., Any]:
    """`a + b * c` is fused here, by how it is written. The optimiser might fuse two copies of a loop differently."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        if getattr(right, "opname", None) != "fmul":
            return builder.fsub(left, right) if negated else builder.fadd(left, right)
        first, second = right.operands
        return _llvm("fmuladd")(builder, builder.fneg(first) if negated else first, second, left)

    return emit


for _name, _emit in {
    "add": _sum(False),
    "sub": _sum(True),
    "mul": ir.IRBuilder.fmul,
    "truediv": ir.IRBuilder.fdiv,
}.items():
    for _function in (getattr(operator, _name), getattr(operator, "i" + _name)):
        _define(_function, 2, lanes_type, lanes_type, _emit)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), 2, lanes_type, mask_type, lambda b, x, y, s=_sign: b.fcmp_ordered(s, x, y))
for _function, _name in ((math.sqrt, "sqrt"), (abs, "fabs"), (np.floor, "floor")):
    _define(_function, 1, lanes_type, lanes_type, _llvm(_name))
_define(operator.neg, 1, lanes_type, lanes_type, ir.IRBuilder.fneg)
_define(operator.and_, 2, mask_type, mask_type, ir.IRBuilder.and_)
_define(operator.or_, 2, mask_type, mask_type, ir.IRBuilder.or_)
_define(operator.invert, 1, mask_type, mask_type, ir.IRBuilder.not_)


@intrinsic
def every_lane(_: Any, value: Any) -> Any:
    """The same float in each lane."""
    return lanes_type(lanes_type), lambda _, builder, signature, values: values[0]


@intrinsic
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`, lane by lane."""
    kind = lanes_type if condition == mask_type else types.float64
    return kind(condition, kind, kind), lambda _, builder, signature, values: builder.select(*values)


@intrinsic
def anywhere(_: Any, condition: Any) -> Any:
    """Whether the condition holds in any lane."""

    def emit(_: Any, builder: Any, signature: Any, values: Any) -> Any:
        if condition != mask_type:
            return values[0]
        return cgutils.is_not_null(builder, builder.bitcast(values[0], ir.IntType(WIDTH)))

    return types.boolean(condition), emit


@type_callable(operator.getitem)
def _type_lane(_: Any) -> Any:
    return lambda value, lane: types.float64(value, types.intp) if value == lanes_type else None


@lower_builtin(operator.getitem, lanes_type, types.intp)
def _lane(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_element(*values)


@intrinsic
def with_lane(_: Any, value: Any, lane: Any, replacement: Any) -> Any:
    """A copy of `value` with one lane replaced."""

    def emit(_: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.insert_element(values[0], values[2], values[1])

    return lanes_type(lanes_type, types.intp, types.float64), emit
