"""The three ways a function is compiled, and the disk cache behind them."""

import copy
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from kalmix.engine.compiled.lanes import WIDTH

# Kernels never allocate, so they need no reference counts; numpy's error model drops the zero-division checks.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_INTERNAL = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _cache_folder() -> str:
    """numba does not notice a change to a callee in another file, so each version of the sources gets a folder."""
    digest = hashlib.sha256(bytes(WIDTH))
    for source in sorted(Path(__file__).resolve().parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    root = os.environ.get("KALMIX_CACHE") or platformdirs.user_cache_dir("kalmix")
    return str(Path(root, digest.hexdigest()[:16]))


_CACHE = _cache_folder()


class _Part(JITCodeLibrary):
    """Code that is only ever linked into a kernel, and is optimised there.

    numba would optimise it and emit machine code for it, and again at each level of the calls above it.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        codegen = copy.copy(self._codegen)
        codegen.set_env = lambda *_: None  # it would write to the machine code's data
        return codegen


class _PartCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Part(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def _compiled[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(**options)(function)
    resolve = dispatcher.get_call_template
    # Otherwise numba compiles a callee again for each constant that it is called with.
    dispatcher.get_call_template = lambda arguments, names: resolve(
        [numba.types.unliteral(a) for a in arguments], names
    )
    return cast(Function, dispatcher)


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all that it can compile, SciPy included, which is a third of a warm start."""
        return self._load_overload(signature, context)


def _cached[Function: Callable[..., Any]](function: Function, options: dict[str, Any]) -> Function:
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE  # read once, as the function is decorated
    dispatcher: Any = _compiled(function, **options)
    with suppress(RuntimeError):  # nowhere is writable: compile at each start
        dispatcher._cache = _Cache(function)
    numba.config.CACHE_DIR = theirs
    return cast(Function, dispatcher)


def announce_compiling(say: Callable[[], object]) -> None:
    """Have `say` called once, if anything is missing from the cache and has to be compiled."""

    class Once(event.Listener):
        said = False

        def on_start(self, _: Any) -> None:
            if not self.said:
                self.said = True
                say()

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Once())


def kernel[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """An entry point that Python calls, with a `Memory` for each struct."""
    return _cached(function, {**_OPTIONS, "no_cfunc_wrapper": True})


class Direct:
    """A kernel for arguments that are always of the same types. numba takes microseconds a call to check them."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self.call: Callable[..., Any] = self._first_call

    def _first_call(self, *arguments: Any) -> Any:
        self.call = self._function.compile(tuple(map(numba.typeof, arguments)))
        return self.call(*arguments)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A small function that only kernels call."""
    return _compiled(function, forceinline=True, pipeline_class=_PartCompiler, **_INTERNAL)


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """A large function that only kernels call."""
    return _compiled(function, forceinline=False, pipeline_class=_PartCompiler, **_INTERNAL)  # or it is inherited
