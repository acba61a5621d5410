"""Compile expressions into a function on lanes, which a kernel calls by its address.

Its inputs and outputs are places in the structs that it is called with. So a new model compiles in a moment, and the
kernel is the same for every model. Only operations and numbers reach LLVM, and no text of a user's.
"""

import math
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from kalmix.engine.compiled.lanes import LANES, WIDTH
from kalmix.engine.compiled.struct import Dtype
from kalmix.engine.symbolic.expressions import Expression, Value, apply, in_order, symbol, where
from kalmix.engine.symbolic.series import SERIES

_NUMBERS, _TRUTHS = f"<{WIDTH} x double>", f"<{WIDTH} x i1>"
_INTRINSICS = {name: name for name in ("sqrt", "exp", "log", "sinh", "cosh", "tanh", "fabs", "floor")}
_INTRINSICS |= {"norm": "sqrt", "power": "pow"}
_INSTRUCTIONS = {
    "add": f"fadd contract {_NUMBERS} {{}}, {{}}",
    "subtract": f"fsub contract {_NUMBERS} {{}}, {{}}",
    "multiply": f"fmul contract {_NUMBERS} {{}}, {{}}",
    "negative": f"fneg contract {_NUMBERS} {{}}",
    "reciprocal": f"fdiv {_NUMBERS} splat (double 1.0), {{}}",
    "less": f"fcmp olt {_NUMBERS} {{}}, {{}}",
    "equal": f"fcmp oeq {_NUMBERS} {{}}, {{}}",
    "logical_and": f"and {_TRUTHS} {{}}, {{}}",
    "logical_or": f"or {_TRUTHS} {{}}, {{}}",
    "where": f"select {_TRUTHS} {{}}, {_NUMBERS} {{}}, {_NUMBERS} {{}}",
}
_MOST_OPTIMISED = 30_000  # instructions, beyond which optimising keeps a start waiting
_EVERY_LANE = f"<1 x double> poison, <{WIDTH} x i32> zeroinitializer"
_REWRITES: dict[str, Callable[..., Value]] = SERIES | {
    "finite": lambda value: where(abs(value) < math.inf, value, 0.0),
    "variable": lambda value: value,
    "follows": lambda value, _: value,
}


class Place(NamedTuple):
    argument: int
    offset: int  # bytes
    is_lanes: bool  # else one float for all the lanes


def places(argument: int, dtype: Dtype, offset: int = 0) -> Any:
    """A symbol for each number of a struct, in dicts and lists of the struct's own shape."""
    if dtype.shape:
        item = np.dtype((dtype.base, dtype.shape[1:]))
        return [places(argument, item, offset + index * item.itemsize) for index in range(dtype.shape[0])]
    if dtype.fields and dtype != LANES:
        return {name: places(argument, field[0], offset + field[1]) for name, field in dtype.fields.items()}
    return symbol(Place(argument, offset, dtype == LANES))


def _lowered(values: list[Value]) -> list[Value]:
    """In only those operations that LLVM has."""
    new: dict[Value, Value] = {}
    for each in in_order(values):
        operands = [new.get(operand, operand) for operand in each.operands]
        if each.operation in _REWRITES:
            new[each] = _REWRITES[each.operation](*operands)
        elif tuple(operands) != each.operands:
            new[each] = where(*operands) if each.operation == "where" else apply(each.operation, *operands)
    return [new.get(value, value) for value in values]


def _body(outputs: Mapping[Expression, Value]) -> Iterator[str]:
    values, names = _lowered(list(outputs.values())), dict[Expression, str]()
    order = list(in_order(values))

    def name(value: Value) -> str:
        return names.get(value) or f"splat (double 0x{struct.pack('>d', value).hex()})"

    def address(place: Place, label: str) -> str:
        return f"{label} = getelementptr i8, ptr %argument{place.argument}, i64 {place.offset}"

    # A result is stored as soon as it is known, which frees its register, unless its place has still to be read.
    turns = {each: turn for turn, each in enumerate(order)}
    due: dict[int, list[tuple[Place, Value]]] = {}
    for target, value in zip(outputs, values, strict=True):
        due.setdefault(max(turns.get(value, -1), turns.get(target, -1)) + 1, []).append((target.name, value))
    for turn in range(len(order) + 1):
        for place, value in due.get(turn, ()):
            yield address(place, label := f"%to{place.argument}.{place.offset}")
            yield f"store {_NUMBERS} {name(value)}, ptr {label}, align 8"
        for each in order[turn : turn + 1]:
            own, operands = names.setdefault(each, f"%v{turn}"), list(map(name, each.operands))
            if each.operation in _INSTRUCTIONS:
                yield f"{own} = {_INSTRUCTIONS[each.operation].format(*operands)}"
            elif each.operation in _INTRINSICS:
                typed = ", ".join(f"{_NUMBERS} {operand}" for operand in operands)
                yield f"{own} = call {_NUMBERS} @llvm.{_INTRINSICS[each.operation]}.v{WIDTH}f64({typed})"
            elif each.name.is_lanes:
                yield address(each.name, f"{own}.at")
                yield f"{own} = load {_NUMBERS}, ptr {own}.at, align 8"
            else:
                yield address(each.name, f"{own}.at")
                yield f"{own}.one = load <1 x double>, ptr {own}.at, align 8"
                yield f"{own} = shufflevector <1 x double> {own}.one, {_EVERY_LANE}"


@cache
def _processor() -> tuple[Any, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


class Function:
    """Its address is good for as long as this is kept."""

    def __init__(self, outputs: Mapping[Expression, Value]) -> None:
        head = "define void @function(ptr noalias %argument0, ptr noalias %argument1) nounwind {"
        lines = [head, *_body(outputs), "ret void }"]
        module, effort = llvm.parse_assembly("\n".join(lines)), int(len(lines) < _MOST_OPTIMISED)
        target, name, features = _processor()
        self._engine = llvm.create_mcjit_compiler(
            module, target.create_target_machine(name, features, effort, jit=True)
        )
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("function")


@lru_cache(256)
def _compiled(outputs: tuple[tuple[Expression, Value], ...]) -> Function:
    return Function(dict(outputs))


def compile_function(outputs: Mapping[Expression, Value]) -> Function:
    """Each key is one of the `places`, of lanes. Equal outputs share one function."""
    return _compiled(tuple(outputs.items()))
