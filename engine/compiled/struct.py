"""Kernels reach all their data through one pointer, laid out by a numpy structured dtype.

Sizes in the dtype are compile-time constants, which lets LLVM unroll the filter's loops, and a call from Python
passes one address however many arrays lie behind it. In a kernel, `ref.name` reads or writes a field, `ref[i, j]`
an element, and `len(ref)` is a constant. An array of lanes takes one more index, for a single lane. As everywhere in
numba, indexes are not checked; here they do not wrap around either.
"""

import hashlib
import operator
from annotationlib import get_annotations
from typing import Any, ClassVar, Protocol, get_args, get_origin, overload

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, lower_builtin, models, register_model, type_callable, unbox
from numpy.typing import NDArray

from kalmix.engine.compiled.lanes import LANES, Lanes, lanes_type

Ref = Any  # a struct or array as a kernel sees it
Dtype = np.dtype[Any]

FLOAT, INT = np.dtype(np.float64), np.dtype(np.int64)
_ALIGNMENT = 64
_METHODS: dict[Dtype, dict[str, Any]] = {}


def array(item: Dtype, *shape: int) -> Dtype:
    """A fixed array. One of length 0 at the end of a table's row is open-ended, as in C."""
    return np.dtype((item, shape))


def struct(**fields: Dtype) -> Dtype:
    return np.dtype(list(fields.items()))


def rows_of(row: Dtype) -> Dtype:
    """A pointer to rows that live in a numpy array of their own, so that they can grow."""
    return struct(address=INT, stride=INT, row=array(struct(item=row), 0))


class Array[Item](Protocol):
    """A struct's array as a kernel sees it. Its field gives the shape with `sized`, or else it is open-ended."""

    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: tuple[int, ...]) -> Any: ...
    def __setitem__(self, index: int | tuple[int, ...], value: float) -> None: ...


class Rows[Item](Array[Item], Protocol):
    """Rows that live in a numpy array of their own, so that they can grow."""

    stride: int  # bytes


type Matrix[Item] = Array[Array[Item]]


def sized(*shape: int | str) -> Any:
    """A name stands for a size that is given to `Struct.dtype`."""
    return shape


class Struct:
    """Declares a struct by its annotations, which both lay out its memory and let mypy check the kernels."""

    @classmethod
    def dtype(cls, **sizes: int) -> Dtype:
        """A size that is not given is 0, which makes an array at the end open-ended."""

        def layout(kind: Any, shape: tuple[int | str, ...]) -> Dtype:
            if get_origin(kind) is Rows:
                return rows_of(layout(get_args(kind)[0], shape))
            if get_origin(kind) in (Array, Matrix):
                lengths = (sizes.get(size, 0) if isinstance(size, str) else size for size in shape)
                return array(layout(get_args(kind)[0], (0,)), *lengths)
            return {int: INT, float: FLOAT, Lanes: LANES}.get(kind) or kind.dtype(**sizes)

        kinds = {name: kind for base in reversed(cls.__mro__) for name, kind in get_annotations(base).items()}
        own = {name: kind for name, kind in kinds.items() if get_origin(kind) is not ClassVar}
        return struct(**{name: layout(kind, getattr(cls, name, (0,))) for name, kind in own.items()})


def with_methods(dtype: Dtype, **functions: Any) -> Dtype:
    """Let a kernel call `ref.name(ref, ...)`. The struct's type picks the function, so the disk cache still works."""
    _METHODS[dtype] = functions
    return dtype


def _is_table(dtype: Dtype) -> bool:
    return dtype.names == ("address", "stride", "row")


