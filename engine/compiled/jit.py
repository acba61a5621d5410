"""The three ways a function is compiled."""

import copy
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from kalmix.engine.compiled.cache import KernelCache
from kalmix.engine.compiled.pointers import CHECKED

# Kernels never allocate, so they need no reference counts; numpy's error model drops the zero-division checks.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "boundscheck": CHECKED}
_INTERNAL = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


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
    function.__annotations__ = {}  # numba would evaluate them, before a method's own class exists
    dispatcher = numba.njit(**options)(function)
    resolve = dispatcher.get_call_template
    # Otherwise numba compiles a callee again for each constant that it is called with.
    dispatcher.get_call_template = lambda arguments, names: resolve(
        [numba.types.unliteral(a) for a in arguments], names
    )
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
    dispatcher: Any = _compiled(function, no_cfunc_wrapper=True, **_OPTIONS)
    dispatcher._cache = KernelCache(dispatcher)
    return cast(Callable[..., Result], dispatcher)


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
