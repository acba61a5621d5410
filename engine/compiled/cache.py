"""The disk cache of kernels. An entry is named by a digest of all the code that went into it.

numba's own cache goes by the time stamp of the kernel's file: it misses a change to a callee in another file, and
compiles again after a change to a comment.
"""

import dis
import os
import pickle
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from enum import EnumType
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

from kalmix.engine.compiled.lanes import WIDTH
from kalmix.engine.compiled.pointers import CHECKED, RefType, methods_within

_FOLDER = Path(os.environ.get("KALMIX_CACHE") or platformdirs.user_cache_dir("kalmix")).absolute()
_LIBRARIES = {module.__name__: module.__version__ for module in (numba, llvmlite, np)}
_LOAD_CONSTANT = re.compile(re.escape(bytes([dis.opmap["LOAD_CONST"]])))
_PROSE = re.compile(r'(?s)""".*?"""|("(?:\\.|[^"\\])*")|#[^\n]*')  # a string is matched only to be kept


@cache
def _compiler() -> str:
    """What every kernel depends on. This package extends numba as it is imported, so all its code counts."""
    text = "".join(_PROSE.sub(r"\1", file.read_text("utf-8")) for file in sorted(Path(__file__).parent.glob("*.py")))
    code = [line.rstrip() for line in text.splitlines() if line.strip()]
    return repr((code, sys.implementation.cache_tag, _LIBRARIES, WIDTH, CHECKED))


def _code(code: CodeType, scope: dict[str, Any], seen: dict[Any, int]) -> Iterator[object]:
    """Constants go by value and not by number, because a docstring is one of them."""
    words = bytearray(code.co_code)
    loads = [2 * found.start() + 1 for found in _LOAD_CONSTANT.finditer(words[::2])]
    constants = [code.co_consts[words[at]] for at in loads] + list(code.co_consts[256:])
    for at in loads if len(code.co_consts) <= 256 else ():
        words[at] = 0
    yield sha256(words + code.co_exceptiontable).digest(), code.co_names, code.co_varnames, code.co_argcount
    for constant in constants:
        yield from _code(constant, scope, seen) if isinstance(constant, CodeType) else _value(constant, seen)
    scopes = [scope]
    for names in scopes:  # `module.name` may be any of the names that the code uses
        for value in (names[name] for name in code.co_names if name in names):
            yield from _value(value, seen)
            if isinstance(value, ModuleType) and _is_ours(value.__name__) and vars(value) not in scopes:
                scopes.append(vars(value))


def _is_ours(module: str) -> bool:
    package = module.partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


def _value(value: Any, seen: dict[Any, int]) -> Iterator[object]:
    """A description of a value and of all that it reaches, the same in every process and every copy of the source."""
    match value:
        case Dispatcher():
            yield value.targetoptions
            yield from _value(value.py_func, seen)
        case _Intrinsic():
            yield from _value(value._defn, seen)
        case FunctionType() if value in seen:
            yield "again", seen[value]
        case FunctionType():
            seen[value] = len(seen)
            yield value.__module__, value.__qualname__
            if _is_ours(value.__module__):
                yield from _code(value.__code__, value.__globals__, seen)
                yield from _value((value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()]), seen)
        case ModuleType():
            yield value.__name__
        case EnumType():
            yield value, dict(value.__members__)
        case type():
            yield value, getattr(value, "_fields", ())
        case np.ndarray():
            yield value.dtype, value.shape, value.tobytes()
        case tuple() | list():
            yield from _value(type(value), seen)
            yield len(value)
            for item in value:
                yield from _value(item, seen)
        case frozenset():
            yield sorted(map(repr, value))
        case _:
            yield value


class KernelCache(NullCache):
    """One file an entry, which begins with its checksum. One that is missing or damaged is compiled again."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def _file(self, signature: Any, context: Any) -> Path:
        methods = [methods_within(kind.layout) for kind in signature if isinstance(kind, RefType)]
        reached = list(_value((self._function, methods), {}))
        digest = sha256(repr((_compiler(), context.codegen().magic_tuple(), signature, reached)).encode())
        return _FOLDER / f"{self._function.py_func.__name__}-{digest.hexdigest()[:32]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            stored = self._file(signature, context).read_bytes()
            if sha256(stored[32:]).digest() == stored[:32]:
                return CompileResult._rebuild(context, *pickle.loads(stored[32:]))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it holds addresses of this process
            return
        file, entry = self._file(signature, compiled.target_context), serialize.dumps(compiled._reduce())
        draft = file.with_suffix(f".{uuid.uuid4().hex}")  # processes that race each put a whole file in place
        with suppress(OSError):  # nowhere is writable: compile at each start
            _FOLDER.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(sha256(entry).digest() + entry)
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)
