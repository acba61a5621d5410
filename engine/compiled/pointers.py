"""Teaches numba a pointer to a struct or an array, whose layout is a numpy dtype.

With `KALMIX_CHECKED=1` a pointer also carries the end of what it points to, and an index beyond that, or of a numpy
array, raises `IndexError`. Otherwise no index is checked. A struct's indexes never wrap around.
"""

import hashlib
import operator
import os
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, lower_builtin, models, register_model, type_callable, unbox

from kalmix.engine.compiled.lanes import LANES, lanes_type

Dtype = np.dtype[Any]

CHECKED = os.environ.get("KALMIX_CHECKED") == "1"
FLOAT, INT = np.dtype(np.float64), np.dtype(np.int64)
ROWS = ("address", "stride", "length", "row")  # the fields of a `Rows`; the last takes no room, and gives the type
METHODS: dict[Dtype, dict[str, Any]] = {}
_POINTER = ir.LiteralStructType([cgutils.voidptr_t] * 2) if CHECKED else cgutils.voidptr_t

type Place = tuple[Any, Any, Dtype]  # in LLVM's terms, the start and the end of something; and its layout


def methods_within(dtype: Dtype) -> list[Any]:
    """Each name and function that a kernel can call through a struct."""
    inner = (methods_within(dtype.base[name]) for name in dtype.base.names or ())
    return [*METHODS.get(dtype.base, {}).items(), *(method for found in inner for method in found)]


class RefType(types.Type):
    def __init__(self, dtype: Dtype) -> None:
        self.layout = dtype
        # The name goes into cached machine code's symbols, so it must be the same in every process.
        super().__init__("Ref" + hashlib.sha256(repr(dtype).encode()).hexdigest()[:16])


register_model(RefType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _POINTER))


def pointer_to(builder: Any, start: Any, end: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [start, end]) if CHECKED else start


def span(builder: Any, pointer: Any) -> tuple[Any, Any]:
    """A pointer's start and end. Only a checked build knows the end."""
    return tuple(cgutils.unpack_tuple(builder, pointer, 2)) if CHECKED else (pointer, pointer)


def offset(builder: Any, start: Any, size: Any) -> Any:
    size = cgutils.intp_t(size) if isinstance(size, int) else size
    return builder.gep(start, [size], inbounds=True, source_etype=ir.IntType(8))


@unbox(RefType)
def _unbox(ref: Any, memory: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(memory, "address")
    start = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer_to(c.builder, start, offset(c.builder, start, ref.layout.itemsize)))


def _type_of(dtype: Dtype) -> Any:
    return {FLOAT: types.float64, INT: types.int64, LANES: lanes_type}.get(dtype) or RefType(dtype)


def _read(builder: Any, start: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(start, kind.as_pointer()), align=8, typ=kind)


def _load(context: Any, builder: Any, place: Place) -> Any:
    start, end, dtype = place
    if isinstance(kind := _type_of(dtype), RefType):
        return pointer_to(builder, start, end)
    return _read(builder, start, context.get_value_type(kind))


def _store(context: Any, builder: Any, place: Place, kind: Any, value: Any) -> Any:
    value = context.cast(builder, value, kind, _type_of(place[2]))
    builder.store(value, builder.bitcast(place[0], value.type.as_pointer()), align=8)
    return context.get_dummy_value()


def _field(builder: Any, ref: Any, pointer: Any, name: str) -> Place:
    (dtype, at), (start, end) = ref.layout.fields[name], span(builder, pointer)
    is_open = name == ref.layout.names[-1] and 0 in dtype.shape
    return offset(builder, start, at), end if is_open else offset(builder, start, at + dtype.itemsize), dtype


@infer_getattr
class _Fields(AttributeTemplate):
    key = RefType

    def generic_resolve(self, ref: Any, name: str) -> Any:
        if function := METHODS.get(ref.layout, {}).get(name):
            return types.Dispatcher(function)
        return _type_of(ref.layout[name]) if name in (ref.layout.names or ()) else None


@lower_getattr_generic(RefType)
def _get_field(context: Any, builder: Any, ref: Any, pointer: Any, name: str) -> Any:
    if name not in ref.layout.names:
        return context.get_dummy_value()
    return _load(context, builder, _field(builder, ref, pointer, name))


@lower_setattr_generic(RefType)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> Any:
    ref, kind = signature.args
    return _store(context, builder, _field(builder, ref, values[0], name), kind, values[1])


def _item(dtype: Dtype) -> Dtype:
    """What one index leads to."""
    if dtype.names == ROWS:
        return dtype["row"].base["item"]
    if dtype == LANES:
        return FLOAT
    return np.dtype((dtype.base, dtype.shape[1:]))


def _indexes(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, types.BaseTuple) else (index,)


def _element_type(ref: Any, index: Any) -> Any:
    dtype = ref.layout
    for _ in _indexes(index):
        dtype = _item(dtype)
    return _type_of(dtype)


def _index(context: Any, builder: Any, place: Place, position: Any) -> Place:
    start, end, dtype = place
    if dtype.names == ROWS:
        stride, length = (_read(builder, offset(builder, start, at), cgutils.intp_t) for at in (8, 16))
        start = _read(builder, start, cgutils.voidptr_t)
    else:
        stride = cgutils.intp_t(_item(dtype).itemsize)
        room = builder.sub(builder.ptrtoint(end, cgutils.intp_t), builder.ptrtoint(start, cgutils.intp_t))
        length = builder.udiv(room, stride) if stride.constant else cgutils.intp_t(dtype.shape[0])
    if CHECKED:
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", position, length)):
            message = f"an index is out of bounds in {context.fndesc.qualname}"
            context.call_conv.return_user_exc(builder, IndexError, (message,))
    start = offset(builder, start, builder.mul(position, stride, flags=["nsw"]))
    return start, offset(builder, start, stride), _item(dtype)


def _element(context: Any, builder: Any, signature: Any, values: Any) -> Place:
    ref, index = signature.args[:2]
    place = (*span(builder, values[0]), ref.layout)
    numbers = cgutils.unpack_tuple(builder, values[1]) if isinstance(index, types.BaseTuple) else [values[1]]
    for kind, number in zip(_indexes(index), numbers, strict=True):
        place = _index(context, builder, place, context.cast(builder, number, kind, types.intp))
    return place


@type_callable(operator.getitem)
def _type_get(_: Any) -> Any:
    return lambda ref, index: _element_type(ref, index) if isinstance(ref, RefType) else None


@type_callable(operator.setitem)
def _type_set(_: Any) -> Any:
    return lambda ref, index, value: types.none if isinstance(ref, RefType) else None


@type_callable(len)
def _type_len(_: Any) -> Any:
    return lambda ref: types.intp if isinstance(ref, RefType) else None


@lower_builtin(operator.getitem, RefType, types.Any)
def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _load(context, builder, _element(context, builder, signature, values))


@lower_builtin(operator.setitem, RefType, types.Any, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _store(context, builder, _element(context, builder, signature, values), signature.args[2], values[2])


@lower_builtin(len, RefType)
def _len(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return cgutils.intp_t(signature.args[0].layout.shape[0])