class Memory:
    """A zeroed struct as Python sees it: `memory["name"]` is a field."""

    def __init__(self, dtype: Dtype) -> None:
        raw = np.zeros(dtype.itemsize + _ALIGNMENT, np.uint8)
        start = -raw.ctypes.data % _ALIGNMENT
        self.whole = raw[start : start + dtype.itemsize].view(dtype).reshape(())
        self.address = self.whole.ctypes.data
        self.words = raw[start : start + dtype.itemsize].view(np.int64).data  # far quicker than numpy, for one integer
        self._numba_type_ = RefType(dtype)
        self.tables: dict[str, NDArray[Any]] = {}

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.whole[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.whole[name] = value

    def word(self, *path: str) -> int:
        """Where in `words` a field is."""
        dtype, offset = self.whole.dtype, 0
        for name in path:
            dtype, own = dtype.fields[name][:2]  # type: ignore[index]
            offset += own
        return offset // 8

    def bind(self, name: str, rows: NDArray[Any]) -> None:
        """Point a table at an array whose rows are each contiguous, and keep that array alive."""
        self.tables[name] = rows
        self.whole[name]["address"], self.whole[name]["stride"] = rows.ctypes.data, rows.strides[0]

    def reserve(self, name: str, length: int, used: int = 0) -> NDArray[Any]:
        """Grow a table to at least `length` rows, keeping the first `used`. Untouched rows take no memory."""
        rows = self.tables[name]
        if len(rows) < length:
            grown = np.zeros((2 * length, *rows.shape[1:]), rows.dtype)
            grown[:used] = rows[:used]
            self.bind(name, grown)
        return self.tables[name]


class RefType(types.Type):
    def __init__(self, dtype: Dtype) -> None:
        self.layout = dtype
        # The name goes into cached machine code's symbols, so it must be the same in every process.
        super().__init__("Ref" + hashlib.sha256(repr(dtype).encode()).hexdigest()[:16])


register_model(RefType)(lambda manager, kind: models.PrimitiveModel(manager, kind, cgutils.voidptr_t))


@unbox(RefType)
def _unbox(_: Any, memory: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(memory, "address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)


def _type_of(dtype: Dtype) -> Any:
    return {FLOAT: types.float64, INT: types.int64, LANES: lanes_type}.get(dtype) or RefType(dtype)


def _load(context: Any, builder: Any, pointer: Any, dtype: Dtype) -> Any:
    kind = _type_of(dtype)
    if isinstance(kind, RefType):
        return pointer
    value = context.get_value_type(kind)
    return builder.load(builder.bitcast(pointer, value.as_pointer()), align=8, typ=value)


def _store(context: Any, builder: Any, pointer: Any, dtype: Dtype, kind: Any, value: Any) -> Any:
    value = context.cast(builder, value, kind, _type_of(dtype))
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=8)
    return context.get_dummy_value()


def _offset(builder: Any, pointer: Any, size: Any) -> Any:
    return builder.gep(pointer, [size], inbounds=True, source_etype=ir.IntType(8))


def _field(builder: Any, ref: Any, pointer: Any, name: str) -> tuple[Any, Dtype]:
    dtype, offset = ref.layout.fields[name]
    return _offset(builder, pointer, cgutils.intp_t(offset)), dtype


@infer_getattr
class _Fields(AttributeTemplate):
    key = RefType

    def generic_resolve(self, ref: Any, name: str) -> Any:
        if function := _METHODS.get(ref.layout, {}).get(name):
            return types.Dispatcher(function)
        return _type_of(ref.layout[name]) if name in (ref.layout.names or ()) else None


@lower_getattr_generic(RefType)
def _get_field(context: Any, builder: Any, ref: Any, pointer: Any, name: str) -> Any:
    if name not in ref.layout.names:
        return context.get_dummy_value()
    return _load(context, builder, *_field(builder, ref, pointer, name))


@lower_setattr_generic(RefType)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> Any:
    ref, kind = signature.args
    return _store(context, builder, *_field(builder, ref, values[0], name), kind, values[1])


def _item(dtype: Dtype) -> Dtype:
    """What one index leads to."""
    if _is_table(dtype):
        return dtype["row"].base["item"]
    if dtype == LANES:
        return FLOAT
    return array(dtype.base, *dtype.shape[1:])


def _indexes(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, types.BaseTuple) else (index,)


def _element_type(ref: Any, index: Any) -> Any:
    dtype = ref.layout
    for _ in _indexes(index):
        dtype = _item(dtype)
    return _type_of(dtype)


def _element(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Dtype]:
    ref, index = signature.args[:2]
    pointer, dtype = values[0], ref.layout
    numbers = cgutils.unpack_tuple(builder, values[1]) if isinstance(index, types.BaseTuple) else [values[1]]
    for kind, number in zip(_indexes(index), numbers, strict=True):
        stride = cgutils.intp_t(_item(dtype).itemsize)
        if _is_table(dtype):
            stride = _load(context, builder, _offset(builder, pointer, cgutils.intp_t(8)), INT)
            slot = builder.bitcast(pointer, cgutils.voidptr_t.as_pointer())
            pointer = builder.load(slot, typ=cgutils.voidptr_t)
        position = context.cast(builder, number, kind, types.intp)
        pointer, dtype = _offset(builder, pointer, builder.mul(position, stride, flags=["nsw"])), _item(dtype)
    return pointer, dtype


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
    return _load(context, builder, *_element(context, builder, signature, values))


@lower_builtin(operator.setitem, RefType, types.Any, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _store(context, builder, *_element(context, builder, signature, values), signature.args[2], values[2])


@lower_builtin(len, RefType)
def _len(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return cgutils.intp_t(signature.args[0].layout.shape[0])
