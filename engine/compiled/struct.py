"""Kernels reach all their data through one pointer, laid out by a numpy structured dtype.

Sizes in the dtype are compile-time constants, which lets LLVM unroll the filter's loops, and a call from Python
passes one address however many arrays lie behind it. In a kernel, `ref.name` reads or writes a field, `ref[i, j]`
an element, and `len(ref)` is a constant. An array of lanes takes one more index, for a single lane.
"""

from annotationlib import get_annotations
from typing import Any, ClassVar, Protocol, get_args, get_origin, overload

import numpy as np
from numba.extending import is_jitted
from numpy.typing import NDArray

from kalmix.engine.compiled.lanes import LANES, Lanes
from kalmix.engine.compiled.pointers import FLOAT as FLOAT
from kalmix.engine.compiled.pointers import INT as INT
from kalmix.engine.compiled.pointers import METHODS, RefType
from kalmix.engine.compiled.pointers import Dtype as Dtype

_ALIGNMENT = 64
_NOT_FIELDS: tuple[Any, ...] = (ClassVar,)


def array(item: Dtype, *shape: int) -> Dtype:
    """A fixed array. One of length 0 at the end of a table's row is open-ended, as in C."""
    return np.dtype((item, shape))


def struct(**fields: Dtype) -> Dtype:
    return np.dtype(list(fields.items()))


def rows_of(row: Dtype) -> Dtype:
    """A pointer to rows that live in a numpy array of their own, so that they can grow."""
    return struct(address=INT, stride=INT, length=INT, row=array(struct(item=row), 0))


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
    """Declares a struct by its annotations, which both lay out its memory and let mypy check the kernels.

    A kernel can call its compiled static methods. The struct's type picks the function, as the kernel is compiled.
    """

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

        fields = {
            name: layout(kind, vars(base).get(name, (0,)))
            for base in reversed(cls.__mro__)
            for name, kind in get_annotations(base).items()
            if get_origin(kind) not in _NOT_FIELDS
        }
        dtype = struct(**fields)
        methods = {name: value for name in dir(cls) if is_jitted(value := getattr(cls, name))}
        if methods and METHODS.setdefault(dtype, methods) != methods:
            raise TypeError(f"{cls.__name__} needs a field that tells it from another struct with other methods")
        return dtype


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
        self.kept: list[object] = []  # whatever else it holds the address of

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
        own = self.whole[name]
        own["address"], own["stride"], own["length"] = rows.ctypes.data, rows.strides[0], len(rows)

    def reserve(self, name: str, length: int, used: int = 0) -> NDArray[Any]:
        """Grow a table to at least `length` rows, keeping the first `used`. Untouched rows take no memory."""
        rows = self.tables[name]
        if len(rows) < length:
            grown = np.zeros((2 * length, *rows.shape[1:]), rows.dtype)
            grown[:used] = rows[:used]
            self.bind(name, grown)
        return self.tables[name]
