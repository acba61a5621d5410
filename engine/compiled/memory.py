"""Moving numbers between memory and registers, in ways that LLVM does not find by itself."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kalmix.engine.compiled.lanes import VECTOR, WIDTH, lanes_type
from kalmix.engine.compiled.pointers import FLOAT, RefType, offset, pointer_to, span


@intrinsic
def local_like(_: Any, ref: Any) -> Any:
    """An unset array of the same shape on the stack. Nothing else can point to it, so it can live in registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            space = builder.alloca(ir.ArrayType(VECTOR, ref.layout.itemsize // (8 * WIDTH)))
        start = builder.bitcast(space, cgutils.voidptr_t)
        return pointer_to(builder, start, offset(builder, start, ref.layout.itemsize))

    return ref(ref), emit


@intrinsic
def as_floats(_: Any, ref: Any) -> Any:
    """A whole struct as an open-ended array of floats, to copy it by."""
    return RefType(np.dtype((FLOAT, (0,))))(ref), lambda _, builder, signature, values: values[0]


@intrinsic
def lanes_from(_: Any, floats: Any, first: Any) -> Any:
    """Neighbouring floats, one in each lane. Never checked: the last lanes may lie beyond the array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = offset(builder, span(builder, values[0])[0], builder.mul(values[1], cgutils.intp_t(8)))
        return builder.load(builder.bitcast(pointer, VECTOR.as_pointer()), align=8, typ=VECTOR)

    return lanes_type(floats, types.intp), emit


@intrinsic
def transpose(_: Any, square: Any) -> Any:
    """In place, of `WIDTH` lanes, by swapping ever larger blocks."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = span(builder, values[0])[0]
        places = [builder.bitcast(offset(builder, start, 8 * WIDTH * row), VECTOR.as_pointer()) for row in range(WIDTH)]
        rows, picks = [builder.load(at, align=8, typ=VECTOR) for at in places], ir.VectorType(cgutils.int32_t, WIDTH)
        for size in (1 << bit for bit in range(WIDTH.bit_length() - 1)):
            low = [WIDTH + lane - size if lane & size else lane for lane in range(WIDTH)]
            for row in (row for row in range(WIDTH) if not row & size):
                pair = rows[row], rows[row + size]
                rows[row] = builder.shuffle_vector(*pair, picks(low))
                rows[row + size] = builder.shuffle_vector(*pair, picks([lane + size for lane in low]))
        for row, at in zip(rows, places, strict=True):
            builder.store(row, at, align=8)
        return context.get_dummy_value()

    return types.none(square), emit


@intrinsic
def prefetch(_: Any, ref: Any, size: Any) -> Any:
    """Start bringing the cache line that is `size` bytes on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [builder.gep(span(builder, values[0])[0], [values[1]]), *map(cgutils.int32_t, (1, 3, 1))]
        )
        return context.get_dummy_value()

    return types.none(ref, types.intp), emit


@intrinsic
def call(_: Any, address: Any, first: Any, second: Any) -> Any:
    """Run a function of `symbolic.functions` on two structs."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * 2)
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), [span(builder, each)[0] for each in values[1:]])
        return context.get_dummy_value()

    return types.none(types.intp, first, second), emit


@intrinsic
def struct_at(_: Any, floats: Any, first: Any, like: Any) -> Any:
    """The rest of an array of floats, as a struct of the same type as `like`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, end = span(builder, values[0])
        return pointer_to(builder, offset(builder, start, builder.mul(values[1], cgutils.intp_t(8))), end)

    return like(floats, types.intp, like), emit
