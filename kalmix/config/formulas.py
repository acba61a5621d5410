"""A user's formula. Python's parser reads it, and a short list of what is allowed turns that into an expression.

It is never run as code.
"""

import ast
import keyword
import math
import operator
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NoReturn

from kalmix.config.section import EntryError
from kalmix.engine.symbolic import expressions as e
from kalmix.engine.symbolic.expressions import Value
from kalmix.errors import nearest

LONGEST, DEEPEST = 2000, 100
_ANY = range(2, 9)


def _chosen(value: Value, compared: Iterable[Value]) -> Value:
    """A choice has no value if something that it compares has none, which a bare comparison would hide."""
    return e.where(e.is_number(sum(map(abs, compared))), value, math.nan)


# Each with how many arguments it takes.
FUNCTIONS: dict[str, tuple[Iterable[int], Callable[..., Value]]] = {
    **{name: ([1], partial(e.apply, name)) for name in ("sqrt", "exp", "log", "sin", "cos", "sinh", "cosh", "tanh")},
    "log10": ([1], lambda x: e.log(x) / math.log(10)),
    "log2": ([1], lambda x: e.log(x) / math.log(2)),
    "tan": ([1], lambda x: e.divide(e.sin(x), e.cos(x))),
    "asin": ([1], lambda x: e.atan2(x, e.sqrt((1 - x) * (1 + x)))),
    "acos": ([1], lambda x: e.atan2(e.sqrt((1 - x) * (1 + x)), x)),
    "atan": ([1], lambda x: e.atan2(x, 1.0)),
    "atan2": ([2], e.atan2),
    "hypot": (_ANY, e.hypot),
    "pow": ([2], e.power),
    "abs": ([1], abs),
    "floor": ([1], e.floor),
    "min": (_ANY, lambda *values: _chosen(e.minimum(*values), values)),
    "max": (_ANY, lambda *values: _chosen(e.maximum(*values), values)),
    "degrees": ([1], lambda x: x * (180 / math.pi)),
    "radians": ([1], lambda x: x * (math.pi / 180)),
}
_NUMBERS = {"pi": math.pi, "tau": math.tau, "e": math.e, "nan": math.nan}
_OPERATORS: dict[type, Callable[..., Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: e.divide,
    ast.Pow: e.power,
    ast.Mod: lambda a, b: a - b * e.floor(e.divide(a, b)),
    ast.USub: operator.neg,
    ast.UAdd: lambda a: a,
}
_BELOW = {ast.Lt: (False, False), ast.Gt: (True, False), ast.GtE: (False, True), ast.LtE: (True, True)}


class FormulaError(ValueError):
    pass


class Formula:
    """Called with a value for each name, it gives its own."""

    def __init__(self, text: str) -> None:
        if len(text) > LONGEST:
            raise FormulaError(f"is longer than the limit of {LONGEST} characters")
        self._text = " ".join(text.replace("\N{MINUS SIGN}", "-").split())  # it may run over several lines
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(self._text, mode="eval").body
        except SyntaxError as error:
            self._fail((error.offset or len(self._text) + 1) - 1, f"{error.msg}; write a product as `2 * x`")
        except RecursionError, MemoryError, ValueError:
            self._fail(0, f"is nested deeper than the limit of {DEEPEST}")

    def _fail(self, column: int, problem: str) -> NoReturn:
        raise FormulaError(f"at character {column + 1}, `{self._text[column : column + 20]}`: {problem}") from None

    def __call__(self, names: Mapping[str, Value]) -> Value:
        return self._value(self._tree, {**_NUMBERS, **names}, 0)

    def _value(self, node: Any, names: Mapping[str, Value], depth: int) -> Value:
        def fail(problem: str) -> NoReturn:
            self._fail(len(self._text.encode()[: node.col_offset].decode()), problem)

        inner = partial(self._value, names=names, depth=depth + 1)
        match node:
            case _ if depth > DEEPEST:
                fail(f"is nested deeper than the limit of {DEEPEST}")
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                return float(number) if number < 1e308 else fail("is too large a number")
            case ast.Name(name):
                return names[name] if name in names else fail(f"unknown name `{name}`; {nearest(name, names)}")
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](inner(left), inner(right))
            case ast.BinOp(_, ast.BitXor(), _):
                fail("write a power with `**`, not `^`")
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](inner(operand))
            case ast.IfExp(ast.Compare(left, [op], [right]), chosen, otherwise) if type(op) in _BELOW:
                swapped, negated = _BELOW[type(op)]
                low, high = map(inner, (right, left) if swapped else (left, right))
                either = map(inner, (otherwise, chosen) if negated else (chosen, otherwise))
                return _chosen(e.where(low < high, *either), (low, high))
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), arguments, []):
                if name not in FUNCTIONS or isinstance(node.func, ast.Attribute):
                    fail(
                        f"write just `{name}`" if name in FUNCTIONS else f"unknown function; {nearest(name, FUNCTIONS)}"
                    )
                counts, function = FUNCTIONS[name]
                if len(arguments) not in counts:
                    fail(
                        f"`{name}` takes {'2 to 8' if counts is _ANY else min(counts)}, not {len(arguments)} arguments"
                    )
                return function(*map(inner, arguments))
        fail("a formula holds only numbers, names, + - * / ** %, functions, and `a if b < c else d`")


def check_formulas(entry: str, formulas: Mapping[str, str], names: Iterable[str]) -> set[str]:
    """Returns the names that they use."""
    symbols, used = {name: e.symbol(name) for name in names}, set[str]()
    for name, text in formulas.items():
        try:
            value = Formula(text)(symbols)
        except FormulaError as error:
            raise EntryError(f"{entry}.{name}", str(error)) from None
        arithmetic = (part for each in e.in_order([value]) if each.operation != "where" for part in each.operands)
        if any(isinstance(part, float) and not math.isfinite(part) for part in (value, *arithmetic)):
            raise EntryError(f"{entry}.{name}", "has a part that never has a value, such as a division by zero")
        used |= {each.name for each in e.symbols_in([value])}
    return used


def check_names(entry: str, names: Iterable[str], taken: Iterable[str]) -> None:
    """Of things that formulas will refer to."""
    taken = {*taken, *FUNCTIONS}
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name) or not unicodedata.is_normalized("NFKC", name):
            raise EntryError(f"{entry}.{name}", "a formula cannot use this name; take letters, digits and `_`")
        if name in taken:
            raise EntryError(f"{entry}.{name}", "this name already means something here; choose another")
        taken.add(name)
